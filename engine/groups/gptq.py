"""GPTQ: 2, 3, 4 or 8 bits, packed along the inputs, with a scale and a zero point for each group of inputs."""

from collections.abc import Iterator, Mapping
from functools import partial

import numpy as np

from ..core.names import child, leaf, parent
from ..core.tensor import Tensor
from .affine import block_sizes, dequantized
from .group import StateIndex, WeightGroup, require
from .layer import require_known
from .rows import Array, by_rows, read_rows, row_runs, transposed, unpack_bits, unpacked


def find(index: StateIndex) -> Iterator[WeightGroup]:
    for stored in index.named("qweight"):
        layer = parent(stored)
        pieces = index.in_layer(layer, "qweight", "qzeros", "scales", "g_idx")
        if child(layer, "qzeros") in pieces and child(layer, "scales") in pieces:
            key = child(layer, "weight")
            yield WeightGroup(key, "GPTQ", pieces, partial(_decode, index, key, pieces))


def _decode(index: StateIndex, key: str, pieces: Mapping[str, Tensor]) -> dict[str, Tensor]:
    require_known(index, key, pieces)
    layout = index.settings.get("checkpoint_format") or index.settings.get("format")
    require(layout in (None, "gptq", "gptq_v2"), f'its config names the unknown layout "{layout}"')
    parts = {leaf(name): tensor for name, tensor in pieces.items()}
    words, zeros, scales, order = parts["qweight"], parts["qzeros"], parts["scales"], parts.get("g_idx")
    require(all(len(part.shape) == 2 and part.count for part in (words, zeros, scales)))
    require(words.dtype.name == "int32" and zeros.dtype.name == "int32")
    groups, outputs = scales.shape
    bits, spare = divmod(32 * zeros.shape[1], outputs)
    require(bits in (2, 3, 4, 8) and not spare and words.shape[1] == outputs and zeros.shape[0] == groups)
    inputs = 32 * words.shape[0] // bits
    require(order or not index.settings.get("desc_act") or groups == 1, "it was reordered and has no g_idx")
    if layout == "gptq" or (layout is None and not _is_centred(zeros, bits)):
        zeros = _from_version_1(zeros, bits)
    else:
        zeros = unpacked(zeros, bits, outputs)
    blocks = block_sizes((outputs, inputs), (outputs, groups), (1, index.settings.get("group_size")))
    numbers = unpacked(transposed(words), bits, inputs)
    return {key: dequantized(numbers, transposed(scales), transposed(zeros), blocks, order)}


def _is_centred(zeros: Tensor, bits: int) -> bool:
    """Symmetric weights have the middle value as every zero point, and only version 2 stores it so."""
    middle = 1 << (bits - 1)
    return all((unpack_bits(read_rows(zeros, *run), bits) == middle).all() for run in row_runs(zeros))


def _from_version_1(zeros: Tensor, bits: int) -> Tensor:
    """Version 1 stores each zero point less one, and a zero borrows from its neighbour in the word."""

    def make(start: int, stop: int) -> Array:
        words = read_rows(zeros, start, stop).view(np.uint32)
        if bits == 3:
            return unpack_bits(words, bits) + 1
        ones = sum(1 << shift for shift in range(0, 32, bits))
        return unpack_bits(words + np.uint32(ones), bits)

    return by_rows((zeros.shape[0], 32 * zeros.shape[1] // bits), make)
