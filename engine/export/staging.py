"""Files appear under their names whole, or not at all."""

import os
import platform
import secrets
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


class Stage:
    """A hidden folder beside the outputs, where they are written, proved and synced."""

    def __init__(self, folder: Path, protected: Collection[Path], overwrite: bool) -> None:
        self.folder, self.protected, self.overwrite = folder, protected, overwrite
        self.moves: dict[Path, Path] = {}
        self.removals: list[Path] = []
        self.syncer: Syncer | None = None  # of the latest file

    @contextmanager
    def open(self, out: Path, suffix: str) -> Iterator[BinaryIO]:
        """`suffix` is the one that the stock loader expects."""
        require_writable(out, self.protected, self.overwrite)
        self.moves[out] = self.folder / f"{len(self.moves)}{suffix}"
        with self.create(self.moves[out]) as file:
            yield file

    @contextmanager
    def create(self, path: Path) -> Iterator[BinaryIO]:
        """A new file in the hidden folder. They are written one at a time."""
        self.sync()
        with open(path, "xb") as file:
            self.syncer = Syncer(path)
            try:
                self.syncer.start()
                yield file
                file.flush()
            finally:
                self.syncer.written.set()

    def write(self, out: Path, content: bytes) -> None:
        with self.open(out, "") as file:
            file.write(content)

    def remove(self, out: Path) -> None:
        """A file of an earlier export, which goes as the new ones arrive."""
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
        """Old files step aside before any new one arrives, so that the two are never mixed. A failure undoes it."""
        renames = [(written, out) for out, written in self.moves.items()]
        if len(renames) > 1 or self.removals:  # one rename is atomic by itself
            old = [out for out in dict.fromkeys([*self.moves, *self.removals]) if os.path.lexists(out)]
            renames[:0] = [(out, self.folder / f"old-{number}") for number, out in enumerate(old)]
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


@contextmanager
def staged(beside: Path, protected: Collection[Path] = (), overwrite: bool = False) -> Iterator[Stage]:
    folder = extended(beside).absolute().parent
    hidden = folder / f"{PREFIX}{os.getpid()}-{secrets.token_hex(4)}"
    stage = Stage(hidden, protected, overwrite)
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
    """Removes what a killed export left."""
    for stale in folder.glob(f"{PREFIX}*-*"):
        import psutil

        with suppress(ValueError, OverflowError):
            if not psutil.pid_exists(int(stale.name.removeprefix(PREFIX).partition("-")[0])):
                shutil.rmtree(stale, ignore_errors=True)


def make_folder(folder: Path) -> None:
    try:
        folder.mkdir(exist_ok=True)
    except OSError as error:
        raise BadRequest.of("cannot-write", f"The folder {folder} cannot be made", f"{error.strerror}.") from error
