"""Keys that hold nothing learned, and that one library release has and another lacks."""

from collections.abc import Iterator

from ...base.edit import Edit
from ...base.findings import Finding, Fix
from ...base.wording import short_list
from ...core.names import is_regenerated, summarise
from ...edits.keys import Drop, Tie
from ..check import Check, Stage, has_target
from ..context import CheckContext
from ..initial_values import regenerated

CODES = {
    "stale-buffers": "Counters, position ids, attention masks or a tied copy are missing or left over. The safe fix "
    "drops or regenerates them."
}


def check(context: CheckContext) -> Iterator[Finding]:
    if not context.target:
        return
    shapes = context.checkpoint.weights.shapes
    extra = [key for key in context.fit.unexpected if is_regenerated(key, shapes[key])]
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
        detail += f" Left over: {short_list(summarise(extra))}."
        edits.append(Drop(extra))
    if added:
        detail += f" The file lacks: {short_list(summarise(added))}."
        edits += added.values()
    side, example = ("Unexpected", extra[0]) if extra else ("Missing", next(iter(added)))
    yield Finding(
        "stale-buffers",
        "error",
        "Buffers or tied copies differ from the model's",
        detail,
        (*extra, *added),
        Fix("Bring in line", tuple(edits)),
        symptom=f'{side} key(s) in state_dict: "{example}"',
        assumes_target=True,
    )


CHECK = Check("stale_buffers", check, Stage.REPAIRS, CODES, applies=has_target, after=("renamed_keys",))
