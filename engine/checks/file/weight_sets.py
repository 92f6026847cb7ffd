"""Reports where in the file the weights are, and which of several sets is meant."""

import re
from collections import Counter
from collections.abc import Iterator

from ...base.findings import Finding, Fix, Severity
from ...base.wording import counted, short_list
from ...core.architecture import Architecture
from ...core.names import in_natural_order, leaf
from ...core.tree import at, route_name
from ...core.weights import WeightSet, is_average
from ...edits.join import JoinParts
from ...edits.whole import Extract, Focus
from ...matching.layers import Shapes
from ..check import Check, Stage
from ..context import CheckContext

CODES = {
    "nested-weights": "The weights lie inside a training record, or among optimizer state. `--weights-only` writes "
    "them alone.",
    "several-weight-sets": "The file holds several sets of weights, such as raw and EMA. An error when one must be "
    "written: choose with `--weights NAME`.",
    "split-model": "Several files each hold a part of one model, and nothing records how many there should be. The fix "
    "joins those of an archive.",
    "no-weights": "The file holds no state dict; it may be optimizer state alone.",
}
_FILE_NAME = re.compile(r"\.(pth?|bin|ckpt|safetensors|pkl|npz|h5|msgpack|pdparams|tar)$", re.I)


def choice_of_sets(names: list[str], needed: bool) -> Finding:
    detail = f"They are: {short_list([name or 'the top level' for name in names], 8)}."
    if any(map(is_average, names)):
        detail += " A set named EMA is a running average of the raw weights, and is usually the one to evaluate."
    return Finding(
        "several-weight-sets",
        "error" if needed else "info",
        f"The file holds {len(names)} sets of weights",
        detail,
        tuple(names),
        choices=tuple(Fix(f"Keep {name or 'the top level'}", (Extract(name),), "review", "lossy") for name in names),
        hint="Choose one with --weights NAME.",
        stops_checks=True,
    )


def check(context: CheckContext) -> Iterator[Finding]:
    checkpoint = context.checkpoint
    sets = checkpoint.weight_sets
    if not sets:
        if checkpoint.is_readable and not checkpoint.findings:
            severity: Severity = "error" if _needs_weights(context) else "info"
            detail = "It may be optimizer state or other data, saved apart from the model."
            yield Finding("no-weights", severity, "The file holds no model weights", detail, stops_checks=True)
    elif len(sets) == 1:
        yield from _nesting(context, sets[0])
    elif _are_parts(sets) and not _one_fits(context, sets):
        yield _split_model(context, sets)
    else:
        yield from _among(context, sets)


def _needs_weights(context: CheckContext) -> bool:
    """Returns whether the task needs a state dict. A lone tensor, or a list of them, can be written without one."""
    tree = context.checkpoint.tree
    if context.target:
        return True
    if not context.options.weights_only or isinstance(tree, list | tuple):
        return False
    return isinstance(tree, dict) or not context.checkpoint.tensors


def _are_parts(sets: list[WeightSet]) -> bool:
    """Returns whether the sets are files of one archive that share no key, and so are parts of one model."""
    files = {str(weights.route[0]) for weights in sets if weights.route}
    if len(files) < len(sets) or not all(map(_FILE_NAME.search, files)):
        return False
    return len({key for weights in sets for key in weights.entries}) == sum(len(weights.entries) for weights in sets)


def _one_fits(context: CheckContext, sets: list[WeightSet]) -> bool:
    """Returns whether the target is just one of the parts."""
    if not context.target:
        return False
    size = sum(bool(slot.shape) for slot in context.target.slots.values())
    return any(_likeness(weights.shapes, context.target) >= size for weights in sets)


def _split_model(context: CheckContext, sets: list[WeightSet]) -> Finding:
    names = in_natural_order(weights.name for weights in sets)
    must_join = context.target or (context.options.weights_only and context.checkpoint.focus is None)
    return Finding(
        "split-model",
        "error" if must_join else "warning",
        f"The model is stored in {len(sets)} parts",
        f"{short_list(names, 8)} share no key, so none of them is the whole model. Joined, they are one state dict; "
        "nothing records whether a part is missing.",
        tuple(names),
        Fix("Join the parts", (JoinParts(names),), "review", evidence=tuple(names)),
        is_faithful=True,
        moves_tensors=True,
    )


def _among(context: CheckContext, sets: list[WeightSet]) -> Iterator[Finding]:
    names = [weights.name for weights in sets]
    if not context.target:
        yield choice_of_sets(names, context.options.weights_only and context.checkpoint.focus is None)
        return
    target = context.target
    # An encoder and a decoder may have been saved apart, under the names that they have in the model.
    home = sets[0].route[:-1]
    joined = [".".join(map(str, (*s.route[len(home) :], key))) for s in sets for key in s.entries]
    if sum(key in target.slots for key in joined) > max(len(weights.entries) for weights in sets):
        fix = Fix("Join them", (Extract(route_name(home)),), "safe" if context.options.weights_only else "review")
        yield Finding(
            "nested-weights",
            "error",
            "The model's parts were saved apart",
            f"They lie under {short_list(names)}.",
            fix=fix,
            is_faithful=True,
        )
        return
    scores = [_likeness(weights.shapes, target) for weights in sets]
    best = [name for name, score in zip(names, scores, strict=True) if score == max(scores)]
    if len(best) > 1:
        yield choice_of_sets(best, context.options.weights_only)
    if context.checkpoint.focus != best[0] and (len(best) == 1 or context.checkpoint.weights.name not in best):
        detail = f"Of {short_list(names, 8)}, it is the one that fits {target.name}."
        fix = Fix(f"Use {best[0]}", (Focus(best[0]),))
        yield Finding(
            "several-weight-sets",
            "info",
            f"The model's weights are under {best[0]}",
            detail,
            fix=fix,
            moves_tensors=True,
        )


def _likeness(shapes: Shapes, target: Architecture) -> int:
    """Scores how like the target the shapes are. It ignores prefixes and renames, which later checks deal with."""
    if any(slot.shape is None for slot in target.slots.values()):
        return sum((Counter(map(leaf, shapes)) & Counter(map(leaf, target.slots))).values()) * 2 - len(shapes)
    wanted = Counter(slot.shape for slot in target.slots.values() if slot.shape)
    return sum((Counter(filter(None, shapes.values())) & wanted).values())


def _nesting(context: CheckContext, weights: WeightSet) -> Iterator[Finding]:
    tops = Counter(key.partition(".")[0] for key in weights.entries)
    averaged = [top for top, count in tops.items() if is_average(top) and 3 * count > len(weights.entries)]
    has_raw_too = len(averaged) < len(tops) and len(tops) <= 4
    if averaged and has_raw_too and not context.target:
        yield choice_of_sets([top for top, count in tops.items() if 4 * count > len(weights.entries)], False)
    others = [str(key) for key in at(context.checkpoint.tree, weights.route) if key not in weights.entries]
    fix = Fix("Keep only the weights", (Extract(),), "review", "lossy")
    if context.options.weights_only:
        return
    if weights.route:
        detail = "Pass that entry to load_state_dict, not the whole file, or export the weights alone."
        yield Finding("nested-weights", "info", f'The weights are under "{weights.name}"', detail, choices=(fix,))
    elif others:
        # MindSpore passes over what it has no place for; torch's strict load does not.
        stops = context.target is not None and not context.target.framework.ignores_extra_keys
        title = f"Training state lies among the weights ({counted(len(others), 'item')})"
        detail = f"These entries are not weights: {short_list(others)}."
        hint = "--weights-only leaves them out."
        severity: Severity = "error" if stops else "info"
        yield Finding("nested-weights", severity, title, detail, tuple(others), choices=(fix,), hint=hint)


CHECK = Check("weight_sets", check, Stage.REPAIRS, CODES, after=("averaged_weights",))
