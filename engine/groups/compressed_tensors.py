"""Reads compressed-tensors' packed integers, NVFP4 and MXFP4. The module `scaled` reads its fp8 and int8."""

from collections.abc import Iterator, Mapping
from functools import partial

from ..core.tensor import Tensor
from . import fp4
from .affine import along_axis, block_sizes, dequantized, powers_of_two
from .group import StateIndex, WeightGroup, require
from .layer import activation_scales, require_known
from .rows import transposed, unpacked

PARTS = ("packed", "scale", "shape", "zero_point", "g_idx", "global_scale")


def find(index: StateIndex) -> Iterator[WeightGroup]:
    for packed in index.named("weight_packed"):
        key = packed.removesuffix("_packed")
        pieces = index.present(f"{key}_{part}" for part in PARTS) | activation_scales(index, key)
        yield WeightGroup(key, "compressed-tensors", pieces, partial(_decode, index, key, pieces))


def _decode(index: StateIndex, key: str, pieces: Mapping[str, Tensor]) -> dict[str, Tensor]:
    require_known(index, key, pieces)
    parts = {part: pieces[f"{key}_{part}"] for part in PARTS if f"{key}_{part}" in pieces}
    require("scale" in parts, "it has no scale")
    require(len(parts["packed"].shape) == 2 and parts["packed"].count)
    return {key: _floats(parts) if parts["packed"].dtype.name == "uint8" else _integers(parts)}


def _floats(parts: Mapping[str, Tensor]) -> Tensor:
    require(parts.keys() <= {"packed", "scale", "global_scale"})
    scale = powers_of_two(parts["scale"])
    if outer := parts.get("global_scale"):
        require(outer.count == 1 and outer.dtype.kind == "float" and outer.values()[0])
        scale = fp4.times(scale, 1 / outer.values()[0])
    else:
        require(parts["scale"].dtype.name in ("uint8", "float8_e8m0fnu"), "it has no global scale")
    return fp4.scaled_pairs(parts["packed"], scale)


def _integers(parts: Mapping[str, Tensor]) -> Tensor:
    words, scale, sizes = parts["packed"], parts["scale"], parts.get("shape")
    require(words.dtype.name == "int32" and "global_scale" not in parts)
    require(sizes and sizes.shape == (2,) and sizes.dtype.kind == "int", "it has no weight_shape")
    rows, columns = map(int, parts["shape"].values())
    widths = [bits for bits in range(1, 9) if -(-columns * bits // 32) == words.shape[1]]
    require(rows == words.shape[0] and len(widths) == 1)
    bits = widths[0]
    offset = 1 << (bits - 1)
    zero = parts.get("zero_point")
    if scale.count == 1:
        scale = along_axis(scale, 2, 0)
        zero = zero and along_axis(zero, 2, 0)
    elif zero and zero.dtype.name == "int32":  # packed down the columns
        require(zero.shape == (-(-rows * bits // 32), *scale.shape[1:]) and len(zero.shape) == 2)
        zero = transposed(unpacked(transposed(zero), bits, rows, offset))
    blocks = block_sizes((rows, columns), scale.shape)
    return dequantized(unpacked(words, bits, columns, offset), scale, zero, blocks, parts.get("g_idx"))
