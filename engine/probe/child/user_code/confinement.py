"""Keeps the user's constructors from changing files or starting programs. `start.py` forbids the network.

This guards against accidents, such as a constructor that saves over a checkpoint. It is no defence against code that
means harm. Python's own ways to write are caught everywhere; on Linux, the kernel also stops compiled libraries.
"""

from __future__ import annotations

import builtins
import contextlib
import ctypes
import functools
import os
import queue
import struct
import sys
import tempfile
import threading
from concurrent.futures import Future
from typing import Any, Callable, Iterator

from . import stand_ins

SCRATCH_VARIABLE = "CHECKPOINT_DOCTOR_SCRATCH"
_WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC | os.O_APPEND
# For each audit event that changes a file, this is how many of its first arguments are paths.
_CHANGES = {"os.remove": 1, "os.rmdir": 1, "os.mkdir": 1, "os.truncate": 1, "os.chmod": 1, "shutil.rmtree": 1}
_CHANGES.update({"os.rename": 2, "os.link": 2, "os.symlink": 2})
_PROGRAMS = ("subprocess.Popen", "os.system", "os.exec", "os.spawn", "os.posix_spawn", "os.fork", "os.startfile")

_state = threading.local()


@functools.lru_cache(None)
def scratch() -> str:
    """Returns the one folder that the user's code may write in. The parent names it, and removes it afterwards."""
    folder = os.environ.get(SCRATCH_VARIABLE) or tempfile.mkdtemp()
    os.makedirs(folder, 0o700, exist_ok=True)
    sys.addaudithook(_audit)
    return os.path.realpath(folder)


@contextlib.contextmanager
def confined() -> Iterator[None]:
    """Refuses any change to a file outside the scratch folder, and any new program."""
    if getattr(_state, "is_confined", False):
        yield
        return
    with contextlib.ExitStack() as stack:
        stack.enter_context(stand_ins.replaced(tempfile, "tempdir", scratch()))
        stack.enter_context(stand_ins.replaced(_state, "is_confined", True))
        stack.enter_context(stand_ins.replaced(os, "mkdir", functools.partial(_mkdir, os.mkdir)))
        stack.enter_context(stand_ins.replaced(sys, "argv", sys.argv[:1]))  # Option parsers give their defaults.
        yield


def open_file(file: Any, mode: str = "r", *args: Any, **kwargs: Any) -> Any:
    """Stands in for the user's `open`. A constructor that starts a log still builds, and its log is thrown away."""
    if getattr(_state, "is_confined", False) and set(mode) & set("wax") and not _is_allowed(file):
        file = os.path.join(scratch(), os.path.basename(os.fsdecode(file)))
        mode = mode.replace("x", "w")
    return builtins.open(file, mode, *args, **kwargs)


def run_confined(work: Callable[[], Any], folder: str) -> Any:
    """Runs the user's code with `folder` as the working folder, where its relative paths usually start."""
    before = os.getcwd()
    scratch()
    os.chdir(folder)
    try:
        return _in_locked_thread(work) if sys.platform == "linux" else _with_stand_ins(work)
    finally:
        os.chdir(before)


def lock_for_good() -> None:
    """Stops this thread from writing outside the scratch folder, on Linux. Devices and loaders stay the real ones."""
    tempfile.tempdir = scratch()
    if sys.platform == "linux":
        _lock_thread()


def outside(work: Callable[[], Any]) -> Any:
    """Runs the import of an installed library unconfined, since a library may set signals or make its cache."""
    errands = getattr(_state, "errands", None)
    if errands is None:
        with stand_ins.replaced(_state, "is_confined", False):
            result = work()
    else:
        future: Future[Any] = Future()
        errands.put((work, future))
        result = future.result()
    stand_ins.forbid_downloads()
    return result


def _with_stand_ins(work: Callable[[], Any]) -> Any:
    with confined(), stand_ins.without_devices_or_weights():
        return work()


def _in_locked_thread(work: Callable[[], Any]) -> Any:
    """Runs the work in a thread of its own.

    Landlock cannot be lifted, and this thread must stay free to write an export.
    """
    errands: queue.SimpleQueue[Any] = queue.SimpleQueue()
    outcome: Future[Any] = Future()

    def locked() -> None:
        _state.errands = errands
        _lock_thread()
        _fulfil(lambda: _with_stand_ins(work), outcome)
        errands.put(None)

    threading.Thread(target=locked, daemon=True).start()
    for errand, future in iter(errands.get, None):
        _fulfil(errand, future)
    return outcome.result()


def _fulfil(work: Callable[[], Any], future: Future[Any]) -> None:
    try:
        future.set_result(work())
    except BaseException as error:  # The user's code may call sys.exit.
        future.set_exception(error)


def _lock_thread() -> None:
    """Asks Landlock (Linux 5.13 and later) to refuse this thread's writes. An older kernel changes nothing."""
    create_ruleset, add_rule, restrict_self, no_new_privileges, path_beneath = 444, 445, 446, 38, 1
    libc = ctypes.CDLL(None)
    version = libc.syscall(create_ruleset, None, ctypes.c_size_t(0), 1)
    if version < 1:
        return
    # These bits of linux/landlock.h cover writing, removing and making files. Version 3 added truncating.
    writes = 0b1_1111_1111_0010 | (1 << 14 if version >= 3 else 0)
    ruleset = libc.syscall(create_ruleset, struct.pack("Q", writes), ctypes.c_size_t(8), 0)
    for folder in (scratch(), "/dev"):
        descriptor = os.open(folder, os.O_RDONLY)
        libc.syscall(add_rule, ruleset, path_beneath, struct.pack("=Qi", writes, descriptor), 0)
        os.close(descriptor)
    libc.prctl(no_new_privileges, *map(ctypes.c_ulong, (1, 0, 0, 0)))
    libc.syscall(restrict_self, ruleset, 0)
    os.close(ruleset)


def _mkdir(make: Callable[..., None], path: Any, *args: Any, **kwargs: Any) -> None:
    if not getattr(_state, "is_confined", False) or _is_allowed(path):
        make(path, *args, **kwargs)


def _is_allowed(path: Any) -> bool:
    if isinstance(path, int):
        return True
    path = os.fsdecode(path)
    return path == os.devnull or os.path.join(os.path.realpath(path), "").startswith(os.path.join(scratch(), ""))


def _audit(event: str, arguments: tuple[Any, ...]) -> None:
    if not getattr(_state, "is_confined", False):
        return
    if event in _PROGRAMS:
        raise PermissionError("Checkpoint Doctor does not let a model start programs while it is built")
    is_write = event == "open" and arguments[2] & _WRITING
    for path in arguments[: 1 if is_write else _CHANGES.get(event, 0)]:
        if not _is_allowed(path):
            raise PermissionError(f"Checkpoint Doctor does not let a model change {path} while it is built")
