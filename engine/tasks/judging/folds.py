"""Has torch's own weight norm, spectral norm and pruning compute the weights that a fold gave."""

import tempfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from ...base.frozen import frozen
from ...base.progress import report
from ...base.wording import counted, short_list
from ...core.tensor import Tensor
from ...edits.base import apply_edits
from ...edits.groups import Fold
from ...edits.rounding import rounded
from ...export.proof import Claim, Proof
from ...groups.discovery import groups_of
from ...groups.group import WeightGroup
from ...groups.rows import FLOAT32
from ...probe.client import Probe
from ...probe.handover import write_arrays
from ...probe.runner import ProbeFailed
from ..fixing.fixes import Repair
from ..revision import Revision
from .verdicts import SAME_WEIGHTS, difference, not_compared

MOST_VALUES = 1 << 25  # Further layers would only repeat the same arithmetic.
_REFERENCE = "torch's own reparametrization"


@frozen()
class FoldJudge:
    revision: Revision
    result: Repair

    def __call__(self, proof: Proof, files: Sequence[Path], folder: Path | None, probe: Probe) -> Proof:
        groups = self._folded_groups()
        chosen = _first_that_fit(groups)
        if not chosen:
            return proof.with_claim(not_compared(_REFERENCE, "each layer is too large"))
        tensors: dict[str, Tensor] = {}
        for group in chosen:
            tensors |= {**group.pieces, **group.weights}
        layers = [{"key": group.key, "scheme": group.scheme, "pieces": list(group.pieces)} for group in chosen]
        report(f"Comparing it with {_REFERENCE}")
        try:
            with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
                arrays = write_arrays({key: _wide(key, t) for key, t in tensors.items()}, Path(scratch, "layers"))
                differing = probe.run("refolding", {"arrays": arrays, "layers": layers}, 120 + probe.timeout)
        except (ProbeFailed, OSError) as failure:
            return proof.with_claim(not_compared(_REFERENCE, str(failure)[:300]))
        if differing:
            detail = f"torch computes other values for {short_list(differing)}."
            return proof.with_claim(difference(_REFERENCE, detail, differing, self.result.diagnosis.options.accept))
        extent = counted(len(groups), "folded weight")
        if len(chosen) < len(groups):
            extent = f"{len(chosen):,} of the {extent}"
        detail = f"From the same pieces, {_REFERENCE} gives the same values for {extent}."
        return proof.with_claim(Claim("It has the weights that torch computes", detail), SAME_WEIGHTS)

    def _folded_groups(self) -> list[WeightGroup]:
        edits = [*self.revision.edits, *self.result.edits]
        place, fold = next((place, edit) for place, edit in enumerate(edits) if isinstance(edit, Fold))
        groups = groups_of(apply_edits(self.revision.source, edits[:place]))
        return [group for group in groups if not group.is_quantized and (fold.keys is None or group.key in fold.keys)]


def _first_that_fit(groups: list[WeightGroup]) -> list[WeightGroup]:
    chosen = []
    room = MOST_VALUES
    for group in groups:
        count = sum(weight.count for weight in group.weights.values())
        if 0 < count <= room:
            chosen.append(group)
            room -= count
    return chosen


def _wide(key: str, tensor: Tensor) -> Tensor:
    return rounded(key, replace(tensor, checksums=()), FLOAT32) if tensor.dtype.kind == "float" else tensor
