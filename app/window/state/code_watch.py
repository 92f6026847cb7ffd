"""Notices when the user saves one of their source files."""

from collections.abc import Iterable
from contextlib import suppress
from functools import partial
from pathlib import Path

from PySide6.QtCore import QObject, QTimer, Signal

from ....engine.core.blobs import stamp
from .jobs import Jobs

INTERVAL = 1000  # milliseconds
Stamps = dict[Path, tuple[int, int] | None]


class CodeWatch(QObject):
    """It polls on a worker, because file watchers miss network disks and editors that replace the file."""

    edited = Signal()

    def __init__(self, parent: QObject, jobs: Jobs) -> None:
        super().__init__(parent)
        self._jobs = jobs
        self._files: set[Path] = set()
        self._stamps: Stamps = {}
        self._is_looking = False
        self._timer = QTimer(self, interval=INTERVAL)
        self._timer.timeout.connect(self._look)

    def add(self, files: Iterable[Path]) -> None:
        if new := set(files) - self._files:
            self._files |= new
            self._timer.start()
            self._look()

    def clear(self) -> None:
        self._timer.stop()
        self._files = set()
        self._stamps = {}

    def _look(self) -> None:
        def failed(_: object) -> None:
            self._is_looking = False

        if not self._is_looking:
            self._is_looking = True
            self._jobs.start("watch", partial(_stamps_of, list(self._files)), self._compare, failed)

    def _compare(self, stamps: Stamps) -> None:
        self._is_looking = False
        stamps = {file: stamp for file, stamp in stamps.items() if file in self._files}
        is_edited = any(self._stamps.get(file, stamp) != stamp for file, stamp in stamps.items())
        self._stamps = stamps
        if is_edited:
            self.edited.emit()
        elif stamps.keys() != self._files:  # Files were added meanwhile.
            self._look()


def _stamps_of(files: Iterable[Path]) -> Stamps:
    stamps: Stamps = dict.fromkeys(files)
    for file in stamps:
        with suppress(OSError):
            stamps[file] = stamp(file.stat())
    return stamps
