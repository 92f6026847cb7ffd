"""Makes a folder appear under its name whole, or not at all. In one that exists, the user's other files stay."""

import os
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from ..base.findings import BadRequest
from ..base.paths import real_path
from ..base.progress import allow_cancel, report
from ..core.blobs import Blob
from ..formats.model_folder.weight_files import form_of
from .hub_cache import require_outside_cache
from .leftovers import config_in, require_no_leftovers
from .staging import Stage, require_writable, staged


class FolderStage:
    """Holds the new folder under a hidden name, so that its library can load it before it is in place."""

    def __init__(self, stage: Stage, out: Path) -> None:
        self.stage, self.out = stage, out
        self.root = stage.folder / "model"
        self.names: list[str] = []

    @property
    def files(self) -> list[Path]:
        return [self.out / name for name in self.names]

    @contextmanager
    def open(self, name: str) -> Iterator[BinaryIO]:
        path = self.root / name
        if not real_path(path).is_relative_to(real_path(self.root)):  # a name from an archive may be anything
            raise BadRequest.of("cannot-write", f"{name} would lie outside {self.out}")
        self.require_free([name])
        path.parent.mkdir(parents=True, exist_ok=True)
        with self.stage.create(path) as file:
            yield file
        self.names.append(name)

    def copy(self, name: str, blob: Blob) -> None:
        """Copies the bytes, and never makes a link to them."""
        with self.open(name) as file:
            for chunk in blob.chunks():
                report(f"Copying {name}", file.tell(), blob.size)
                file.write(chunk)

    def require_free(self, names: Collection[str]) -> None:
        if not self.out.exists():
            return
        for name in names:
            require_writable(self.out / name, self.stage.protected, self.stage.overwrite)

    def require_no_leftovers(self) -> None:
        """Judges the destination, and each subfolder that gets files, as it will be once they are in place."""
        for home in dict.fromkeys(["", *(f"{name.rpartition('/')[0]}/" for name in self.names if "/" in name)]):
            new = [name.removeprefix(home) for name in self.names if name.startswith(home)]
            require_no_leftovers(self.out / home, new, config_in(self.root / home))


@contextmanager
def staged_folder(
    out: Path, protected: Collection[Path], overwrite: bool, *, is_read_again: bool = True
) -> Iterator[FolderStage]:
    require_outside_cache(out)
    exists = os.path.isdir(out)
    if os.path.lexists(out) and not exists:
        raise BadRequest.of("cannot-write", f"{out} is not a folder", "Choose another name.")
    # One that exists may be a mount point or somebody's working folder, so it is filled and not replaced.
    with staged(out / "model" if exists else out, protected, overwrite, is_read_again=is_read_again) as stage:
        folder = FolderStage(stage, out)
        yield folder
        if exists:
            folder.require_no_leftovers()
            for name in folder.names:
                stage.moves[out / name] = folder.root / name
        else:
            stage.sync()
            allow_cancel()
            os.rename(folder.root, out)


def remove_stale(stage: Stage, folder: Path, stems: Collection[str], new: Collection[str], suffix: str = "") -> None:
    """Removes an earlier export's weights as the new ones arrive, since they would shadow those."""
    for path in sorted(folder.glob("*")):
        form = form_of(path.name)
        if form:
            is_earlier = form.stem in stems and not form.variant and suffix in ("", f".{form.suffix}")
        else:
            is_earlier = path.stem in stems and path.suffix == suffix
        if is_earlier and path.name not in new:
            stage.remove(path)
