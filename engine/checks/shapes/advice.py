"""Says how to build the model so that the file fits. Only arguments that were seen to work are advised."""

from ...base.wording import counted, in_percent, short_list
from ...core.architecture import Architecture
from ...core.candidates import Candidate, Source
from ..context import CheckContext


def fitting_arguments(context: CheckContext) -> str:
    """Returns the arguments with which this very model fits the file, such as "width=12". It may be empty."""
    target = context.target
    assert target
    if target.found:
        return _for_user_code(target.found.built, context.candidates)
    given = target.build or {}
    for candidate in context.candidates:
        if candidate.arch == target.name:
            settings = {**given.get("config", {}), **given.get("args", {})}
            usual = {name: value for name, value in candidate.args.items() if name not in candidate.changed}
            return ", ".join(f"{k}={v}" for k, v in candidate.args.items() if (usual | settings).get(k) != v)
    return ""


def share_text(context: CheckContext) -> str:
    """States the diagnosis's one share, with the faults beside it, since a strict load is all or nothing."""
    fit = context.fit
    faults = counted(len(fit.missing) + len(fit.mismatched) + len(fit.unexpected), "key")
    share = in_percent(fit.share if context.share is None else context.share)
    return f"The file holds {share} of the model's parameters, and a strict load fails on {faults}"


def last_layer(target: Architecture) -> str:
    """Returns the key of the model's last matrix, which in a classifier has a row for each class."""
    return next((key for key, slot in reversed([*target.slots.items()]) if len(slot.shape or ()) > 1), "")


def _for_user_code(built: Candidate, candidates: list[Candidate]) -> str:
    """Returns what to change for a model of the user's code.

    The search has built each candidate, and compared it with the file.
    """
    better = next((one for one in candidates if one.arch == built.arch and one.share > built.share), None)
    if better is None or not (better.fits or better.share == 1):
        return ""
    used = {argument.name: argument.value for argument in built.arguments}
    changed = [one for one in better.arguments if used.get(one.name) != one.value]
    needed = [one for one in changed if one.is_guess or one.source is not Source.UNKNOWN]
    return short_list([f"{one.name}={one.value!r}{' (a guess)' * one.is_guess}" for one in needed], 12)
