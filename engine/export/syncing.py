"""Syncs a file while it is written and proved. One sync at the end would leave the disk idle until then."""

import os
import sys
import threading
from contextlib import suppress
from pathlib import Path

PAUSE = 0.05  # seconds between syncs, in which the disk is idle; with none, they hold up the writer


class Syncer(threading.Thread):
    def __init__(self, path: Path, is_read_again: bool) -> None:
        super().__init__(daemon=True)
        self.is_read_again = is_read_again
        self.file = open(path, "r+b")  # noqa: SIM115 - the thread closes it
        self.written = threading.Event()
        self.error: OSError | None = None

    def run(self) -> None:
        try:
            with self.file:
                while not self.written.wait(PAUSE):
                    os.fsync(self.file.fileno())
                    self._release_pages()
                os.fsync(self.file.fileno())
        except OSError as error:  # kept, since Linux reports a failed write only once
            self.error = error

    def _release_pages(self) -> None:
        """Lets the next writes reuse the cache's pages. That is faster, and it pushes no other file out of memory."""
        if sys.platform == "linux" and not self.is_read_again:
            with suppress(OSError):  # It is only advice, which some file systems do not take.
                os.posix_fadvise(self.file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)

    def finish(self) -> None:
        """Returns when all that was written is on the disk."""
        self.join()
        if self.error:
            raise self.error
