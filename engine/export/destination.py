"""Where an export goes, and what it has to say once it is there."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .proof import Proof
from .writers.registry import writers_of_suffix

STALE_OPTIMIZER = "Optimizer state is for the old weights; start a new optimizer."


@dataclass(frozen=True)
class Destination:
    out: Path
    to: str | None = None
    shard_size: int | None = None
    overwrite: bool = False
    verify: bool = True
    protected: tuple[Path, ...] = ()  # other inputs, which must not be overwritten either
    as_folder: bool = False  # a Path forgets the slash at its end, so `names_a_folder` reads that from the text

    @property
    def is_folder(self) -> bool:
        if self.as_folder or os.path.isdir(self.out):
            return True
        return bool(self.shard_size) and not self.names_a_file

    @property
    def names_a_file(self) -> bool:
        return bool(writers_of_suffix(self.out.suffix)) and not self.as_folder and not os.path.isdir(self.out)


def names_a_folder(out: str | os.PathLike[str]) -> bool:
    return os.fspath(out).endswith(("/", os.sep))


@dataclass(frozen=True)
class Export:
    files: list[Path]
    format: str
    proof: Proof
    untrained: dict[str, str]
    snippet: str
    notes: tuple[str, ...] = ()

    def to_json(self) -> dict[str, Any]:
        return {
            "files": [str(file) for file in self.files],
            "format": self.format,
            "proof": {"level": self.proof.level, "message": self.proof.text, "checks": list(self.proof.checks)},
            "untrained": self.untrained,
            "snippet": self.snippet,
            "notes": list(self.notes),
        }
