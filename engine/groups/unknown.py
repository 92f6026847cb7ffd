"""Finds weights that are plainly quantized by no known scheme. They are kept together, and never decoded."""

from collections.abc import Iterator
from functools import partial

from ..core.names import child, is_regenerated, leaf, parent
from ..core.tensor import Tensor
from .group import Incomplete, StateIndex, WeightGroup, require, undecodable
from .layer import ACTIVATION_SCALES, KNOWN_METHODS

# The names that give a scheme away, where no config names it.
MARKERS = {
    "W_q": "HQQ",
    "codebooks": "AQLM",
    "q_weight": "EXL2",
    "trellis": "EXL3",
    "_weight_qdata": "torchao",
    "_data": "quanto",
}
STORED = ("weight", "kernel", "qweight", "codes", *MARKERS)
# Methods that always store a scale, or bitsandbytes' quant_state, beside the numbers.
ALWAYS_SCALED = ("bitsandbytes", "fp8", "fbgemm_fp8", "gptq", "awq")


def find(index: StateIndex) -> Iterator[WeightGroup]:
    for stored in index.named(*STORED):
        if _is_quantized(index, stored):
            yield _whole_layer(index, stored)
    for key, tensor in index.narrow.items():
        if index.method not in KNOWN_METHODS and _may_be_packed(key, tensor):
            yield _whole_layer(index, key)
        if tensor.dtype.size == 1 and tensor.dtype.kind != "bool" and len(tensor.shape) > 1:
            if scales := _possible_scales(index, key):
                pieces = index.present([key, *scales])
                reason = f"{leaf(scales[0])} is a scale of no known kind"
                yield WeightGroup(key, "an unknown scheme", pieces, undecodable(reason))
    for scale in index.named("weight_scale", "weight_scale_inv", "scale_weight"):
        key = child(parent(scale), "weight")
        pieces = index.present([key, scale])
        if len(pieces) == 2:
            scheme = f"{pieces[key].dtype.name} beside a scale"
            yield WeightGroup(key, scheme, pieces, partial(_beside_a_scale, key, pieces[key], pieces[scale]))


def _whole_layer(index: StateIndex, stored: str) -> WeightGroup:
    layer = parent(stored)
    near = [*index.layers[layer], *index.layers.get(stored, ())]
    pieces = index.present(key for key in near if leaf(key) != "bias")
    key = stored if leaf(stored) in ("weight", "kernel") else _plain_key(layer)
    if index.method in ALWAYS_SCALED and not _possible_scales(index, child(layer, "weight")):
        return WeightGroup(key, index.method, pieces, undecodable("it has no scale", Incomplete))
    named = [MARKERS[leaf(name)] for name in pieces if leaf(name) in MARKERS]
    if index.method or named or len(pieces) > 1:
        scheme = index.method or next(iter(named), "an unknown scheme")
        return WeightGroup(key, scheme, pieces, undecodable("its layout is not known"))
    return WeightGroup(key, index.tensors[stored].dtype.name, pieces, undecodable("it has no scale"))


def _is_quantized(index: StateIndex, key: str) -> bool:
    tensor = index.tensors[key]
    if len(tensor.shape) < 2:
        return False
    if tensor.dtype.kind == "float":  # fp8 needs no scale, unless the config says that it had one
        return tensor.dtype.size == 1 and bool(index.method)
    if leaf(key) == "codes":
        return child(parent(key), "codebooks") in index.tensors
    return tensor.dtype.kind in ("int", "packed") and tensor.dtype.size < 8


def _may_be_packed(key: str, tensor: Tensor) -> bool:
    """Returns whether a tensor may hold the numbers of an unknown method, which can give them any name."""
    return tensor.dtype.kind != "bool" and tensor.count > 1 and not is_regenerated(key, tensor.shape)


def _possible_scales(index: StateIndex, key: str) -> list[str]:
    """Returns the tensors beside or under this one whose names speak of a scale for it."""
    near = [*index.scales.get(parent(key), ()), *index.scales.get(key, ())]
    near = [name for name in near if name != key and leaf(name) not in ACTIVATION_SCALES]
    return [name for name in near if (leaf(key) == "weight" or name.startswith((f"{key}_", f"{key}.")))]


def _plain_key(layer: str) -> str:
    path, found, _ = f".{layer}.".partition(".weight.")  # optimum-quanto keeps its pieces under "weight"
    return child(path.removeprefix(".") if found else layer, "weight")


def _beside_a_scale(key: str, weight: Tensor, scale: Tensor) -> dict[str, Tensor]:
    """Takes a float weight as it is, if its scale is 1. Nothing says whether any other scale has been applied."""
    is_neutral = scale.dtype.kind == "float" and all((values == 1).all() for values in scale.runs())
    require(is_neutral and weight.dtype.kind == "float", "nothing says whether the scale has been applied already")
    return {key: weight}
