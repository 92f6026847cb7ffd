"""One checkpoint as a user has it at one moment. Every task starts from this."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from ..base.edit import Edit
from ..core.architecture import Architecture
from ..core.checkpoint import Checkpoint
from ..edits.recipe import replay
from ..targets.resolving import TargetRequest


@dataclass(frozen=True, eq=False)
class Revision:
    """The set of weights in use is among the edits, as a Focus or an Extract."""

    source: Checkpoint  # as it was opened
    edits: tuple[Edit, ...] = ()
    target: Architecture | None = None
    target_request: TargetRequest | None = None  # what the target was made from

    @property
    def files(self) -> tuple[Path, ...]:
        """All that it was made from, which nothing may be written over."""
        target_files = self.target_request.files if self.target_request else ()
        return (*self.source.files, *target_files)

    def replay(self) -> Checkpoint:
        """The source after the edits. A file that could not be read has only its findings to give."""
        if self.source.format == "unknown":
            return self.source
        return replay(self.source, self.edits)


class Input(NamedTuple):
    """One of several checkpoints. It is opened when its turn comes, so that only one index is held at a time."""

    path: Path
    open: Callable[[], Revision]
