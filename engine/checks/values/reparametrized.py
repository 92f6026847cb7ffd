"""Finds weight norm, spectral norm or a pruning mask that only the file has, or only the model."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

from ...base.edit import Edit
from ...base.findings import Finding, Fix, Topic
from ...base.wording import counted
from ...core.architecture import Architecture
from ...core.names import leaf
from ...core.tensor import Tensor
from ...edits.groups import Fold, Reparametrize
from ...edits.keys import Rename
from ...groups import spectral_norm, weight_norm
from ...groups.discovery import REVERSIBLE, groups_of, groups_of_target
from ...groups.group import Undecodable, WeightGroup
from ..check import Check, Stage
from ..context import CheckContext
from .quantized import evidence_of, is_surplus, schemes_of

CODES = {
    "reparametrized": "A weight is stored as the pieces of weight norm, spectral norm or pruning, and the model wants "
    "it plain, or the reverse. The fix computes the one from the other. Between torch's two spellings it is safe."
}


def check(context: CheckContext) -> Iterator[Finding]:
    groups = [group for group in groups_of(context.checkpoint) if not group.is_quantized]
    if context.target:
        yield from _against(context, context.target, groups)
    elif groups:
        finding = _folding(groups, Fold())
        if "reparametrized" in context.options.accept:
            yield finding
        else:  # with no target, the file is sound as it is
            yield replace(finding, severity="info", fix=None, choices=(finding.fix,) if finding.fix else ())


def _against(context: CheckContext, target: Architecture, groups: list[WeightGroup]) -> Iterator[Finding]:
    expected = {group.key: group for group in groups_of_target(target) if not group.is_quantized}
    schemes = {group.scheme for group in expected.values()}
    names: dict[str, str] = {}
    to_fold = []
    for group in groups:
        wanted = expected.get(group.key)
        if wanted and _has_other_axis(group, wanted):
            to_fold.append(group)
        elif group.pieces.keys() <= target.slots.keys() or is_surplus(context, target, group):
            continue
        elif wanted and wanted.scheme == group.scheme and group.scheme in REVERSIBLE:
            if not leaf(next(iter(group.pieces))).endswith("_g"):  # torch itself converts those as it loads
                names |= dict(zip(group.pieces, wanted.pieces, strict=True))
        elif wanted or group.key in target.slots or group.scheme not in schemes:  # or only the layer's name differs
            to_fold.append(group)
    if names:
        yield _respelling(names)
    if to_fold:
        yield _refolding(to_fold, len(to_fold) == len(groups), expected)
    stored = context.checkpoint.weights.tensors
    plain = [group for key, group in expected.items() if key in stored and stored.keys().isdisjoint(group.pieces)]
    if plain:
        yield _spelling_out(stored, plain)


def _refolding(groups: list[WeightGroup], are_all: bool, expected: Mapping[str, WeightGroup]) -> Finding:
    """Offers to fold the groups. Where the model has pieces of another kind, the same fix makes those too."""
    finding = _folding(groups, Fold(None if are_all else [group.key for group in groups]))
    finding = replace(finding, detail=f"The model does not store them so. {finding.detail}")
    wanted = [expected[group.key] for group in groups if group.key in expected]
    if not finding.fix or not wanted:
        return finding
    second = _spelling_out({group.key: group.weights[group.key] for group in groups}, wanted)
    if not second.fix:
        return second
    edits, evidence = finding.fix.edits + second.fix.edits, finding.fix.evidence + second.fix.evidence
    return replace(second, fix=replace(second.fix, edits=edits, evidence=evidence))


def _has_other_axis(group: WeightGroup, wanted: WeightGroup) -> bool:
    """Returns whether both are weight norms of one weight, along different axes."""
    if group.scheme != weight_norm.SCHEME or wanted.scheme != weight_norm.SCHEME:
        return False
    (g, v), (wanted_g, wanted_v) = group.pieces.values(), wanted.pieces.values()
    return bool(v.shape == wanted_v.shape and g.shape != wanted_g.shape)


def _respelling(names: dict[str, str]) -> Finding:
    old, new = next(iter(names.items()))
    return Finding(
        "reparametrized",
        "error",
        "The model spells a reparametrization in torch's other way",
        f"The tensors mean the same: {old} → {new}.",
        tuple(names.values()),
        Fix("Rename", (Rename(names),)),
        symptom=f'Missing key(s) in state_dict: "{new}"',
        topic=Topic.KEYS,
        is_faithful=True,
        moves_tensors=True,
    )


def _folding(groups: list[WeightGroup], edit: Fold) -> Finding:
    keys = tuple(group.key for group in groups)
    title = f"Holds {counted(len(groups), 'weight')} in pieces ({schemes_of(groups)})"
    if unknown := next((group for group in groups if group.problem), None):
        detail = f"{unknown.key} cannot be computed: {unknown.problem}."
        return Finding("reparametrized", "error", title, detail, keys, stops_checks=True)
    detail = "Folding gives each the weight that its layer computes in eval mode."
    is_assumed = any(leaf(key) == "original1" for group in groups for key in group.pieces)
    if is_assumed:
        detail += (
            " A file does not record its formula: original0 and original1 are taken for torch's weight norm, whose "
            "shapes they have. Do not fold them if the model's code registers a parametrization of its own."
        )
    return Finding(
        "reparametrized",
        "error",
        title,
        detail,
        keys,
        Fix("Fold", (edit,), "review", "lossless", evidence_of(groups)),
        symptom=f'Unexpected key(s) in state_dict: "{next(iter(groups[0].pieces))}"',
        topic=Topic.KEYS,
        is_faithful=True,
        is_caveat=is_assumed,
    )


def _spelling_out(weights: Mapping[str, Tensor], wanted: list[WeightGroup]) -> Finding:
    keys = tuple(group.key for group in wanted)
    title = f"The model keeps {counted(len(wanted), 'weight')} in pieces ({schemes_of(wanted)})"
    edits: list[Edit] = []
    for group in wanted:
        if not _can_spell(weights[group.key], group):
            detail = (
                f"Those of {group.key} cannot be made. Load the file into the plain model, then reparametrize that."
            )
            return Finding("reparametrized", "error", title, detail, keys, stops_checks=True)
        edits.append(Reparametrize(group.key, {name: list(piece.shape) for name, piece in group.pieces.items()}))
    detail = "The file lacks those pieces. They can be made so that each layer computes the same weight."
    if any(group.scheme == spectral_norm.SCHEME for group in wanted):
        detail += (
            " That holds in eval mode: in training, spectral norm scales a weight to a largest singular value of 1."
        )
    evidence = tuple(f"{group.key} → {', '.join(group.pieces)}" for group in wanted)
    return Finding(
        "reparametrized",
        "error",
        title,
        detail,
        keys,
        Fix("Reparametrize", tuple(edits), "review", "lossless", evidence),
        symptom=f'Missing key(s) in state_dict: "{next(iter(wanted[0].pieces))}"',
        topic=Topic.KEYS,
        is_faithful=True,
    )


def _can_spell(weight: Tensor, group: WeightGroup) -> bool:
    if group.scheme not in REVERSIBLE or weight.dtype.kind != "float" or weight.is_absent:
        return False
    try:
        made = REVERSIBLE[group.scheme](weight, group)
    except Undecodable:
        return False
    return all(made[name].shape == piece.shape for name, piece in group.pieces.items())


CHECK = Check("reparametrized", check, Stage.REPAIRS, CODES, after=("quantized",))
