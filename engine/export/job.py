"""Holds all that one export is made from."""

from pathlib import Path

from ..base.frozen import frozen
from ..core.architecture import Architecture
from ..core.checkpoint import Checkpoint
from ..probe.client import Probe
from .destination import Destination
from .payload import Payload
from .proof import Judge
from .snippets.construction import Construction


@frozen()
class ExportJob:
    checkpoint: Checkpoint
    payload: Payload
    where: Destination
    target: Architecture | None
    probe: Probe
    judge: Judge | None  # It adds to the proof, and is None where nothing is verified.
    model: Construction | None  # This source builds the target.
    model_input: str | None  # A program is traced on this, and written code is compared on it.

    @property
    def protected(self) -> tuple[Path, ...]:
        """Returns the files that the export must not overwrite."""
        return (*self.checkpoint.files, *self.where.protected)

    @property
    def has_lost_weights(self) -> bool:
        """Tells whether a salvage has lost weights. With a target, the fixes have filled them in."""
        source = self.checkpoint.original or self.checkpoint
        return not self.target and any(tensor.is_absent for tensor in source.weights.tensors.values())
