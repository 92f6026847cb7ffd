"""Runs a command: progress on standard error, results on standard output, and an exit status."""

import gc
import io
import json
import os
import signal
import sys
import time
from argparse import Namespace
from typing import Any

from ...engine.base.progress import Watcher, watched_by
from ...engine.base.wording import printable
from .commands import COMMANDS
from .replies import attempt

QUIET_START = 0.5  # seconds of work before a bar appears


class _Bar:
    def __init__(self) -> None:
        self.bar: Any = None
        self.label, self.started = "", time.monotonic()

    def show(self, label: str, done: int, total: int) -> None:
        if not sys.stderr.isatty():  # a log gets a line for each stage of long work
            if label != self.label and time.monotonic() - self.started > 4 * QUIET_START:
                self.label = label
                print(printable(label), file=sys.stderr)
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


def run(arguments: Namespace) -> int:
    gc.set_threshold(200_000, 50, 50)  # an index is millions of objects, none of them garbage
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that a kill clears up like Ctrl+C
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    bar, status = _Bar(), 0
    try:
        with watched_by(Watcher(bar.show)):
            for reply in attempt(lambda: COMMANDS[arguments.command](arguments)):
                bar.close()
                status = max(status, reply.status)
                if not arguments.json:
                    print("\n".join(reply.lines()), file=sys.stderr if reply.status == 2 else sys.stdout, flush=True)
                elif reply.data is not None:
                    print(json.dumps(reply.data, allow_nan=False), flush=True)
    except KeyboardInterrupt:
        bar.close()
        print("Cancelled.", file=sys.stderr)
        return 130
    except BrokenPipeError:  # as in `inspect … | head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    return status
