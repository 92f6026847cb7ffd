"""Says which weights a score or a run was taken of."""

from collections.abc import Sequence

from ...base.edit import Edit
from ...base.findings import Finding
from ...base.wording import counted, short_list
from ...core.checkpoint import Checkpoint
from ...edits.whole import Decline, Extract, Focus
from ..checkpoint_paths import distinct_names
from ..revision import Revision

CODES = {
    "untrained-weights": "A fix made up some of the values that the model ran with. It stops an evaluation.",
}


def describe_weights(revision: Revision, applied: Sequence[Finding], edits: Sequence[Edit]) -> str:
    """Returns one sentence. `applied` are the findings that were fixed, and `edits` are their edits."""
    source = revision.source
    chosen = [edit.name for edit in (*revision.edits, *edits) if isinstance(edit, Extract | Focus) and edit.name]
    entry = chosen[0] if chosen else source.weights.name
    sentence = (
        f"These are the weights {f'under {entry} in' if entry else 'of'} {distinct_names([source.path])[source.path]}"
    )
    if changes := sum(not isinstance(edit, Extract | Focus | Decline) for edit in revision.edits):
        sentence += f", after {counted(changes, 'edit')}"
    if fixes := [finding.fix.title for finding in applied if finding.fix]:
        sentence += f", with these fixes: {short_list(fixes, 6)}"
    return f"{sentence}."


def made_up_values(checkpoint: Checkpoint) -> list[Finding]:
    keys = tuple(key for key, tensor in checkpoint.weights.tensors.items() if tensor.untrained)
    if not keys:
        return []
    title = f"Values that were never trained fill {counted(len(keys), 'tensor')}"
    detail = f"A fix made up values in {short_list(keys, 6)}, so the results are not those of the checkpoint."
    return [Finding("untrained-weights", "warning", title, detail, keys)]
