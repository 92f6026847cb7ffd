"""Lists the tensors for the Tensors page, and reads their values. All of it runs on a worker."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field

from ....engine.base.edit import Edit
from ....engine.base.findings import Finding, Refusal
from ....engine.base.progress import cancellable
from ....engine.checks.values.damaged_values import broken_checksums, judge_values
from ....engine.core.checkpoint import Checkpoint
from ....engine.core.checksums import Checksum
from ....engine.core.names import in_natural_order, leaf
from ....engine.core.tensor import Tensor
from ....engine.core.tree import walk
from ....engine.edits.base import apply_edits
from ....engine.edits.keys import Rename, RenamePattern, Unwrap
from ....engine.edits.whole import Extract, Focus
from ....engine.stats.listing import Listing, list_weights
from ....engine.stats.scan import summarise
from ....engine.stats.summary import Summary
from ....widgets.views.tensors.tensor_rows import Tensors


@dataclass
class Measured:
    """Keeps the statistics for as long as the file is open, so that a rename or an undo reads nothing twice."""

    summaries: dict[Hashable, Summary] = field(default_factory=dict)
    sound: set[Checksum] = field(default_factory=set)
    urgent: Sequence[str] = ()


def list_tensors(source: Checkpoint, checkpoint: Checkpoint, edits: Sequence[Edit]) -> Tensors:
    """Lists the tensors of `checkpoint`, which is the source after the edits."""
    listing = list_weights(checkpoint)
    tensors = listing.tensors
    if not checkpoint.ordered:  # Such a file lists layer10 before layer2.
        tensors = {name: tensors[name] for name in in_natural_order(tensors)}
    before = _before(source, listing, edits) if edits else {}
    return Tensors(tensors, before=before, listing=listing)


def measure(checkpoint: Checkpoint, tensors: Tensors, measured: Measured) -> list[Finding]:
    """Fills in the summaries as they are computed, and returns the findings about values."""
    listing = tensors.listing
    waiting = {}
    for name, tensor in cancellable(listing.tensors.items()):
        if known := measured.summaries.get(_identity(listing, name)):
            tensors.summaries[name] = known
        else:
            waiting[name] = tensor
    for name, summary in summarise(waiting, lambda: measured.urgent):
        tensors.summaries[name] = summary
        measured.summaries[_identity(listing, name)] = summary
    found = list(broken_checksums(checkpoint, measured.sound))
    tensors.flagged.update(name for finding in found for name in finding.keys)
    for finding, names in judge_values(listing, tensors.summaries, checkpoint.resolved):
        found.append(finding)
        if finding.severity == "error":
            tensors.flagged.update(names)
        elif finding.severity == "warning":
            tensors.warned.update(names)
    return found


def _identity(listing: Listing, name: str) -> Hashable:
    """Returns a key that is equal for tensors whose values come from the same bytes."""
    tensor = listing.tensors[name]
    group = listing.groups.get(name)
    if group and not group.problem:
        return leaf(name), *(piece.data for _, piece in walk(dict(group.pieces)))
    return tensor.data, tensor.dtype.name


def _before(source: Checkpoint, listing: Listing, edits: Sequence[Edit]) -> dict[str, Tensor]:
    """Returns the file's own version of each tensor that an edit has changed, under its present name."""
    naming = [edit for edit in edits if isinstance(edit, Rename | Unwrap | RenamePattern | Extract | Focus)]
    if len(naming) == len(edits):
        return {}
    try:
        old = list_weights(apply_edits(source, naming))
    except Refusal:  # A name may belong to a fused or a new tensor, which has no earlier version.
        return {}
    shared = (name for name in cancellable(listing.tensors) if name in old.tensors)
    return {name: old.tensors[name] for name in shared if _identity(old, name) != _identity(listing, name)}
