"""Finds BatchNorm layers that one side has folded into its convolutions, and that the other side still has."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import replace

from ...base.findings import Finding, Fix, Topic
from ...base.wording import counted
from ...core.architecture import Architecture
from ...core.names import child, leaf, parent
from ...core.shape import Shape
from ...edits.guesses import EPS_CODE, Guess
from ...edits.keys import Rename
from ...edits.norms import FoldNorm, UnfoldNorm
from ...groups.folded_norm import NORM_TENSORS
from ..check import Check, Stage, has_target
from ..context import CheckContext

CODES = {
    "folded-batchnorm": "One side has its BatchNorm layers folded into the layers before them. The fix folds the "
    "file's, or gives each folded layer a BatchNorm that only adds its bias.",
    "assumed-eps": "A BatchNorm is folded with an eps that nothing states. It is an error until the source model "
    "gives the eps or the guess is accepted.",
}
USUAL_EPS = 1e-5  # This is torch's default.
OTHER_EPS = 1e-3  # This is TensorFlow's default, which YOLO, EfficientNet and MobileNetV3 keep.
_NORM_WORD = re.compile(r"batch_?norm|normalization|norm|bn")
_LAYER_WORDS = ("conv", "convolution", "fc", "linear")
Shapes = Mapping[str, Shape | None]


def check(context: CheckContext) -> Iterator[Finding]:
    if not context.target:
        return
    lacking = [parent(key) for key in context.fit.missing if leaf(key) == "running_mean"]
    surplus = [parent(key) for key in context.fit.unexpected if leaf(key) == "running_mean"]
    # If each side has some means left, the norms were only renamed, perhaps to another framework's moving_mean.
    if lacking and not _has_means(context.fit.unexpected):
        yield from _unfolding(context, context.target, lacking)
    elif surplus and not _has_means(context.fit.missing):
        yield from _folding(context, context.target, surplus)


def _has_means(keys: list[str]) -> bool:
    return any("mean" in leaf(key) for key in keys)


def _unfolding(context: CheckContext, target: Architecture, norms: list[str]) -> Iterator[Finding]:
    shapes = context.checkpoint.weights.shapes
    wanted = {key: slot.shape for key, slot in target.slots.items()}
    pairs = {}
    for norm, layer in _layers_before(norms, wanted, target.ordered).items():
        keys = [child(norm, name) for name in NORM_TENSORS]
        is_absent = all(key in wanted and key not in shapes for key in keys)
        stored = _fused_name(layer, wanted, shapes)
        if stored is not None and is_absent and child(layer, "bias") not in wanted:
            bias = child(stored, "bias")
            if _is_float(context, bias) and shapes[bias] == wanted[keys[-1]]:
                pairs[norm] = stored, layer
    if not pairs:
        return
    edits = (
        *(UnfoldNorm(stored, norm) for norm, (stored, _) in pairs.items()),
        *_renames(dict(pairs.values()), ["weight"]),
    )
    evidence = tuple(f"{stored}.bias → {norm}.bias" for norm, (stored, _) in pairs.items())
    title = f"The file has BatchNorm folded into {counted(len(pairs), 'layer')}"
    detail = (
        "Each of them can get a BatchNorm that only adds its bias, so that the model computes the same in eval mode. "
        "Those statistics describe no data, so keep the BatchNorm layers frozen if you train the model."
    )
    yield _finding(title, detail, list(pairs), Fix("Unfold", edits, "review", evidence=evidence))


def _folding(context: CheckContext, target: Architecture, norms: list[str]) -> Iterator[Finding]:
    shapes = context.checkpoint.weights.shapes
    wanted = {key: slot.shape for key, slot in target.slots.items()}
    renamed_places = _biased_layers(wanted)
    folds = []
    names = {}
    for norm, layer in _layers_before(norms, shapes, context.checkpoint.ordered).items():
        shape = shapes[child(layer, "weight")] or ()
        fused = _fused_name(layer, shapes, wanted)
        place = fused if fused is not None else renamed_places.get(shape)
        if place is None or child(place, "bias") not in wanted:
            continue
        kind = target.slots[child(place, "weight")].layer
        is_transposed = "Transpose" in kind if kind else shape[:1] != shapes[child(norm, "running_mean")]
        fold = FoldNorm(layer, norm, USUAL_EPS, int(is_transposed))
        if _can_fold(context, target, fold, shape[fold.axis]):
            folds.append(fold)
            names[layer] = layer if fused is None else fused  # A later check finds any other new name.
    if not folds:
        return

    def fix(title: str, epsilons: list[float], *guesses: Guess) -> Fix:
        with_eps = [replace(fold, eps=eps) for fold, eps in zip(folds, epsilons, strict=True)]
        evidence = tuple(f"{fold.norm} → {names[fold.layer]} (eps {fold.eps:g})" for fold in with_eps)
        return Fix(title, (*with_eps, *_renames(names, ["weight", "bias"]), *guesses), "review", evidence=evidence)

    title = f"The model has no place for {counted(len(folds), 'BatchNorm layer')}, but has a bias to fold each into"
    norms = [fold.norm for fold in folds]
    stated = [_stated_eps(norm, context.options.source_eps) for norm in norms]
    known = [eps for eps in stated if eps is not None]
    if len(known) == len(folds):
        detail = "Folding assumes that each BatchNorm follows its layer directly. The source model states each eps."
        yield _finding(title, detail, norms, fix("Fold with the source model's eps", known))
        return
    detail = (
        f"Folding assumes that each BatchNorm follows its layer directly, and that its eps was {USUAL_EPS:g}. Models "
        f"from TensorFlow, and YOLO, use {OTHER_EPS:g}. No file records the eps, but the source model states it."
    )

    def assuming(eps: float) -> Fix:
        """Returns the fix for one eps. That eps stays a guess until a run confirms it or the user accepts it."""
        keys = tuple(child(layer, "weight") for layer in names.values())
        guess = Guess(EPS_CODE, keys, f"The BatchNorm layers are taken to have had an eps of {eps:g}")
        return fix(f"Fold with eps {eps:g}", [eps] * len(folds), guess)

    usual, other = assuming(USUAL_EPS), assuming(OTHER_EPS)
    yield replace(_finding(title, detail, norms, usual, (other,)), hint="Name that model with --source-arch.")


def _biased_layers(wanted: Shapes) -> dict[Shape | None, str]:
    """Returns a layer with a bias for each shape of weight, if the model has no norm that could be a renamed one."""
    weights = {parent(key): shape for key, shape in wanted.items() if leaf(key) in ("weight", "gamma")}
    if any(len(shape or ()) < 2 for shape in weights.values()):
        return {}
    return {
        shape: layer
        for layer, shape in weights.items()
        if {child(layer, "weight"), child(layer, "bias")} <= wanted.keys()
    }


def _stated_eps(norm: str, source_eps: Mapping[str, float]) -> float | None:
    """Returns the eps of the source model's BatchNorm of this name, whichever prefix either name has."""
    if norm in source_eps:
        return source_eps[norm]
    named = {eps for name, eps in source_eps.items() if name.endswith(f".{norm}") or norm.endswith(f".{name}")}
    values = named or set(source_eps.values())
    return values.pop() if len(values) == 1 else None


def _can_fold(context: CheckContext, target: Architecture, fold: FoldNorm, channels: int) -> bool:
    shapes = context.checkpoint.weights.shapes
    own = shapes.keys() & {child(fold.norm, name) for name in NORM_TENSORS}
    weight = target.slots.get(child(fold.norm, "weight"))
    is_another_layer = weight is not None and len(weight.shape or ()) > 1  # The indices of a Sequential have moved.
    if child(fold.norm, "running_var") not in own or not (is_another_layer or own.isdisjoint(target.slots)):
        return False
    vectors = own | (shapes.keys() & {child(fold.layer, "bias")})
    are_vectors = all(_is_float(context, key) and shapes[key] == (channels,) for key in vectors)
    return are_vectors and _is_float(context, child(fold.layer, "weight"))


def _fused_name(layer: str, with_norms: Shapes, without: Shapes) -> str | None:
    """Returns the layer's name on the folded side, where torch's fuse_modules may have put it in a Sequential."""
    for name in (layer, child(layer, "0")):
        if without.get(child(name, "weight")) == with_norms[child(layer, "weight")]:
            return name
    return None


def _renames(layers: Mapping[str, str], leaves: list[str]) -> list[Rename]:
    names = {child(old, name): child(new, name) for old, new in layers.items() if old != new for name in leaves}
    return [Rename(names)] if names else []


def _finding(title: str, detail: str, norms: list[str], fix: Fix, choices: tuple[Fix, ...] = ()) -> Finding:
    keys = tuple(child(norm, "running_mean") for norm in norms)
    return Finding(
        "folded-batchnorm",
        "error",
        title,
        detail,
        keys,
        fix,
        choices,
        topic=Topic.KEYS,
        is_caveat=True,
        assumes_target=True,
    )


def _is_float(context: CheckContext, key: str) -> bool:
    tensor = context.checkpoint.weights.tensors.get(key)
    return tensor is not None and tensor.dtype.kind == "float" and not tensor.is_absent and tensor.count > 0


def _layers_before(norms: list[str], shapes: Shapes, ordered: bool) -> dict[str, str]:
    """Returns the layer whose output each norm takes: the one named like it, or else the one defined before it."""
    layers = list(dict.fromkeys(map(parent, shapes)))
    positions = {layer: position for position, layer in enumerate(layers)}
    pairs: dict[str, str] = {}
    taken = set()
    for norm in norms:
        candidates = [layer for layer in _namesakes(norm) if layer in positions]
        if ordered and not candidates and not leaf(norm).isdigit():
            candidates = layers[: positions[norm]][-1:]
        for layer in candidates:
            shape = shapes.get(child(layer, "weight")) or ()
            has_channels = len(shape) > 1 and shapes[child(norm, "running_mean")] in (shape[:1], shape[1:2])
            if has_channels and layer not in taken and not (ordered and positions[layer] > positions[norm]):
                pairs[norm] = layer
                taken.add(layer)
                break
    return pairs


def _namesakes(norm: str) -> list[str]:
    name = leaf(norm)
    if name.isdecimal():
        return [child(parent(norm), str(int(name) - 1))]
    names = [_NORM_WORD.sub(word, name, count=1) for word in _LAYER_WORDS]
    return [child(parent(norm), other) for other in names if other != name]


CHECK = Check("folded_norms", check, Stage.REPAIRS, CODES, applies=has_target, after=("onnx_names", "reparametrized"))
