"""Keys that only the model has, or only the file."""

from collections.abc import Iterator

from ...base.edit import Edit
from ...base.findings import Finding, Fix, Topic
from ...base.wording import counted, in_percent, short_list
from ...core.architecture import Architecture
from ...core.names import summarise
from ...edits.keys import Drop, Tie
from ...matching.fit import Fit
from ..check import Check, Stage, has_target
from ..context import CheckContext
from ..initial_values import initialised
from ..shapes.wrong_architecture import undecided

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
    if fit.missing:
        yield _missing(fit, target, by_hand)
    if fit.unexpected:
        yield _unexpected(fit, by_hand)


def _missing(fit: Fit, target: Architecture, by_hand: bool) -> Finding:
    first = {key: tie[0] for tie in target.ties for key in tie[1:]}
    made = {key: initialised(key, target, replaces=False) for key in fit.missing if key not in first}
    edits: list[Edit] = [edit for edit in made.values() if edit]
    edits += [Tie(first[key], key) for key in fit.missing if key in first]
    unknown = [key for key, edit in made.items() if edit is None]
    lines = summarise(fit.missing)
    detail = f"{short_list(lines)}. The file holds {in_percent(fit.share)} of the model's parameters."
    fix = None
    if by_hand:
        detail += " The file has layers of just these shapes, but nothing says which is which."
        detail += " Give the model that the file was made with, and a run pairs them. Or pair them by hand."
    elif unknown:
        detail += f" No values can be made up for {short_list(unknown)}; give the model's code as the target."
    else:
        fix = Fix("Initialise", tuple(edits), "review", "needs training", tuple(lines))
    return Finding(
        "missing-keys",
        "error",
        f"The file lacks {counted(len(fit.missing), 'key')} of the model",
        detail,
        tuple(fit.missing),
        fix,
        symptom=f'Missing key(s) in state_dict: "{fit.missing[0]}"',
        hint="Name that model with --source-arch." if by_hand else "",
        topic=Topic.KEYS,
    )


def _unexpected(fit: Fit, by_hand: bool) -> Finding:
    lines = summarise(fit.unexpected)
    return Finding(
        "unexpected-keys",
        "error",
        f"The model has no place for {counted(len(fit.unexpected), 'key')}",
        f"{short_list(lines)}. They may be a head for another task, or a sign that the model lacks a part.",
        tuple(fit.unexpected),
        None if by_hand else Fix("Drop", (Drop(fit.unexpected),), "review", "lossy", tuple(lines)),
        symptom=f'Unexpected key(s) in state_dict: "{fit.unexpected[0]}"',
        topic=Topic.KEYS,
    )


CHECK = Check("missing_keys", check, Stage.MISFITS, CODES, applies=has_target, after=("shape_mismatch",))
