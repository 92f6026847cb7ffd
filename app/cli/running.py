"""Runs a command: progress on standard error, results on standard output, and an exit status."""

import errno
import io
import json
import os
import signal
import sys
import time
from argparse import Namespace
from importlib import import_module
from types import ModuleType
from typing import Any, TextIO

from ...engine.base.interrupts import on_interrupt
from ...engine.base.paths import WINDOWS
from ...engine.base.progress import Watcher, watched_by
from ...engine.base.wording import printable
from .replies import Reply, attempt

QUIET_START = 0.5  # seconds of work before a bar appears


class _Bar:
    def __init__(self) -> None:
        self.bar: Any = None
        self.label, self.started = "", time.monotonic()

    def show(self, label: str, done: int, total: int) -> None:
        if not sys.stderr.isatty():  # a log gets a line for each stage of long work
            if label != self.label and time.monotonic() - self.started > 4 * QUIET_START:
                self.label = label
                _say(printable(label))
            return
        if label != self.label:
            from tqdm import tqdm

            self.close()
            layout = "{desc} {percentage:3.0f}%|{bar}| {elapsed}<{remaining}" if total else "{desc}…"
            delay = QUIET_START if total else 0
            self.bar = tqdm(desc=printable(label), total=total or None, leave=False, delay=delay, bar_format=layout)
            self.label = label
        self.bar.total = total or None
        self.bar.update(done - self.bar.n)

    def close(self) -> None:
        if self.bar is not None:
            self.bar.close()
            self.bar, self.label = None, ""


def import_command(name: str) -> ModuleType:
    return import_module(f".commands.{name}", __package__)


def run(arguments: Namespace) -> int:
    command = import_command(arguments.command)
    on_interrupt(signal.default_int_handler)  # so that a kill or a closed terminal clears up like Ctrl+C
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            # Windows gives a redirected stream a code page that cannot hold every key or mark.
            stream.reconfigure(encoding="utf-8" if WINDOWS else None, errors="backslashreplace")
    bar, status = _Bar(), 0
    try:
        with watched_by(Watcher(bar.show)):
            for reply in attempt(lambda: command.replies(arguments)):
                bar.close()
                status = max(status, reply.status)
                _print(reply, arguments.json)
    except KeyboardInterrupt:
        bar.close()
        _say("Cancelled.")
        return 130
    except OSError as error:  # from printing; those of the work itself have become replies
        _discard(sys.stdout)
        if not _is_closed_pipe(error):  # as in `inspect … | head`
            _say(f"The output cannot be written: {error.strerror}.")
            return 2
    return status


def _print(reply: Reply, as_json: bool) -> None:
    if not as_json:
        print("\n".join(reply.lines()), file=sys.stderr if reply.status == 2 else sys.stdout, flush=True)
    elif reply.data is not None:
        print(json.dumps(reply.data, allow_nan=False), flush=True)


def _is_closed_pipe(error: OSError) -> bool:
    return isinstance(error, BrokenPipeError) or (WINDOWS and error.errno == errno.EINVAL)


def _say(text: str) -> None:
    """Prints to standard error. That stream may have been closed, which must not stop the work."""
    try:
        print(text, file=sys.stderr, flush=True)
    except OSError:
        _discard(sys.stderr)


def _discard(stream: TextIO) -> None:
    """Points the stream at the null device, so that Python's flush at exit cannot fail again."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
