"""Keys that only the model has, or only the file."""

from collections.abc import Iterator

from ..base.edit import Edit
from ..base.findings import Finding, Fix, Topic
from ..base.wording import counted, in_percent, short_list
from ..core.names import summarise
from ..edits.keys import Drop, Tie
from .context import CheckContext
from .initial_values import initialised
from .wrong_architecture import undecided

CODES = {
    "missing-keys": "The model has keys that the file lacks. The fix initialises them by layer type and a fixed seed.",
    "unexpected-keys": "The file has keys that the model lacks. The fix drops them.",
}


def check(context: CheckContext) -> Iterator[Finding]:
    target, fit = context.target, context.fit
    if not target or not (fit.missing or fit.unexpected):
        return
    # Dropping trained layers and making up their twins would pass a strict load, and be worthless.
    by_hand = undecided(context)
    pair = " The file has layers of just these shapes, but nothing says which is which: pair them in the Keys view."
    if fit.missing:
        first = {key: tie[0] for tie in target.ties for key in tie[1:]}
        made = {key: initialised(key, target, replaces=False) for key in fit.missing if key not in first}
        edits: list[Edit] = [*filter(None, made.values()), *(Tie(first[k], k) for k in fit.missing if k in first)]
        unknown = [key for key, edit in made.items() if edit is None]
        lines = summarise(fit.missing)
        why_not = f" No values can be made up for {short_list(unknown)}; give the model's code as the target." * bool(
            unknown
        )
        yield Finding(
            "missing-keys",
            "error",
            f"The file lacks {counted(len(fit.missing), 'key')} of the model",
            f"{short_list(lines)}. {in_percent(fit.share)} of the parameters would load.{pair if by_hand else why_not}",
            tuple(fit.missing),
            None if by_hand or unknown else Fix("Initialise", tuple(edits), "review", "needs training", tuple(lines)),
            symptom=f'Missing key(s) in state_dict: "{fit.missing[0]}"',
            topic=Topic.KEYS,
        )
    if fit.unexpected:
        lines = summarise(fit.unexpected)
        yield Finding(
            "unexpected-keys",
            "error",
            f"The model has no place for {counted(len(fit.unexpected), 'key')}",
            f"{short_list(lines)}. They may be a head for another task, or a sign that the model lacks a part.",
            tuple(fit.unexpected),
            None if by_hand else Fix("Drop", (Drop(fit.unexpected),), "review", "lossy", tuple(lines)),
            symptom=f'Unexpected key(s) in state_dict: "{fit.unexpected[0]}"',
            topic=Topic.KEYS,
        )
