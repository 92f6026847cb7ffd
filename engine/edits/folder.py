"""Edits of the files beside the weights."""

from dataclasses import replace

from ..base.edit import Effect
from ..base.frozen import frozen
from ..core.checkpoint import Checkpoint
from ..core.lineage import LeftOut
from .base import CheckedEdit


@frozen()
class LeaveOut(CheckedEdit):
    """Keeps a damaged or unsafe file of the folder out of the export."""

    op = "leave-out"
    effect = Effect.KEEPS
    name: str
    reason: str = "It is damaged"

    def apply(self, checkpoint: Checkpoint) -> Checkpoint:
        package = checkpoint.package
        if not package or self.name not in package.companions:
            raise self.misfit(f"It has no {self.name}")
        kept = {name: companion for name, companion in package.companions.items() if name != self.name}
        left_out = (*checkpoint.left_out, LeftOut(self.name, self.reason))
        return replace(checkpoint, package=replace(package, companions=kept), left_out=left_out)
