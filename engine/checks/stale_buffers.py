"""Keys that hold nothing learned, and that one library release has and another lacks."""

from collections.abc import Iterator

from ..edits.base import Edit
from ..edits.keys import Drop, Tie
from ..findings import Finding, Fix
from ..names import is_regenerated, summarise
from ..wording import some
from .case import Case
from .initial_values import regenerated

CODES = {
    "stale-buffers": "Counters, position ids, attention masks or a tied copy are missing or left over. The safe fix "
    "drops or regenerates them."
}


def check(case: Case) -> Iterator[Finding]:
    if not case.target:
        return
    shapes = case.checkpoint.weights.shapes
    extra = [key for key in case.fit.unexpected if is_regenerated(key, shapes[key])]
    held = {key: source for tie in case.target.ties for source in tie if source in shapes for key in tie}
    added: dict[str, Edit] = {}
    for key in case.fit.missing:
        if edit := Tie(held[key], key) if key in held else regenerated(key, case.target, replaces=False):
            added[key] = edit
    if not extra and not added:
        return
    parts = [f"{verb}: {some(summarise(keys))}." for verb, keys in (("Left over", extra), ("Left out", added)) if keys]
    yield Finding(
        "stale-buffers",
        "error",
        "Buffers or tied copies differ from the model's",
        f"They hold nothing learned of their own. {' '.join(parts)}",
        (*extra, *added),
        Fix("Bring in line", (*([Drop(extra)] if extra else []), *added.values())),
        symptom=f'{"Unexpected" if extra else "Missing"} key(s) in state_dict: "{(extra or [*added])[0]}"',
    )
