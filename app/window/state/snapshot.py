"""All that the views show of a document at one revision. Made on a worker, then only read."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from ....engine.base.edit import Edit
from ....engine.base.findings import Finding, Refusal
from ....engine.base.progress import cancellable
from ....engine.checks.diagnosis import Diagnosis, diagnose, edits_of
from ....engine.checks.report import facts
from ....engine.checks.values import broken_checksums, check_values
from ....engine.core.checkpoint import Checkpoint
from ....engine.core.checksums import Checksum
from ....engine.core.names import in_natural_order
from ....engine.core.tree import route_name
from ....engine.edits.base import apply_edits
from ....engine.edits.keys import Rename, RenamePattern, Unwrap
from ....engine.edits.recipe import replay
from ....engine.edits.whole import Extract, Focus
from ....engine.stats.scan import summarise
from ....engine.stats.summary import Summary
from ....widgets.views.key_rows import Keys, keys_of
from ....widgets.views.overview import Overview, overview_of
from ....widgets.views.tensor_rows import Tensors
from .history import DocumentRevision


@dataclass
class Measured:
    """Kept for as long as the file is open, so that a rename or an undo reads nothing twice."""

    summaries: dict[Any, Summary] = field(default_factory=dict)
    sound: set[Checksum] = field(default_factory=set)
    urgent: Sequence[str] = ()


@dataclass(frozen=True, eq=False)
class Snapshot:
    revision: DocumentRevision
    checkpoint: Checkpoint
    diagnosis: Diagnosis
    safe: list[Finding]
    facts: str
    overview: Overview
    keys: Keys
    tensors: Tensors
    focus: Sequence[Edit]  # what points an edit at the weights that the Keys page shows


def take_snapshot(revision: DocumentRevision) -> Snapshot:
    """A safe fix that was taken back is on offer again, so the declines are not replayed."""
    edits = revision.change_edits
    checkpoint = replay(revision.source, edits)
    diagnosis = diagnose(checkpoint, revision.target)
    pending = edits_of(diagnosis.steps)
    focus = [edit for edit in pending if isinstance(edit, Focus)][:1] if revision.target else []
    listed = checkpoint.tensors
    if not checkpoint.ordered:  # such a file lists layer10 before layer2
        listed = {name: listed[name] for name in in_natural_order(listed)}
    return Snapshot(
        revision,
        checkpoint,
        diagnosis,
        diagnosis.safe,
        facts(checkpoint),
        overview_of(checkpoint, diagnosis),
        keys_of(apply_edits(checkpoint, focus), diagnosis, revision.target),
        Tensors(listed, {}, _before(revision.source, checkpoint, edits)),
        focus,
    )


def measure(snapshot: Snapshot, measured: Measured) -> list[Finding]:
    """Fills in the snapshot's summaries as they come, and gives the findings about values."""
    checkpoint = snapshot.checkpoint
    summaries = snapshot.tensors.summaries
    waiting = {}
    for name, tensor in cancellable(checkpoint.tensors.items()):
        if known := measured.summaries.get((tensor.data, tensor.dtype.name)):
            summaries[name] = known
        else:
            waiting[name] = tensor
    for name, summary in summarise(waiting, lambda: measured.urgent):
        summaries[name] = summary
        measured.summaries[waiting[name].data, waiting[name].dtype.name] = summary
    found = [*broken_checksums(checkpoint, measured.sound), *check_values(checkpoint, summaries)]
    homes = [(), *(weights.route for weights in checkpoint.weight_sets[:1])]
    named = (key for finding in found if finding.severity != "info" for key in finding.keys)
    snapshot.tensors.flagged.update(route_name((*home, key)) for key in named for home in homes)
    return found


def _before(original: Checkpoint, current: Checkpoint, edits: Sequence[Edit]) -> dict[str, Any]:
    """The file's own tensors under their present names, where a fix has changed them."""
    naming = [edit for edit in edits if isinstance(edit, Rename | Unwrap | RenamePattern | Extract | Focus)]
    with suppress(Refusal):  # a name may stem from a fused or a new tensor, which has no earlier self
        old = apply_edits(original, naming).tensors if edits else {}
        return {
            n: old[n] for n, tensor in cancellable(current.tensors.items()) if n in old and old[n].data != tensor.data
        }
    return {}
