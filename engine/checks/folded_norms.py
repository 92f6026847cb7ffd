"""BatchNorm layers that the file has folded into their convolutions and the model has not, or the reverse."""

import re
from collections.abc import Iterator, Mapping

from ..base.findings import Finding, Fix, Topic
from ..base.wording import counted
from ..core.architecture import Architecture, Shape
from ..core.names import child, leaf, parent
from ..edits.norms import FoldNorm, UnfoldNorm
from ..groups.folded_norm import NORM_TENSORS
from .context import CheckContext

CODES = {
    "folded-batchnorm": "One side has its BatchNorm layers folded into the layers before them. The fix folds the "
    "file's, or gives each folded layer a BatchNorm that only adds its bias."
}
USUAL_EPS = 1e-5  # torch's default
OTHER_EPS = 1e-3  # TensorFlow's, which YOLO, EfficientNet and MobileNetV3 keep
_NORM_WORD = re.compile(r"batch_?norm|normalization|norm|bn")
_LAYER_WORDS = ("conv", "convolution", "fc", "linear")
Shapes = Mapping[str, Shape | None]


def check(context: CheckContext) -> Iterator[Finding]:
    if not context.target:
        return
    lacking = [parent(key) for key in context.fit.missing if leaf(key) == "running_mean"]
    surplus = [parent(key) for key in context.fit.unexpected if leaf(key) == "running_mean"]
    # With some on each side, they have only been renamed.
    if lacking and not surplus:
        yield from _unfolding(context, context.target, lacking)
    elif surplus and not lacking:
        yield from _folding(context, context.target, surplus)


def _unfolding(context: CheckContext, target: Architecture, norms: list[str]) -> Iterator[Finding]:
    shapes = context.checkpoint.weights.shapes
    wanted = {key: slot.shape for key, slot in target.slots.items()}
    edits = []
    for norm, layer in _layers_before(norms, wanted, target.ordered).items():
        keys, bias = [child(norm, name) for name in NORM_TENSORS], child(layer, "bias")
        is_absent = all(key in wanted and key not in shapes for key in keys)
        has_spare_bias = bias not in wanted and _is_float(context, bias) and shapes[bias] == wanted[keys[-1]]
        if is_absent and has_spare_bias and shapes.get(child(layer, "weight")) == wanted[child(layer, "weight")]:
            edits.append(UnfoldNorm(layer, norm))
    if edits:
        detail = (
            "Each can get a BatchNorm that only adds its bias, so that the model computes the same in eval mode. "
            "The statistics are not those of any data: to train it, keep the BatchNorm layers frozen."
        )
        evidence = tuple(f"{edit.layer}.bias → {edit.norm}.bias" for edit in edits)
        title = f"The file has BatchNorm folded into {counted(len(edits), 'layer')}"
        yield _finding(
            title, detail, [edit.norm for edit in edits], Fix("Unfold", (*edits,), "review", evidence=evidence)
        )


def _folding(context: CheckContext, target: Architecture, norms: list[str]) -> Iterator[Finding]:
    shapes = context.checkpoint.weights.shapes
    axes = {}
    pairs = _layers_before(norms, shapes, context.checkpoint.ordered)
    for norm, layer in pairs.items():
        weight, mean = child(layer, "weight"), child(norm, "running_mean")
        slot, shape = target.slots.get(weight), shapes[weight] or ()
        if not slot or slot.shape != shape or child(layer, "bias") not in target.slots:
            continue
        axis = 1 if "Transpose" in slot.layer or (not slot.layer and shape[:1] != shapes[mean]) else 0
        own = [key for name in NORM_TENSORS if (key := child(norm, name)) in shapes]
        if child(norm, "running_var") in own and target.slots.keys().isdisjoint(own):
            vectors = [*own, *shapes.keys() & {child(layer, "bias")}]
            if all(_is_float(context, key) and shapes[key] == shape[axis : axis + 1] for key in vectors):
                if _is_float(context, weight):
                    axes[norm] = axis
    if not axes:
        return

    def fix(eps: float) -> Fix:
        edits = tuple(FoldNorm(pairs[norm], norm, eps, axis) for norm, axis in axes.items())
        return Fix(f"Fold with eps {eps:g}", edits, "review", evidence=tuple(f"{n} → {pairs[n]}" for n in axes))

    detail = (
        f"Folding assumes that each follows its layer directly, and that its eps was {USUAL_EPS:g}, which no file "
        f"records. Models from TensorFlow, and YOLO, use {OTHER_EPS:g}."
    )
    title = f"The model has no place for {counted(len(axes), 'BatchNorm layer')}, and a bias to fold each into"
    yield _finding(title, detail, list(axes), fix(USUAL_EPS), (fix(OTHER_EPS),))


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
    """For each norm, the layer whose output it takes: the one named like it, or else the one defined before it."""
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
