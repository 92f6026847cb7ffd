"""Finds quantized weights, and offers to dequantize them where floats are wanted."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace

from ...base.edit import Edit
from ...base.findings import Finding, Fix, Topic
from ...base.wording import counted, shape_text, short_list
from ...core.architecture import Architecture
from ...core.names import pattern
from ...edits.groups import Dequantize
from ...edits.layout import Transpose
from ...edits.rounding import FLOATS
from ...edits.whole import Focus
from ...groups import gptq
from ...groups.discovery import (
    groups_of,
    groups_of_target,
    loads_quantized,
    may_be_conv1d,
    own_facts,
    quantization_settings,
)
from ...groups.group import WeightGroup
from ..check import Check, Stage
from ..context import CheckContext

CODES = {
    "quantized": "Weights are stored as integers or small floats with scales. An error where the model wants floats: "
    "the fix, which `--dtype` implies, dequantizes them. An unknown scheme, integers with no scale, and an edit that "
    "would part a scale from its integers are refused."
}
# With these in its config, transformers builds layers that cannot take floats.
STRICT_METHODS = ("bitsandbytes", "gptq", "awq")


def check(context: CheckContext) -> Iterator[Finding]:
    is_accepted = not {"all", "unconfirmed-layout"}.isdisjoint(context.options.accept)
    for finding in _findings(context):
        guess = _guessed_version(context) if finding.fix else None
        if not guess:
            yield finding
        elif is_accepted:
            yield from (finding, guess)
        else:
            yield replace(guess, severity="error", fix=finding.fix)


def _guessed_version(context: CheckContext) -> Finding | None:
    """Returns a warning if dequantizing would have to guess how GPTQ stored its zero points."""
    if quantization_settings(context.checkpoint.config):
        return None
    groups = [group for group in groups_of(context.checkpoint) if group.scheme == gptq.SCHEME and not group.problem]
    unsure = tuple(group.key for group in groups if not gptq.shows_its_version(group))
    title = "No config says how these GPTQ weights store their zero points"
    detail = (
        "Dequantizing takes them for version 1, which is the usual one. If they are of version 2, every weight is off "
        "by one step. Put the model's config.json beside the file, since that states the version."
    )
    return Finding("unconfirmed-layout", "warning", title, detail, unsure, is_caveat=True) if unsure else None


def _findings(context: CheckContext) -> Iterator[Finding]:
    target, options = context.target, context.options
    groups = [group for group in groups_of(context.checkpoint) if group.is_quantized]
    # Where the question is a strict load, a config gives the float model, whatever it says of quantization.
    by_config = bool(target and target.pretrained and target.pretrained.outcome and loads_quantized(target))
    is_requested = bool(options.dtype) or options.dequantize
    if "quantized" in options.accept and (not target or by_config):
        is_requested = True
    if incomplete := [group for group in groups if group.is_incomplete]:
        yield _incomplete(incomplete)
    elif target and not by_config:
        yield from _against_slots(context, target, groups, is_requested)
    elif is_requested and (groups or not target):
        yield from _all_sets(context)
    elif target:
        yield from _against_config(context, target, groups)
    elif groups:
        yield _notice(groups)


def _against_slots(
    context: CheckContext, target: Architecture, groups: list[WeightGroup], is_requested: bool
) -> Iterator[Finding]:
    expected = [group for group in groups_of_target(target) if group.is_quantized]
    if unmet := _unmet(context, expected, groups, is_requested):
        yield _wants_quantized(schemes_of(unmet), [group.key for group in unmet])
    elif is_requested:
        yield from _all_sets(context)
    elif foreign := _foreign(context, target, groups, expected):
        keys = None if len(foreign) == len(groups) else [group.key for group in foreign]
        finding = _dequantizing(foreign, (Dequantize(None, keys), *_turns(context, foreign)))
        yield replace(finding, detail=f"The model wants floats. {finding.detail}", severity="error")


def _against_config(context: CheckContext, target: Architecture, groups: list[WeightGroup]) -> Iterator[Finding]:
    """Compares the file with a target whose loader builds the quantized layers that its config names."""
    assert target.pretrained
    checkpoint = context.checkpoint
    wanted = quantization_settings({**target.pretrained.config, **checkpoint.config_changes}).get("quant_method")
    stated = quantization_settings(checkpoint.config).get("quant_method")
    if groups and wanted and stated and wanted != stated:
        yield _wants_quantized(str(wanted), [group.key for group in groups])
    elif misfits := [group for group in groups if _has_other_shape(target, group)]:
        first = misfits[0]
        stored, expected = shape_text(first.weights[first.key].shape), shape_text(target.slots[first.key].shape)
        title = f"{counted(len(misfits), 'quantized weight')} of another shape than the config gives"
        detail = f"{first.key} is {stored}, and {expected} by the config. Use the config that it was saved with."
        keys = tuple(group.key for group in misfits)
        yield Finding("shape-mismatch", "error", title, detail, keys, stops_checks=True, doubts_target=True)
    elif not groups and wanted in STRICT_METHODS and not stated:
        yield _wants_quantized(str(wanted), [])
    elif not groups and wanted in STRICT_METHODS:
        detail = (
            f"Its quantization_config names {wanted}, so from_pretrained builds layers that fail on these floats. "
            "This happens when a model is dequantized or merged, and saved with its old config."
        )
        fix = Fix("Remove quantization_config", (Dequantize(),), "review")
        title = "The config says that the weights are quantized, and they are not"
        yield Finding("quantized", "error", title, detail, fix=fix, is_faithful=True)


def _has_other_shape(target: Architecture, group: WeightGroup) -> bool:
    """Returns whether a weight misfits. The target has the pieces of one that fits, and else its plain slot."""
    slot, weight = target.slots.get(group.key), group.weights.get(group.key)
    return bool(slot and weight and slot.shape != weight.shape and not group.pieces.keys() <= target.slots.keys())


def evidence_of(groups: Sequence[WeightGroup]) -> tuple[str, ...]:
    """Returns one line for each pattern of names, which says what becomes what."""
    lines = Counter(
        f"{', '.join(map(pattern, group.pieces))} → {', '.join(map(pattern, group.weights)) or 'nothing'}"
        for group in groups
    )
    return tuple(f"{line} ×{count}" if count > 1 else line for line, count in lines.items())


def schemes_of(groups: Sequence[WeightGroup]) -> str:
    return short_list(dict.fromkeys(group.scheme for group in groups))


def is_surplus(context: CheckContext, target: Architecture, group: WeightGroup) -> bool:
    """Returns whether the model lacks nothing and has no place for the group, so that it can only be dropped."""
    return not context.fit.missing and target.slots.keys().isdisjoint((group.key, *group.pieces))


def _foreign(
    context: CheckContext, target: Architecture, groups: list[WeightGroup], expected: list[WeightGroup]
) -> list[WeightGroup]:
    """Returns the groups that the model does not take as they are."""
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
    return all(key in target.slots for key, piece in group.pieces.items() if piece is not None)


def _unmet(
    context: CheckContext, expected: list[WeightGroup], groups: list[WeightGroup], dequantizes: bool
) -> list[WeightGroup]:
    """Returns the model's quantized layers for which the file has, or would have, floats or another scheme."""
    stored = {group.key: group for group in groups}
    unmet = []
    for wanted in expected:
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


def _wants_quantized(scheme: str, keys: list[str]) -> Finding:
    title = f"The model is quantized ({scheme}), and the file would not be quantized like it"
    detail = "Choose the float model as the target, and quantize the result with the model's own library."
    return Finding("quantized", "error", title, detail, tuple(keys), stops_checks=True, doubts_target=True)


def _incomplete(groups: list[WeightGroup]) -> Finding:
    first = groups[0]
    title = f"Pieces of {counted(len(groups), 'quantized weight')} are missing"
    detail = (
        f"{first.key} is stored as {first.scheme}, and {first.problem}. Nothing can restore them: "
        "download the file again, or quantize the float model anew."
    )
    return Finding("quantized", "error", title, detail, tuple(group.key for group in groups), stops_checks=True)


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
        elif found and weights not in checkpoint.same_layout_sets:
            edits += [Focus(weights.name), Dequantize(dtype), Focus(checkpoint.focus)]
    if groups and not any(group.problem for group in groups) and _has_unknown_layout(context, groups):
        yield _unknown_layout(groups)
    elif groups:
        yield replace(_dequantizing(groups, tuple(edits)), is_requested=True)


def _notice(groups: list[WeightGroup]) -> Finding:
    """Describes the quantized weights of a file that has no target, and so is sound as it is."""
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
    """Transposes the target's Conv1D layers, unless the file's own config has told of them. A square one would load."""
    slots = context.target.slots if context.target else {}
    keys = [group.key for group in groups if group.replaces_conv1d and group.key in slots]
    keys = [key for key in keys if slots[key].layer == "Conv1D"]
    return [Transpose(key) for key in keys] if keys and not own_facts(context.checkpoint) else []


def _has_unknown_layout(context: CheckContext, groups: list[WeightGroup]) -> bool:
    """Returns whether the model may be built of Conv1D layers, and nothing can tell whether it is."""
    checkpoint = context.checkpoint
    if context.target or not checkpoint.config:
        return False
    return all(may_be_conv1d(group, checkpoint) for group in groups) and not own_facts(checkpoint)


def _unknown_layout(groups: list[WeightGroup]) -> Finding:
    title = "Nothing here can tell which way round the model keeps its quantized weights"
    detail = (
        "GPT-2 and its relatives keep them transposed, which the quantized file does not show, and no installed "
        "library knows this model. Choose the float model as the target, or an interpreter that has its library."
    )
    keys = tuple(group.key for group in groups)
    return Finding("quantized", "error", title, detail, keys, hint="Use --arch or --python.", stops_checks=True)


CHECK = Check("quantized", check, Stage.REPAIRS, CODES, after=("wrapper_prefix",))
