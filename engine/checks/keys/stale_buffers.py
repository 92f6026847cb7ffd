"""Finds the keys that hold nothing learned, and that one library release has and another lacks."""

from collections.abc import Iterator

from ...base.edit import Edit
from ...base.findings import Finding, Fix
from ...base.wording import short_list
from ...core.names import is_regenerated, leaf, summarise
from ...core.tensor import Tensor, can_decode
from ...edits.keys import Drop, Tie
from ..check import Check, Stage, has_target
from ..context import CheckContext
from ..initial_values import regenerated
from ..values.blended_ids import MOST_POSITIONS, counts_upwards

CODES = {
    "stale-buffers": "Counters, position ids, attention masks or a tied copy are missing or left over. The safe fix "
    "drops or regenerates them."
}
_FIRST_POSITIONS = (0, 2)  # Models in the line of RoBERTa reserve two rows.


def check(context: CheckContext) -> Iterator[Finding]:
    if not context.target:
        return
    shapes = context.checkpoint.weights.shapes
    tensors = context.checkpoint.weights.tensors
    extra = [key for key in context.fit.unexpected if is_regenerated(key, shapes[key])]
    extra = [key for key in extra if key not in tensors or _has_usual_values(key, tensors[key])]
    held = {key: source for tie in context.target.ties for source in tie if source in shapes for key in tie}
    added: dict[str, Edit] = {}
    for key in context.fit.missing:
        if key in held:
            added[key] = Tie(held[key], key)
        elif edit := regenerated(key, context.target, replaces=False):
            added[key] = edit
    if not extra and not added:
        return
    detail = "They hold nothing learned of their own."
    edits: list[Edit] = []
    if extra:
        detail += f" The model has no place for {short_list(summarise(extra))}."
        edits.append(Drop(extra))
    if added:
        detail += f" The file lacks {short_list(summarise(added))}."
        edits += added.values()
    side, example = ("Unexpected", extra[0]) if extra else ("Missing", next(iter(added)))
    yield Finding(
        "stale-buffers",
        "error",
        "Buffers or tied copies differ from the model's",
        detail,
        (*extra, *added),
        Fix("Match the model's buffers", tuple(edits)),
        symptom=f'{side} key(s) in state_dict: "{example}"',
        assumes_target=True,
    )


def _has_usual_values(key: str, tensor: Tensor) -> bool:
    """Returns whether the ids are what a model without the buffer uses: rising positions, and token type 0."""
    if leaf(key) not in ("position_ids", "token_type_ids") or not tensor.count:
        return True
    if tensor.is_absent or not can_decode(tensor.dtype) or not tensor.shape or tensor.count > MOST_POSITIONS:
        return False
    values = tensor.values().reshape(-1, tensor.shape[-1])
    if leaf(key) == "token_type_ids":
        return not values.any()
    return counts_upwards(values - values[0, 0]) and values[0, 0] in _FIRST_POSITIONS


CHECK = Check("stale_buffers", check, Stage.REPAIRS, CODES, applies=has_target, after=("renamed_keys",))
