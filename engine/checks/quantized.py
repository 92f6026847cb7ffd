"""Quantized weights, where floats are wanted."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace

from ..base.edit import Edit
from ..base.findings import Finding, Fix, Topic
from ..base.wording import counted, short_list
from ..core.architecture import Architecture
from ..core.names import pattern
from ..edits.groups import Dequantize
from ..edits.layout import Transpose
from ..edits.rounding import FLOATS
from ..edits.whole import Focus
from ..groups.discovery import CONV1D_MODELS, groups_in_slots, groups_of, is_turned_conv1d, loads_quantized
from ..groups.group import WeightGroup
from .context import CheckContext

CODES = {
    "quantized": "Weights are stored as integers or small floats with scales. An error where the model wants floats: "
    "the fix, which `--dtype` implies, dequantizes them. An unknown scheme, integers with no scale, and an edit that "
    "would part a scale from its integers are refused."
}


def check(context: CheckContext) -> Iterator[Finding]:
    checkpoint, target, options = context.checkpoint, context.target, context.options
    groups = [group for group in groups_of(checkpoint) if group.is_quantized]
    expected = [group for group in groups_in_slots(target.slots) if group.is_quantized] if target else []
    is_requested = bool(options.dtype) or options.dequantize or ("quantized" in options.accept and not target)
    if target and (unmet := _unmet(context, expected, groups, is_requested)):
        yield _wants_quantized(unmet)
    elif is_requested:
        yield from _all_sets(context)
    elif groups and not target:
        yield _notice(groups)
    elif target and (foreign := _foreign(context, target, groups, expected)):
        keys = None if len(foreign) == len(groups) else [group.key for group in foreign]
        finding = _dequantizing(foreign, (Dequantize(None, keys), *_turns(context, foreign)))
        yield replace(finding, detail=f"The model wants floats. {finding.detail}", severity="error")


def evidence_of(groups: Sequence[WeightGroup]) -> tuple[str, ...]:
    """One line for each pattern of names: what becomes what."""
    lines = Counter(
        f"{', '.join(map(pattern, group.pieces))} → {', '.join(map(pattern, group.weights)) or 'nothing'}"
        for group in groups
    )
    return tuple(f"{line} ×{count}" if count > 1 else line for line, count in lines.items())


def schemes_of(groups: Sequence[WeightGroup]) -> str:
    return short_list(dict.fromkeys(group.scheme for group in groups))


def is_surplus(context: CheckContext, target: Architecture, group: WeightGroup) -> bool:
    """The model lacks nothing and has no place for it, so it can only be dropped as a whole."""
    return not context.fit.missing and target.slots.keys().isdisjoint((group.key, *group.pieces))


def _foreign(
    context: CheckContext, target: Architecture, groups: list[WeightGroup], expected: list[WeightGroup]
) -> list[WeightGroup]:
    """The groups that the model does not take as they are."""
    if loads_quantized(target):
        return []
    keys, schemes = {group.key for group in expected}, {group.scheme for group in expected}
    foreign = []
    for group in groups:
        if group.key in keys or _has_slots(target, group) or is_surplus(context, target, group):
            continue
        if group.key in target.slots or group.scheme not in schemes:  # otherwise only the layer's name differs
            foreign.append(group)
    return foreign


def _has_slots(target: Architecture, group: WeightGroup) -> bool:
    if group.pieces.keys() == {group.key} and group.key in target.slots:
        return target.slots[group.key].dtype not in FLOATS
    return group.pieces.keys() <= target.slots.keys()


def _unmet(
    context: CheckContext, expected: list[WeightGroup], groups: list[WeightGroup], dequantizes: bool
) -> list[WeightGroup]:
    """The model's quantized layers for which the file has, or would have, floats or another scheme."""
    stored = {group.key: group for group in groups}
    unmet = []
    for wanted in expected:
        if wanted.scheme.startswith("GGUF"):  # such a target lends its names alone
            continue
        if held := stored.get(wanted.key):
            is_alike = held.scheme == wanted.scheme or held.pieces.keys() == wanted.pieces.keys()
            if dequantizes or not is_alike:
                unmet.append(wanted)
        elif wanted.key in context.checkpoint.weights.tensors and not _has_pieces(context, wanted):
            unmet.append(wanted)
    return unmet


def _has_pieces(context: CheckContext, wanted: WeightGroup) -> bool:
    tensors = context.checkpoint.weights.tensors
    return all(key in tensors and tensors[key].dtype.kind == piece.dtype.kind for key, piece in wanted.pieces.items())


def _wants_quantized(unmet: list[WeightGroup]) -> Finding:
    detail = (
        f"It keeps {counted(len(unmet), 'weight')} as {schemes_of(unmet)}, such as {unmet[0].key}, and the file "
        "would not. Choose the float model as the target, and quantize the result with the model's own library."
    )
    keys = tuple(group.key for group in unmet)
    title = "The model is quantized, and the file is not quantized like it"
    return Finding("quantized", "error", title, detail, keys, stops_checks=True, doubts_target=True)


def _all_sets(context: CheckContext) -> Iterator[Finding]:
    checkpoint = context.checkpoint
    dtype = "float32" if context.options.dtype else None  # the cast follows, and measures its error
    groups: list[WeightGroup] = []
    edits: list[Edit] = []
    for weights in checkpoint.weight_sets:
        found = [group for group in groups_of(checkpoint, weights) if group.is_quantized]
        groups += found
        if found and weights is checkpoint.weights:
            edits += [Dequantize(dtype), *_turns(context, found)]
        elif found and weights not in checkpoint.twins:
            edits += [Focus(weights.name), Dequantize(dtype), Focus(checkpoint.focus)]
    if groups:
        yield replace(_dequantizing(groups, tuple(edits)), is_requested=True)


def _notice(groups: list[WeightGroup]) -> Finding:
    """With no target, the file is sound as it is."""
    finding = _dequantizing(groups, (Dequantize(),))
    if finding.fix:
        return replace(finding, fix=None, choices=(finding.fix,), hint="To dequantize them, give --dtype.")
    return replace(finding, severity="info")


def _dequantizing(groups: list[WeightGroup], edits: tuple[Edit, ...]) -> Finding:
    if unknown := [group for group in groups if group.problem]:
        first = unknown[0]
        title = f"{counted(len(unknown), 'quantized weight')} cannot be dequantized"
        detail = (
            f"{first.key} is stored as {first.scheme}, and {first.problem}. Taken for floats, the stored numbers "
            "would give a wrong model. Dequantize it with the library that made it."
        )
        return Finding("quantized", "error", title, detail, tuple(group.key for group in unknown), stops_checks=True)
    keys = tuple(group.key for group in groups if group.weights)
    detail = "Dequantizing gives the floats that they stand for, not the precision that they had before."
    return Finding(
        "quantized",
        "info",
        f"Holds {counted(len(keys), 'quantized weight')} ({schemes_of(groups)})",
        detail,
        keys,
        Fix("Dequantize", edits, "review", "lossless", evidence_of(groups)),
        topic=Topic.VALUES,
        is_faithful=True,
    )


def _turns(context: CheckContext, groups: list[WeightGroup]) -> list[Edit]:
    """Where no config told that a layer was a Conv1D, the model does. A square one would load unturned."""
    if not context.target or (context.checkpoint.config or {}).get("model_type") in CONV1D_MODELS:
        return []
    conv1d = {key for key, slot in context.target.slots.items() if slot.layer == "Conv1D"}
    return [Transpose(group.key) for group in groups if group.key in conv1d and is_turned_conv1d(group)]
