"""Finds ruined values in the course of one read of a checkpoint, whoever does the reading."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import replace

from ..base.findings import Finding
from ..core.blobs import Blob
from ..core.checkpoint import Checkpoint
from ..core.tensor import Tensor
from .screening import is_suspect, is_variance

# No fix mends these faults, so `--accept all` does not cover them. Each is accepted by its own code.
TOLERABLE = ("non-finite", "negative-variance", "zeroed-values")


class ValueInspection:
    """Is shown the chunks of a checkpoint's tensors, from any thread, and then judges the suspect tensors."""

    def __init__(self, checkpoint: Checkpoint) -> None:
        self.checkpoint = checkpoint
        self._variances = {tensor.data for name, tensor in checkpoint.tensors.items() if is_variance(name)}
        self._suspects: set[Blob] = set()
        self._judged = 0
        self._findings: tuple[Finding, ...] = ()

    def look_at(self, tensor: Tensor, chunk: bytes) -> None:
        if is_suspect(chunk, tensor.dtype, holds_variances=tensor.data in self._variances):
            self._suspects.add(tensor.data)

    def look_at_all(self, tensors: Sequence[Tensor], contents: Sequence[bytes]) -> None:
        """Takes small tensors, each with all its bytes. Those of one type are tested together, which saves time."""
        by_type: defaultdict[str, list[tuple[Tensor, bytes]]] = defaultdict(list)
        for tensor, data in zip(tensors, contents, strict=True):
            if self._variances and tensor.data in self._variances:
                self.look_at(tensor, data)
            else:
                by_type[tensor.dtype.name].append((tensor, data))
        for alike in by_type.values():
            if is_suspect(b"".join([data for _, data in alike]), alike[0][0].dtype, holds_variances=False):
                for tensor, data in alike:
                    self.look_at(tensor, data)

    def findings(self) -> tuple[Finding, ...]:
        """Returns the damage in the chunks that were shown so far. Only the suspect tensors are read again."""
        if self._judged < len(self._suspects):
            self._judged = len(self._suspects)
            self._findings = tuple(self._judge_suspects())
        return self._findings

    def _judge_suspects(self) -> list[Finding]:
        # Most files have no suspect, and are spared these imports.
        from .listing import list_weights
        from .scan import summarise_all
        from .value_faults import judge_values

        listing = list_weights(self.checkpoint)
        names = {name for name, tensor in self.checkpoint.tensors.items() if tensor.data in self._suspects}
        # A piece of a quantized weight may have any bit pattern, so the weight that it stands for is judged instead.
        owners = {listing.part_of[name] for name in names if name in listing.part_of}
        for name, group in listing.groups.items():
            if name.removesuffix(listing.keys.get(name, name)) + group.key in owners:
                names.add(name)
        summaries = summarise_all({name: tensor for name, tensor in listing.tensors.items() if name in names})
        damage = [judgement.finding for judgement in judge_values(listing, summaries) if judgement.is_damage]
        return [with_tolerance(finding, self.checkpoint.resolved) for finding in damage]


def with_tolerance(finding: Finding, accepted: Collection[str]) -> Finding:
    """Turns an error about values into a warning if the user has accepted it, and else says how to accept it."""
    if finding.severity != "error" or finding.code not in TOLERABLE:
        return finding
    if finding.code in accepted:
        return replace(finding, severity="warning", is_caveat=True)
    return replace(finding, hint=f"To use the weights as they are, add --accept {finding.code}.")
