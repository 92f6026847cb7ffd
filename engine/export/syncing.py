"""Syncs a file while it is written and proved. One sync at the end would leave the disk idle until then."""

import os
import threading
from pathlib import Path

PAUSE = 0.05  # seconds between syncs, in which the disk is idle; with none, they hold up the writer


class Syncer(threading.Thread):
    def __init__(self, path: Path) -> None:
        super().__init__(daemon=True)
        self.file = open(path, "r+b")  # noqa: SIM115 - the thread closes it
        self.written = threading.Event()
        self.error: OSError | None = None

    def run(self) -> None:
        try:
            with self.file:
                while not self.written.wait(PAUSE):
                    os.fsync(self.file.fileno())
                os.fsync(self.file.fileno())
        except OSError as error:  # kept, since Linux reports a failed write only once
            self.error = error

    def finish(self) -> None:
        """Returns when all that was written is on the disk."""
        self.join()
        if self.error:
            raise self.error
