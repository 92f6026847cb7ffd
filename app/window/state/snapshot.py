"""Gathers all that the pages show of one revision. A worker makes a snapshot, and it is then only read."""

from collections.abc import Sequence

from ....engine.base.edit import Edit
from ....engine.base.findings import Finding
from ....engine.base.frozen import frozen
from ....engine.checks.diagnosis import Diagnosis, diagnose, edits_of
from ....engine.checks.report import facts
from ....engine.core.checkpoint import Checkpoint
from ....engine.edits.base import apply_edits, replay
from ....engine.edits.whole import Focus
from ....engine.stats.training import Training, training_of
from ....engine.targets.as_loaded import as_loaded
from ....engine.tasks.fixing.merge_offer import is_adapter
from ....engine.tasks.fixing.new_head import with_head_as_one_finding
from ....widgets.views.keys.key_rows import Keys, keys_of
from ....widgets.views.tensors.tensor_rows import Tensors
from .history import DocumentRevision
from .measuring import list_tensors


@frozen(eq=False)
class Snapshot:
    revision: DocumentRevision
    checkpoint: Checkpoint
    diagnosis: Diagnosis
    safe: list[Finding]
    facts: str
    training: Training
    keys: Keys
    tensors: Tensors
    focus: Sequence[Edit]  # These edits point a later edit at the weights that the Keys page shows.
    is_adapter: bool


def take_snapshot(revision: DocumentRevision) -> Snapshot:
    """Replays the changes and diagnoses the result. Declines are skipped, so that their fixes are offered again."""
    edits = revision.change_edits
    checkpoint = replay(revision.source, edits)
    diagnosis = with_head_as_one_finding(diagnose(checkpoint, revision.target))
    pending = edits_of(diagnosis.steps)
    focus = [edit for edit in pending if isinstance(edit, Focus)][:1] if revision.target else []
    focused = apply_edits(checkpoint, focus)
    target = as_loaded(revision.target, diagnosis.fixed) if revision.target else None
    training = training_of(revision.source)
    return Snapshot(
        revision=revision,
        checkpoint=checkpoint,
        diagnosis=diagnosis,
        safe=diagnosis.safe,
        facts=facts(checkpoint),
        training=training,
        keys=keys_of(focused, diagnosis, target),
        tensors=list_tensors(revision.source, checkpoint, edits),
        focus=focus,
        is_adapter=is_adapter(checkpoint),
    )
