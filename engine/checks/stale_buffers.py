"""Keys that hold nothing learned, and that one library release has and another lacks."""

from collections.abc import Iterator

from ..base.edit import Edit
from ..base.findings import Finding, Fix
from ..base.wording import short_list
from ..core.names import is_regenerated, summarise
from ..edits.keys import Drop, Tie
from .context import CheckContext
from .initial_values import regenerated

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
        if edit := Tie(held[key], key) if key in held else regenerated(key, context.target, replaces=False):
            added[key] = edit
    if not extra and not added:
        return
    parts = [
        f"{verb}: {short_list(summarise(keys))}." for verb, keys in (("Left over", extra), ("Left out", added)) if keys
    ]
    yield Finding(
        "stale-buffers",
        "error",
        "Buffers or tied copies differ from the model's",
        f"They hold nothing learned of their own. {' '.join(parts)}",
        (*extra, *added),
        Fix("Bring in line", (*([Drop(extra)] if extra else []), *added.values())),
        symptom=f'{"Unexpected" if extra else "Missing"} key(s) in state_dict: "{(extra or [*added])[0]}"',
        assumes_target=True,
    )
