"""Describes where an export goes, and what is reported once it is there."""

import os
from pathlib import Path
from typing import Any

from ..base.findings import Finding
from ..base.frozen import frozen
from .proof import Proof
from .writers.registry import WRITERS, writers_of_suffix

STALE_OPTIMIZER = "Optimizer state is for the old weights; start a new optimizer."


@frozen()
class Destination:
    out: Path
    to: str | None = None
    shard_size: int | None = None
    overwrite: bool = False
    verify: bool = True
    protected: tuple[Path, ...] = ()  # other inputs, which must not be overwritten either
    nest: str | None = None  # the one key under which the weights are to lie
    as_folder: bool = False  # a Path forgets the slash at its end, so `names_a_folder` reads that from the text

    @property
    def is_folder(self) -> bool:
        is_code = self.to in WRITERS and WRITERS[self.to].is_code
        if self.as_folder or os.path.isdir(self.out) or (is_code and not self.names_a_file):
            return True
        return bool(self.shard_size) and not self.names_a_file

    @property
    def names_a_file(self) -> bool:
        return bool(writers_of_suffix(self.out.suffix)) and not self.as_folder and not os.path.isdir(self.out)


def names_a_folder(out: str | os.PathLike[str]) -> bool:
    return os.fspath(out).endswith(("/", os.sep))


@frozen()
class Export:
    files: list[Path]
    format: str
    proof: Proof
    untrained: dict[str, str]
    snippet: str
    notes: tuple[str, ...] = ()
    findings: tuple[Finding, ...] = ()  # the warnings that only the export itself could find

    def to_json(self) -> dict[str, Any]:
        return {
            "files": [str(file) for file in self.files],
            "format": self.format,
            "proof": {"level": self.proof.level, "message": self.proof.text, "checks": list(self.proof.checks)},
            "untrained": self.untrained,
            "snippet": self.snippet,
            "notes": list(self.notes),
        }
