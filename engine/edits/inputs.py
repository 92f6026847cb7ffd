"""Names the other checkpoints that edits take values from. An edit holds one in a field, and a recipe names it."""

import os
from collections.abc import Iterable
from pathlib import Path

from ..base.edit import Edit
from ..base.paths import real_path
from ..core.checkpoint import Checkpoint


def inputs_of(edits: Iterable[Edit]) -> dict[str, Checkpoint]:
    """Returns the checkpoints, each named after the field that first holds it: base, adapter, adapter-2."""
    named: dict[str, Checkpoint] = {}
    for edit in edits:
        for field, value in vars(edit).items():
            if isinstance(value, Checkpoint) and value not in named.values():
                name, number = field, 1
                while name in named:
                    number += 1
                    name = f"{field}-{number}"
                named[name] = value
    return named


def stored_path(path: Path, folder: Path | None) -> str:
    """Returns the path relative to the recipe's folder where it can be, so that the two can be moved together."""
    path = real_path(path.parent) / path.name  # A hub cache's files are links, and their own names matter.
    if folder and real_path(folder).anchor == path.anchor:
        path = Path(os.path.relpath(path, real_path(folder)))
    return path.as_posix()
