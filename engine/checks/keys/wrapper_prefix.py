"""Finds the name that a training wrapper has put into the keys."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import replace

from ...base.edit import Edit
from ...base.findings import Finding, Fix, Severity
from ...base.wording import counted, short_list
from ...core.architecture import Architecture
from ...core.names import WRAPPERS, without
from ...core.weights import WeightSet
from ...edits.keys import Drop, Rename, Unwrap
from ...edits.whole import Focus
from ...matching.layers import Shapes
from ...matching.prefixes import best_prefixes, by_wrappers
from ..check import Check, Stage
from ..context import CheckContext
from ..file.weight_sets import choice_of_sets

CODES = {
    "wrapper-prefix": "DataParallel, `torch.compile`, FSDP or a parent model added its name to the keys, or the target "
    "wants one added. Without a target, a `module` that only some keys have may be a real layer, and needs review."
}
AVERAGED_COUNT = "n_averaged"


def check(context: CheckContext) -> Iterator[Finding]:
    checkpoint = context.checkpoint
    handled: list[Shapes] = []
    if context.target:
        handled.append(checkpoint.weights.shapes)
        if context.fit.missing and context.fit.unexpected:
            yield from _for_target(checkpoint.weights.shapes, context.target)
    for weights in checkpoint.weight_sets:
        if weights.shapes in handled:
            continue
        handled.append(weights.shapes)
        for finding in _by_rule(weights):
            if finding.fix and weights is not checkpoint.weights:
                edits = (Focus(weights.name), *finding.fix.edits, Focus(checkpoint.focus))
                finding = replace(
                    finding, title=f"{finding.title} in {weights.name}", fix=replace(finding.fix, edits=edits)
                )
            yield finding


def _by_rule(weights: WeightSet) -> Iterator[Finding]:
    keys = list(weights.entries)
    if all(WRAPPERS.isdisjoint(key.split(".")) for key in keys if "_" in key or "module" in key):
        return
    # A wrapper around the whole model is in every key. AveragedModel adds one buffer of its own.
    private = Unwrap(0).names(keys)
    bare = [private.get(key, key) for key in keys if key != AVERAGED_COUNT]
    depth = 0
    while bare and all(key.startswith("module." * (depth + 1)) for key in bare):
        depth += 1
    if depth and AVERAGED_COUNT in keys:
        yield _averaged(weights, Unwrap(depth))
    elif names := Unwrap(depth).names(keys):
        yield _finding(names, weights.shapes, Unwrap(depth), "warning")
    elif names := Unwrap(0, inner=True).names(keys):
        finding = _finding(names, weights.shapes, Unwrap(0, inner=True), "warning")
        doubt = "It may also be a layer that is really called module; choose an architecture to be sure."
        fix = finding.fix and replace(finding.fix, safety="review")
        yield replace(finding, detail=f"{finding.detail} {doubt}", fix=fix)


def _averaged(weights: WeightSet, unwrap: Unwrap) -> Finding:
    """Returns the finding for an AveragedModel's state.

    Only the user knows whether it is meant for the model itself.
    """
    finding = _finding(unwrap.names(weights.entries), weights.shapes, unwrap, "warning")
    if not finding.fix:
        return finding
    detail = (
        "It is the state of an AveragedModel (SWA or EMA), and loads into one as it is. For the model itself, the "
        f"prefix and the counter {AVERAGED_COUNT} must both go."
    )
    fix = Fix("Make it fit the model itself", (Drop([AVERAGED_COUNT]), unwrap), "review")
    return replace(finding, detail=detail, fix=fix)


def _for_target(shapes: Shapes, target: Architecture) -> Iterator[Finding]:
    wanted = {key: slot.shape for key, slot in target.slots.items()}
    names = by_wrappers(shapes, wanted)
    if WRAPPERS.isdisjoint(segment for key in wanted for segment in key.split(".")):
        # Keys that the model has no place for lose their wrappers too.
        names |= {key: bare for key in shapes if key not in names and (bare := without(key, WRAPPERS)) != key}
    elif len(names) < len(shapes):
        names |= _in_step(names, shapes, wanted)
    moved = {names.get(key, key): shape for key, shape in shapes.items()}
    moves = best_prefixes(moved, wanted) if len(moved) == len(shapes) else []
    if len(moves) > 1 and all(old for old, _ in moves):
        origin = {names.get(key, key): key for key in shapes}
        examples = [next(key for key in moved if key.startswith(old) and key[len(old) :] in wanted) for old, _ in moves]
        prefixes = [origin[key].removesuffix(key[len(old) :]) for key, (old, _) in zip(examples, moves, strict=True)]
        yield choice_of_sets([prefix.rstrip(".") for prefix in prefixes], True)
        return
    if len(moves) == 1:
        old, new = moves[0]
        for key in shapes:
            name = names.get(key, key)
            if name not in wanted and name.startswith(old) and new + name[len(old) :] not in moved:
                names[key] = new + name[len(old) :]
    if not names:
        return
    finding = _finding(names, shapes, Rename(names), "error")
    counters = [key for key in shapes if without(key, WRAPPERS) == AVERAGED_COUNT and names.get(key, key) not in wanted]
    if counters and finding.fix:  # An AveragedModel's counter goes with its prefix.
        edits = (*finding.fix.edits, Drop([names.get(key, key) for key in counters]))
        finding = replace(finding, fix=replace(finding.fix, edits=edits))
    yield finding


def _in_step(names: Mapping[str, str], shapes: Shapes, wanted: Shapes) -> dict[str, str]:
    """Returns renames for the keys with no partner, which make the same move as most other keys."""
    moves = Counter(
        (old.removesuffix(new), "") if old.endswith(new) else ("", new.removesuffix(old))
        for old, new in names.items()
        if old.endswith(new) or new.endswith(old)
    )
    if not moves or 2 * max(moves.values()) < len(shapes):
        return {}
    old, new = moves.most_common(1)[0][0]
    return {k: new + k[len(old) :] for k in shapes if k not in names and k not in wanted and k.startswith(old)}


def _finding(names: Mapping[str, str], shapes: Shapes, edit: Edit, severity: Severity) -> Finding:
    old, new = next(iter(names.items()))
    if old.endswith(f".{new}"):
        title, action = f'Keys start with "{old.removesuffix(new)}"', "Remove prefix"
    elif new.endswith(f".{old}"):
        title, action = f'The model wants keys that start with "{new.removesuffix(old)}"', "Add prefix"
    else:
        title, action = "Keys carry a wrapper's name", "Remove wrappers"
    symptom = f'Missing key(s) in state_dict: "{new}", … Unexpected key(s) in state_dict: "{old}", …'
    results = [names.get(key, key) for key in shapes]
    if len(set(results)) < len(results):
        clashes = [name for name, count in Counter(results).items() if count > 1]
        detail = f"Changing that would give two tensors one name ({short_list(clashes)}). Keep only one of the sets."
        hint = "Name it with --weights NAME."
        return Finding(
            "wrapper-prefix", severity, title, detail, tuple(clashes), symptom=symptom, hint=hint, stops_checks=True
        )
    detail = (
        "The model was saved inside a wrapper, such as DataParallel or a parent module, that the other side lacks. "
        f"{counted(len(names), 'key')} would change, as in {old} → {new}."
    )
    return Finding(
        "wrapper-prefix",
        severity,
        title,
        detail,
        tuple(names.values()),
        Fix(action, (edit,)),
        symptom=symptom,
        is_faithful=True,
        moves_tensors=True,
    )


CHECK = Check("wrapper_prefix", check, Stage.REPAIRS, CODES, after=("adapter",))
