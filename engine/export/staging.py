"""Stages an export's files, so that they appear under their names whole or not at all."""

import json
import os
import platform
import shutil
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import BinaryIO

from ..base.findings import BadRequest, Refusal
from ..base.interrupts import uninterrupted
from ..base.paths import WINDOWS, extended, is_reserved, is_same_path
from ..base.progress import allow_cancel
from ..core.checksums import crc32
from .hub_cache import require_outside_cache
from .syncing import Syncer

CODES = {
    "cannot-write": "The output exists, is one of the inputs, or its disk is full or read-only.",
}
# With the machine's name, since a folder may be shared with machines whose processes we cannot see.
PREFIX = f".checkpoint-doctor-{crc32(platform.node().encode()):08x}-"
SWAP = "swap.json"


class Stage:
    """A hidden folder beside the outputs, where they are written, proved and synced."""

    def __init__(self, folder: Path, protected: Collection[Path], overwrite: bool, is_read_again: bool) -> None:
        self.folder, self.protected, self.overwrite = folder, protected, overwrite
        self.is_read_again = is_read_again  # A proof will read the files, so they should stay in the system's cache.
        self.moves: dict[Path, Path] = {}
        self.removals: list[Path] = []
        self.syncer: Syncer | None = None  # of the latest file

    @contextmanager
    def open(self, out: Path, suffix: str) -> Iterator[BinaryIO]:
        """Opens the staged file for `out`. `suffix` is the one that the stock loader expects."""
        require_writable(out, self.protected, self.overwrite)
        self.moves[out] = self.folder / f"{len(self.moves)}{suffix}"
        with self.create(self.moves[out]) as file:
            yield file

    @contextmanager
    def create(self, path: Path) -> Iterator[BinaryIO]:
        """Creates a file in the hidden folder. Files are written one at a time."""
        self.sync()
        with open(path, "xb") as file:
            self.syncer = Syncer(path, self.is_read_again)
            try:
                self.syncer.start()
                yield file
                file.flush()
            finally:
                self.syncer.written.set()

    def adopt(self, out: Path, written: Path) -> None:
        """Takes a file that another process has written in the hidden folder, to be named `out`."""
        require_writable(out, self.protected, self.overwrite)
        with open(written, "r+b") as file:
            os.fsync(file.fileno())
        self.moves[out] = written

    def write(self, out: Path, content: bytes) -> None:
        with self.open(out, "") as file:
            file.write(content)

    def remove(self, out: Path) -> None:
        """Marks a file of an earlier export, to be removed as the new ones arrive."""
        require_writable(out, self.protected, self.overwrite)
        self.removals.append(out)

    def sync(self) -> None:
        if self.syncer:
            self.syncer.finish()

    def discard(self) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)
        if os.path.exists(self.folder):  # Windows and NFS keep a file that is open
            if self.syncer and self.syncer.is_alive():
                self.syncer.join()
            shutil.rmtree(self.folder, ignore_errors=True)

    def commit(self) -> None:
        """Gives the files their names.

        Old files step aside before any new one arrives, so that the two are never mixed. A failure undoes it.
        """
        renames = [(written, out) for out, written in self.moves.items()]
        if len(renames) > 1 or self.removals:  # one rename is atomic by itself
            old = [out for out in dict.fromkeys([*self.moves, *self.removals]) if os.path.lexists(out)]
            renames[:0] = [(out, self.folder / f"old-{number}") for number, out in enumerate(old)]
            self._note_swap(renames)
        done = []
        try:
            for source, destination in renames:
                destination.parent.mkdir(parents=True, exist_ok=True)
                os.replace(source, destination)
                done.append((source, destination))
        except OSError:
            for source, destination in reversed(done):
                os.replace(destination, source)
            raise

    def _note_swap(self, renames: list[tuple[Path, Path]]) -> None:
        """Writes the renames down, so that the next export here can undo them if we are killed among them."""
        beside = self.folder.parent
        names = [[os.path.relpath(path.absolute(), beside) for path in rename] for rename in renames]
        (self.folder / SWAP).write_text(json.dumps(names))


@contextmanager
def staged(
    beside: Path, protected: Collection[Path] = (), overwrite: bool = False, *, is_read_again: bool = True
) -> Iterator[Stage]:
    folder = extended(beside).absolute().parent
    hidden = folder / f"{PREFIX}{os.getpid()}-{os.urandom(4).hex()}"
    stage = Stage(hidden, protected, overwrite, is_read_again)
    try:
        _sweep(folder)
        hidden.mkdir()
        yield stage
        stage.sync()
        allow_cancel()
        for out in stage.moves:
            require_writable(out, protected, overwrite)
        with uninterrupted():
            stage.commit()
    except OSError as error:
        raise cannot_write(beside, error) from error
    finally:
        with uninterrupted():
            stage.discard()


def cannot_write(out: Path, error: OSError) -> Refusal:
    detail = f"{str(error.strerror or error).rstrip('.')}."
    if WINDOWS and isinstance(error, PermissionError):
        detail += " Another program may have it open: close that, or choose another name."
    return BadRequest.of("cannot-write", f"{out} cannot be written", detail)


def write_whole(out: Path, content: bytes, protected: Collection[Path] = (), overwrite: bool = True) -> None:
    with staged(out, protected, overwrite) as stage:
        stage.write(out, content)


def require_writable(out: Path, protected: Collection[Path], overwrite: bool) -> None:
    require_outside_cache(out)
    if WINDOWS and is_reserved(out.name):
        raise BadRequest.of("cannot-write", f"Windows allows no file named {out.name}", "Choose another name.")
    if _is_among(out, protected):
        detail = "They are never changed; choose another name."
        raise BadRequest.of("cannot-write", f"{out} is one of the inputs", detail)
    if not os.path.exists(out):
        return
    if not out.is_file():
        raise BadRequest.of("cannot-write", f"{out} is not a file", "Give the name of the file to write.")
    if not overwrite:
        hint = "--force replaces it."
        raise BadRequest.of("cannot-write", f"{out} exists", "Choose another name, or have it replaced.", hint=hint)


def _is_among(out: Path, paths: Collection[Path]) -> bool:
    if os.path.exists(out):
        return any(os.path.exists(path) and out.samefile(path) for path in paths)
    return any(path.name == out.name and is_same_path(path, out) for path in paths)  # a recipe that is still staged


@cache  # once for each folder, or a batch would list it again for every file
def _sweep(folder: Path) -> None:
    """Removes what a killed export left, after giving back any old files that it had moved."""
    for stale in folder.glob(f"{PREFIX}*-*"):
        import psutil

        with suppress(ValueError, OverflowError, OSError):
            if not psutil.pid_exists(int(stale.name.removeprefix(PREFIX).partition("-")[0])):
                _undo_swap(stale)
                shutil.rmtree(stale, ignore_errors=True)


def _undo_swap(stale: Path) -> None:
    """Puts back the old files that had stepped aside when an export was killed. Raises OSError if it cannot."""
    if not (stale / SWAP).exists():
        return
    renames = [[stale.parent / name for name in rename] for rename in json.loads((stale / SWAP).read_text())]
    if any(".." in path.relative_to(stale.parent).parts for rename in renames for path in rename):
        raise ValueError("the note names a file outside the folder")
    if not renames or not os.path.lexists(renames[-1][0]):  # The last new file has arrived, so the swap was whole.
        return
    for source, destination in reversed(renames):
        if os.path.lexists(destination) and not os.path.lexists(source):
            os.replace(destination, source)


def make_folder(folder: Path) -> None:
    try:
        folder.mkdir(exist_ok=True)
    except OSError as error:
        raise BadRequest.of("cannot-write", f"The folder {folder} cannot be made", f"{error.strerror}.") from error
