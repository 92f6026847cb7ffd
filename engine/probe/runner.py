"""Runs one job in a child process, where a framework or the user's code may crash or hang without harm to us."""

import ctypes
import json
import os
import queue
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import IO, Any

from ..base.findings import BadRequest, Topic
from ..base.interrupts import uninterrupted
from ..base.progress import allow_cancel, report

START = Path(__file__).with_name("child") / "start.py"
OFFLINE = {"HF_HUB_OFFLINE": "1", "TRANSFORMERS_OFFLINE": "1", "HF_HUB_DISABLE_TELEMETRY": "1"}
# A proof is of loading on a CPU, and the user's folders get no __pycache__ from us.
CONTAINED = {"CUDA_VISIBLE_DEVICES": "", "PYTHONDONTWRITEBYTECODE": "1"}


class ProbeFailed(Exception):
    def __init__(self, message: str, absent: str | None = None) -> None:
        super().__init__(message)
        self.absent = absent  # the module that is not installed, if that is why


class Child:
    """A process that takes one job. It ends when it is closed, and also if we die."""

    def __init__(self, python: str, preload: str | None = None) -> None:
        """Starts the process, which imports the module `preload` while it waits for its job."""
        self.preload = preload
        self.log = tempfile.TemporaryFile()  # noqa: SIM115 - closed with the process
        # The child makes this folder only if it runs the user's code, which may write nowhere else.
        self.scratch = os.path.join(tempfile.gettempdir(), f"checkpoint-doctor-{os.urandom(8).hex()}")
        self.process = _start(python, self.log, preload, self.scratch)

    def run(self, job: str, request: dict[str, Any], timeout: float | None = None, label: str = "") -> Any:
        """Runs the child's module `job`, and reports its progress under `label`."""
        line = json.dumps({"job": job, **_with_marked_tuples(request)}, default=list).encode() + b"\n"
        # A long request fills the pipe, and a child that hangs as it starts would never empty it.
        threading.Thread(target=self._send, args=(line,), daemon=True).start()
        reply = _wait(self.process, timeout, label)
        if reply is None:
            self.log.seek(max(self.log.seek(0, os.SEEK_END) - 400, 0))
            last_words = self.log.read().decode(errors="replace").strip()
            raise ProbeFailed(f"The interpreter stopped with status {self.process.returncode}. {last_words}".strip())
        if "error" in reply:
            raise ProbeFailed(reply["error"], reply["absent"])
        return reply["result"]

    def close(self) -> None:
        assert self.process.stdin
        with uninterrupted():
            _kill(self.process)
            self.log.close()
            shutil.rmtree(self.scratch, ignore_errors=True)
            with suppress(OSError):
                self.process.stdin.close()

    def _send(self, line: bytes) -> None:
        assert self.process.stdin
        with suppress(OSError, ValueError):  # it has stopped, which `run` will notice
            self.process.stdin.write(line)
            self.process.stdin.flush()


def _with_marked_tuples(value: Any, *, is_argument: bool = False) -> Any:
    """Marks the tuples among a model's `args`, since JSON has none and a model may tell a tuple from a list."""
    if isinstance(value, dict):
        return {k: _with_marked_tuples(inner, is_argument=is_argument or k == "args") for k, inner in value.items()}
    if isinstance(value, list) or (is_argument and isinstance(value, tuple)):
        items = [_with_marked_tuples(inner, is_argument=is_argument) for inner in value]
        return {"$tuple": items} if isinstance(value, tuple) else items
    return value


def run_job(python: str, job: str, request: dict[str, Any], timeout: float | None = None, label: str = "") -> Any:
    with closing(Child(python)) as child:
        return child.run(job, request, timeout, label)


def _start(python: str, log: IO[bytes], preload: str | None, scratch: str) -> subprocess.Popen[bytes]:
    environment = {**os.environ, **OFFLINE, **CONTAINED, "CHECKPOINT_DOCTOR_SCRATCH": scratch}
    if getattr(sys, "frozen", False):  # PyInstaller points this at its own libraries
        environment["LD_LIBRARY_PATH"] = environment.get("LD_LIBRARY_PATH_ORIG", "")
    try:
        with _without_our_libraries():
            return subprocess.Popen(
                [python, str(START), preload or ""],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                env=environment,
                start_new_session=True,  # so that it can end all that it started, and gets no Ctrl+C of ours
                creationflags=getattr(subprocess, "CREATE_NO_WINDOW", 0),
            )
    except OSError as error:
        detail = f"{error.strerror}."
        raise BadRequest.of("bad-request", f"{python} cannot be run", detail, topic=Topic.ENVIRONMENT) from error


@contextmanager
def _without_our_libraries() -> Iterator[None]:
    """Resets the DLL directory on Windows, where a child would otherwise load the standalone app's libraries."""
    bundle = getattr(sys, "_MEIPASS", None)
    if sys.platform == "win32" and bundle:
        set_directory = ctypes.windll.kernel32.SetDllDirectoryW
        set_directory(None)
        try:
            yield
        finally:
            set_directory(bundle)
    else:
        yield


def _wait(process: subprocess.Popen[bytes], timeout: float | None, label: str) -> dict[str, Any] | None:
    lines: queue.SimpleQueue[bytes | None] = queue.SimpleQueue()

    def listen() -> None:
        assert process.stdout
        with process.stdout:
            for line in process.stdout:
                lines.put(line)
        lines.put(None)

    threading.Thread(target=listen, daemon=True).start()
    deadline = time.monotonic() + (timeout or float("inf"))
    while time.monotonic() < deadline:
        allow_cancel()
        with suppress(queue.Empty, ValueError):  # an interpreter's start-up files may print
            if (line := lines.get(timeout=0.05)) is None:
                with suppress(subprocess.TimeoutExpired):
                    process.wait(1)
                return None
            if isinstance(reply := json.loads(line), dict):
                if "progress" not in reply:
                    return reply
                report(label, *reply["progress"])
    raise ProbeFailed(f"It did not finish in {timeout:g} s, and was stopped")


def _kill(process: subprocess.Popen[bytes]) -> None:
    import psutil

    if process.returncode is None:
        with suppress(psutil.Error):
            for started in psutil.Process(process.pid).children(recursive=True):
                started.kill()
    process.kill()
    process.wait()
