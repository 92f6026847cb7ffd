"""Reads torch.ao's static and dynamic quantization, whose tensors carry their own scales."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

from ..base.lazy_numpy import np
from ..core.dtypes import DTYPES
from ..core.names import child, leaf, parent
from ..core.tensor import Tensor
from .affine import along_axis, block_sizes, dequantized
from .group import StateIndex, Undecodable, WeightGroup, require
from .rows import reshaped

SCHEME = "torch.ao"
PACKED = "_packed_params"


def find(index: StateIndex) -> Iterator[WeightGroup]:
    groups = list(_weights(index))
    yield from groups
    if groups:
        for zero_point in index.named("zero_point"):  # of activations: in stubs, norms and additions
            pieces = index.in_layer(parent(zero_point), "scale", "zero_point")
            if len(pieces) == 2:
                yield WeightGroup(next(iter(pieces)), SCHEME, pieces, dict)


def _weights(index: StateIndex) -> Iterator[WeightGroup]:
    for stored in (*index.by_leaf.get(PACKED, ()), *index.by_leaf.get("_packed_weight", ())):
        holder = parent(stored)
        layer = parent(holder) if leaf(holder) == PACKED else holder
        names = (stored, child(holder, "dtype"), child(layer, "scale"), child(layer, "zero_point"))
        pieces = {name: index.state[name] for name in names if name in index.state}
        yield WeightGroup(child(layer, "weight"), SCHEME, pieces, partial(_unpack, layer, index.state[stored]))
    for key, tensor in index.narrow.items():
        if tensor.quantization or tensor.dtype.kind == "quantized":
            pieces = {key: tensor}
            if leaf(key) == "weight":
                pieces |= index.in_layer(parent(key), "scale", "zero_point")
                bias = child(parent(key), "bias")
                if bias in index.state and index.state[bias] is None:
                    pieces[bias] = None
            yield WeightGroup(key, SCHEME, pieces, partial(_alone, key, tensor))
    for stored in index.by_leaf.get("param", ()):
        if "._all_weight_values." in f".{stored}":  # a recurrent layer
            yield WeightGroup(stored, SCHEME, {stored: index.state[stored]}, partial(_unpack, stored, None))


def _alone(key: str, tensor: Tensor) -> dict[str, Tensor]:
    return {key: _dequantized(tensor)}


def _unpack(layer: str, packed: Any) -> dict[str, Tensor]:
    """Unpacks a layer's weights. A Linear packs (weight, bias), and an Embedding its weight alone."""
    parts = packed if isinstance(packed, tuple | list) else (packed, None)
    if len(parts) != 2 or not isinstance(parts[0], Tensor) or not isinstance(parts[1], Tensor | None):
        raise Undecodable("it is packed in an object that only torch can open")
    weight, bias = parts
    weights = {child(layer, "weight"): _dequantized(weight) if weight.quantization else weight}
    if bias:
        weights[child(layer, "bias")] = bias
    return weights


def _dequantized(tensor: Tensor) -> Tensor:
    require(tensor.dtype.kind == "quantized", f"its type {tensor.dtype.name} is not supported")
    require(len(tensor.quantization) in (3, 4))
    scale, zero = map(_as_tensor, tensor.quantization[1:3])
    axis = tensor.quantization[3] if len(tensor.quantization) == 4 else 0
    shape = tensor.shape or (1,)
    require(type(axis) is int and 0 <= axis < len(shape))
    numbers = replace(tensor, dtype=DTYPES[tensor.dtype.name.removeprefix("q")], shape=shape, quantization=())
    scale, zero = along_axis(scale, len(shape), axis), along_axis(zero, len(shape), axis)
    return reshaped(dequantized(numbers, scale, zero, block_sizes(shape, scale.shape)), tensor.shape)


def _as_tensor(value: Any) -> Tensor:
    require(isinstance(value, Tensor | int | float))
    return value if isinstance(value, Tensor) else Tensor.of(np.array(float(value)))
