"""Reports a file that belongs to another model, or to another size of this one."""

from collections import Counter
from collections.abc import Iterator

from ...base.findings import Finding, Topic
from ...base.wording import shape_text, short_list
from ...core.names import leaf, parent, pattern
from ...targets.identify import identify
from ..check import Check, Stage, has_target
from ..context import CheckContext
from .advice import fitting_arguments, share_text

CODES = {
    "wrong-architecture": "Too little fits for any repair to make sense. The message names the right model where the "
    "catalogue knows it."
}


def undecided(context: CheckContext) -> bool:
    """Returns whether the leftover keys are the model's own, and only the pairs are unknown."""
    assert context.target
    fit = context.fit
    shapes = context.checkpoint.weights.shapes
    theirs = Counter(context.target.slots[key].shape for key in fit.missing)
    # A stray key, of a shape that the model lacks, changes nothing about the others.
    ours = Counter(shapes[key] for key in fit.unexpected if shapes[key] in theirs)
    rivals = Counter((shapes[key], leaf(key)) for key in fit.unexpected if shapes[key] in theirs)
    return ours == theirs and max(rivals.values(), default=0) > 1


def check(context: CheckContext) -> Iterator[Finding]:
    target = context.target
    fit = context.fit
    if not target or not (fit.missing or fit.unexpected or fit.mismatched):
        return
    if undecided(context) and not fit.mismatched:
        return
    reason = _reason(context)
    if not reason:
        return
    if arguments := fitting_arguments(context):
        yield _other_size(context, reason, arguments)
        return
    best = [candidate for candidate in context.candidates if candidate.rank == 1 and candidate.fits]
    library = target.name.partition(":")[0]
    best.sort(key=lambda candidate: (candidate.arch != target.name, not candidate.arch.startswith(f"{library}:")))
    advice = (
        f"The file fits {short_list([candidate.label for candidate in best])}, so use that as the model."
        if best
        else "Find the model or the config that it was trained with, or pair the keys by hand in the Keys view."
    )
    yield Finding(
        "wrong-architecture",
        "error",
        f"These are not the weights of {target.name}",
        f"{reason}. {share_text(context)}. {advice}",
        (*fit.mismatched, *fit.missing, *fit.unexpected),
        topic=Topic.KEYS,
        stops_checks=True,
        doubts_target=True,
        rejects_target=True,
    )


def _other_size(context: CheckContext, reason: str, arguments: str) -> Finding:
    """Reports the right model at another size.

    The model is the right one, so resizing or dropping its trained layers is not offered.
    """
    assert context.target
    fit = context.fit
    return Finding(
        "shape-mismatch",
        "error",
        f"These weights are for {context.target.name} with other arguments",
        f"The file fits the model that is built with {arguments}. {reason}. {share_text(context)}.",
        (*fit.mismatched, *fit.missing, *fit.unexpected),
        hint="Pass each argument with --arch-arg.",
        topic=Topic.KEYS,
        stops_checks=True,
        doubts_target=True,
        rejects_target=True,
    )


def _reason(context: CheckContext) -> str:
    assert context.target
    fit = context.fit
    shapes = context.checkpoint.weights.shapes
    slots = context.target.slots
    resized = {parent(key) for key in fit.mismatched}
    layers = resized | {parent(key) for key in fit.loaded}
    # A new vocabulary, head or input touches a few layers. Another width touches many.
    if (len(resized) > 3 and 4 * len(resized) > len(layers)) or (len(resized) > 1 and resized == layers):
        key = fit.mismatched[0]
        sizes = f"{key} is {shape_text(shapes[key])}, not {shape_text(slots[key].shape)}"
        return f"The file's layers have other widths ({sizes})"
    if 2 * len(fit.loaded) < min(len(shapes), len(slots)) and (fit.missing or fit.unexpected):
        return "Few of the file's keys are the model's"
    shared = {pattern(key) for key in fit.loaded}
    deeper = [key for key in (*fit.missing, *fit.unexpected) if pattern(key) in shared and parent(key) not in layers]
    is_known = context.candidates and (context.target.found or identify({k: slot.shape for k, slot in slots.items()}))
    if deeper and is_known and (not context.target.found or fitting_arguments(context)):
        return f"The file has {'fewer' if deeper[0] in slots else 'more'} blocks ({parent(deeper[0])})"
    return ""


CHECK = Check("wrong_architecture", check, Stage.MISFITS, CODES, applies=has_target, after=("positions",))
