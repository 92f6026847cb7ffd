"""Holds one checkpoint as a user has it at one moment. Every task starts from a revision."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from ..base.edit import Edit
from ..base.frozen import frozen
from ..core.architecture import Architecture
from ..core.checkpoint import Checkpoint
from ..edits.base import replay
from ..edits.inputs import inputs_of
from ..formats.opening import open_or_explain
from ..targets.request import TargetRequest


@frozen(eq=False)
class Revision:
    """A source with its edits and its target. The choice of weights is one of the edits: a Focus or an Extract."""

    source: Checkpoint  # as it was opened
    edits: tuple[Edit, ...] = ()
    target: Architecture | None = None
    target_request: TargetRequest | None = None  # what the target was made from
    source_model: TargetRequest | None = None  # the model that the weights were made for, to run beside the target
    model_input: str | None = None  # what to run them on: a shape such as 2x6, or the path of an .npz

    @property
    def files(self) -> tuple[Path, ...]:
        """Returns every file that the revision was made from. An export must not replace any of them."""
        files = list(self.source.files)
        for request in filter(None, (self.target_request, self.source_model)):
            files += request.files
        if self.model_input:
            files.append(Path(self.model_input))
        others = list(inputs_of(self.edits).values())
        if self.target and self.target.source:
            others.append(self.target.source)
        return (*files, *(file for other in others for file in other.files))

    def replay(self) -> Checkpoint:
        """Returns the source after the edits. A file that could not be read has only its findings to give."""
        if not self.source.is_readable:
            return self.source
        return replay(self.source, self.edits)


class Input(NamedTuple):
    """One of several checkpoints. It is opened when its turn comes, so that only one index is held at a time."""

    path: Path
    open: Callable[[], Revision]

    @classmethod
    def of(cls, path: Path) -> "Input":
        """Returns the input for a checkpoint as it was saved, with no edits and no target."""
        return cls(path, lambda: Revision(open_or_explain(path)))
