"""Reports the keys that only the model has, and those that only the file has."""

import re
from collections.abc import Iterator

from ...base.edit import Edit
from ...base.findings import Finding, Fix, Topic
from ...base.wording import counted, shape_text, short_list
from ...core.architecture import Architecture
from ...core.names import parent, pattern, summarise
from ...edits.keys import Drop, Tie
from ..check import Check, Stage, has_target
from ..context import CheckContext
from ..initial_values import initialised
from ..shapes.advice import fitting_arguments, last_layer, share_text
from ..shapes.wrong_architecture import undecided

CODES = {
    "missing-keys": "The model has keys that the file lacks. The fix initialises them by layer type and a fixed seed.",
    "unexpected-keys": "The file has keys that the model lacks. The fix drops them.",
}
_HEAD = re.compile(r"(^|[._])(heads?|fc\d*|classifier|cls|score|logits|aux\w*|qa_outputs)[._]", re.IGNORECASE)


def check(context: CheckContext) -> Iterator[Finding]:
    target, fit = context.target, context.fit
    if not target or not (fit.missing or fit.unexpected):
        return
    # Dropping trained layers and making up their twins would pass a strict load, and be worthless.
    by_hand = undecided(context)
    if fit.missing:
        yield _missing(context, target, by_hand)
    if fit.unexpected:
        yield _unexpected(context, by_hand)


def _missing(context: CheckContext, target: Architecture, by_hand: bool) -> Finding:
    fit = context.fit
    first = {key: tie[0] for tie in target.ties for key in tie[1:]}
    made = {key: initialised(key, target, replaces=False) for key in fit.missing if key not in first}
    edits: list[Edit] = [edit for edit in made.values() if edit]
    edits += [Tie(first[key], key) for key in fit.missing if key in first]
    unknown = [key for key, edit in made.items() if edit is None]
    lines = summarise(fit.missing)
    detail = f"{short_list(lines)}. {share_text(context)}."
    if arguments := fitting_arguments(context):
        detail += f" The file fits the model that is built with {arguments}."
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


def _unexpected(context: CheckContext, by_hand: bool) -> Finding:
    fit = context.fit
    lines = summarise(fit.unexpected)
    return Finding(
        "unexpected-keys",
        "error",
        f"The model has no place for {counted(len(fit.unexpected), 'key')}",
        f"{short_list(lines)}. {_explanation(context)}",
        tuple(fit.unexpected),
        None if by_hand else Fix("Drop", (Drop(fit.unexpected),), "review", "lossy", tuple(lines)),
        symptom=f'Unexpected key(s) in state_dict: "{fit.unexpected[0]}"',
        topic=Topic.KEYS,
    )


def _explanation(context: CheckContext) -> str:
    """Says what the file's spare keys are, as far as their names and shapes show."""
    assert context.target
    fit = context.fit
    shapes = context.checkpoint.weights.shapes
    if not fit.missing and (arguments := fitting_arguments(context)):
        return f"The file fits the model that is built with {arguments}."
    head = last_layer(context.target)
    inside = [key for key in fit.unexpected if key.startswith(f"{parent(head)}.") and len(shapes[key] or ()) == 2]
    if head in fit.missing and inside:
        classes = (shapes[inside[-1]] or (0,))[0]
        layers = ", ".join(f"{parent(key)} is {shape_text(shapes[key])}" for key in inside)
        return (
            f"The model was trained with several layers in place of {parent(head)}, and has {classes} classes "
            f"({layers}). To keep that trained head, give the model the same layers in its code."
        )
    if {pattern(key) for key in fit.unexpected} <= {pattern(key) for key in fit.loaded}:
        return "They are more blocks of a kind that the model has, so it was probably trained with a greater depth."
    if all(_HEAD.search(key) for key in fit.unexpected):
        return "Their names are those of a head, which may be for another task."
    return "The model that saved them had a part that this model lacks. Check its code and its arguments."


CHECK = Check("missing_keys", check, Stage.MISFITS, CODES, applies=has_target, after=("shape_mismatch",))
