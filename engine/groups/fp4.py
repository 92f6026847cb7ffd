"""Reads four-bit floats, two in a byte: MXFP4, and NVFP4 as ModelOpt saves it."""

from collections.abc import Iterator, Mapping
from functools import cache, partial

from ..base.lazy_numpy import Array, np
from ..core.tensor import Tensor
from .affine import dequantized, powers_of_two
from .group import StateIndex, WeightGroup, require
from .layer import activation_scales, require_known
from .rows import FLOAT32, by_rows, reshaped, transposed

_MAGNITUDES = (0, 0.5, 1, 1.5, 2, 3, 4, 6)


def find(index: StateIndex) -> Iterator[WeightGroup]:
    for blocks in index.ending("blocks"):
        stem = blocks.removesuffix("blocks")
        pieces = index.present([blocks, f"{stem}scales"])
        if stem.endswith(("_", ".")) and len(pieces) == 2 and blocks in index.narrow:
            yield WeightGroup(stem[:-1], "MXFP4", pieces, partial(_mxfp4, stem, pieces))
    for outer in index.ending("_scale_2"):
        key = outer.removesuffix("_scale_2")
        pieces = index.present([key, f"{key}_scale", outer])
        if len(pieces) == 3 and key in index.narrow:
            pieces |= activation_scales(index, key)
            yield WeightGroup(key, "NVFP4", pieces, partial(_modelopt, index, key, pieces))


def scaled_pairs(packed: Tensor, scale: Tensor) -> Tensor:
    """Unpacks and scales the numbers. One scale serves 16 or 32 values of a row."""
    require(packed.dtype.size == 1 and packed.count and packed.shape and scale.shape and scale.count)
    width = packed.shape[-1]
    block = 2 * width // scale.shape[-1]
    require(block in (16, 32))

    def make(start: int, stop: int) -> Array:
        octets = np.frombuffer(packed.data.read(start * width, (stop - start) * width), np.uint8)
        return _pairs().take(octets, axis=0)

    numbers = by_rows((*packed.shape[:-1], 2 * width), make)
    return dequantized(numbers, scale, None, (*[1] * (len(packed.shape) - 1), block))


@cache
def _pairs() -> Array:
    """Returns the two E2M1 numbers in each of the 256 bytes. The low half of a byte comes first."""
    magnitudes = np.array(_MAGNITUDES, np.float32)
    numbers = np.concatenate([magnitudes, -magnitudes])
    return np.stack([np.tile(numbers, 16), np.repeat(numbers, 16)], -1)


def times(scale: Tensor, factor: float) -> Tensor:
    return scale.mapped(lambda values: values.astype(np.float32) * np.float32(factor), FLOAT32)


def _mxfp4(stem: str, pieces: Mapping[str, Tensor]) -> dict[str, Tensor]:
    blocks, exponents = pieces[f"{stem}blocks"], pieces[f"{stem}scales"]
    require(len(blocks.shape) > 2 and blocks.shape == (*exponents.shape, 16) and blocks.dtype.name == "uint8")
    packed = reshaped(blocks, (*exponents.shape[:-1], exponents.shape[-1] * 16))
    weight = scaled_pairs(packed, powers_of_two(exponents))
    # transformers keeps the plain experts as (expert, input, output). OpenAI's own ".blocks" are not turned.
    is_turned = stem.endswith("_") and len(weight.shape) == 3
    return {stem[:-1]: transposed(weight) if is_turned else weight}


def _modelopt(index: StateIndex, key: str, pieces: Mapping[str, Tensor]) -> dict[str, Tensor]:
    require_known(index, key, pieces)
    # ComfyUI uses these names with the halves of a byte swapped and the scales tiled.
    require(index.method == "modelopt", "no config says which library packed it")
    outer = pieces[f"{key}_scale_2"]
    require(outer.count == 1 and outer.dtype.kind == "float")
    return {key: scaled_pairs(pieces[key], times(pieces[f"{key}_scale"], outer.values()[0]))}
