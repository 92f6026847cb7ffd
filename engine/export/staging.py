"""Files appear under their names whole, or not at all."""

import os
import platform
import shutil
import tempfile
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from ..base.findings import BadRequest
from ..base.progress import allow_cancel
from ..core.checksums import crc32

CODES = {
    "cannot-write": "The output exists, is one of the inputs, or its disk is full or read-only.",
}
# With the machine's name, since a folder may be shared with machines whose processes we cannot see.
PREFIX = f".checkpoint-doctor-{crc32(platform.node().encode()):08x}-"


class Stage:
    """A hidden folder beside the outputs, where they are written, synced and proved."""

    def __init__(self, folder: Path, protected: Collection[Path], overwrite: bool) -> None:
        self.folder, self.protected, self.overwrite = folder, protected, overwrite
        self.moves: dict[Path, Path] = {}

    @contextmanager
    def open(self, out: Path, suffix: str) -> Iterator[BinaryIO]:
        """`suffix` is the one that the stock loader expects."""
        require_writable(out, self.protected, self.overwrite)
        self.moves[out] = self.folder / f"{len(self.moves)}{suffix}"
        with open(self.moves[out], "xb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())

    def write(self, out: Path, content: bytes) -> None:
        with self.open(out, "") as file:
            file.write(content)


@contextmanager
def staged(beside: Path, protected: Collection[Path] = (), overwrite: bool = False) -> Iterator[Stage]:
    folder = beside.absolute().parent
    try:
        _sweep(folder)
        with tempfile.TemporaryDirectory(prefix=f"{PREFIX}{os.getpid()}-", dir=folder) as name:
            stage = Stage(Path(name), protected, overwrite)
            yield stage
            allow_cancel()
            for out in stage.moves:
                require_writable(out, protected, overwrite)
            for out, written in stage.moves.items():
                out.parent.mkdir(exist_ok=True)
                os.replace(written, out)
    except OSError as error:
        raise BadRequest.of("cannot-write", f"{beside} cannot be written", f"{error.strerror or error}.") from error


def write_whole(out: Path, content: bytes, protected: Collection[Path] = (), overwrite: bool = True) -> None:
    with staged(out, protected, overwrite) as stage:
        stage.write(out, content)


def require_writable(out: Path, protected: Collection[Path], overwrite: bool) -> None:
    if not os.path.exists(out):
        return
    if any(os.path.exists(path) and out.samefile(path) for path in protected):
        raise BadRequest.of(
            "cannot-write", f"{out} is one of the inputs", "They are never changed; choose another name."
        )
    if not out.is_file():
        raise BadRequest.of("cannot-write", f"{out} is not a file", "Give the name of the file to write.")
    if not overwrite:
        raise BadRequest.of("cannot-write", f"{out} exists", "Choose another name, or replace it with --force.")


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
