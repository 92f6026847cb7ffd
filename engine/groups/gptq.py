"""Reads GPTQ, which packs 2, 3, 4 or 8 bits along the inputs, with a scale and a zero point for each group."""

from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

from ..base.lazy_numpy import np
from ..core.names import child, leaf, parent
from ..core.tensor import Tensor
from .affine import block_sizes, dequantized
from .group import StateIndex, WeightGroup, require
from .layer import require_known
from .rows import transposed, unpacked

SCHEME = "GPTQ"


def find(index: StateIndex) -> Iterator[WeightGroup]:
    for stored in index.named("qweight"):
        layer = parent(stored)
        pieces = index.in_layer(layer, "qweight", "qzeros", "scales", "g_idx")
        if child(layer, "qzeros") in pieces and child(layer, "scales") in pieces:
            key = child(layer, "weight")
            yield WeightGroup(key, SCHEME, pieces, partial(_decode, index, key, pieces))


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
    is_first_version = layout == "gptq" or (layout is None and not _is_centred(unpacked(zeros, bits, outputs), bits))
    zeros = _plus_one(zeros, bits, outputs, index.settings) if is_first_version else unpacked(zeros, bits, outputs)
    blocks = block_sizes((outputs, inputs), (outputs, groups), (1, index.settings.get("group_size")))
    numbers = unpacked(transposed(words), bits, inputs)
    return {key: dequantized(numbers, transposed(scales), transposed(zeros), blocks, order)}


def _plus_one(words: Tensor, bits: int, outputs: int, settings: Mapping[str, Any]) -> Tensor:
    """Returns the zero points of version 1, which stores each of them less one.

    GPTQModel subtracts those ones from whole words, so a zero point of 0 borrows from its neighbour.
    """
    stored = unpacked(words, bits, outputs)
    if "gptqmodel" in str(settings.get("meta")).lower():
        if 32 % bits == 0:
            ones = np.uint32(sum(1 << shift for shift in range(0, 32, bits)))
            restored = words.mapped(lambda values: (values.astype(np.uint32) + ones).view(np.int32), words.dtype)
            return unpacked(restored, bits, outputs)
        has_borrowed = any((values == (1 << bits) - 1).any() for values in stored.runs())
        require(not has_borrowed, "releases of GPTQModel differ in how they store a zero point of 0 in 3 bits")
    return stored.mapped(lambda values: (values + 1) % (1 << bits), stored.dtype)


def shows_its_version(group: WeightGroup) -> bool:
    """Returns whether a readable group is symmetric, so that its one zero point tells how that is stored."""
    parts = {leaf(name): tensor for name, tensor in group.pieces.items()}
    outputs = parts["scales"].shape[1]
    bits = 32 * parts["qzeros"].shape[1] // outputs
    zeros = unpacked(parts["qzeros"], bits, outputs)
    return _is_centred(zeros, bits) or _is_centred(zeros.mapped(lambda values: values + 1, zeros.dtype), bits)


def _is_centred(zeros: Tensor, bits: int) -> bool:
    """Returns whether every zero point is the middle value, as only version 2 stores symmetric weights."""
    return all((values == 1 << (bits - 1)).all() for values in zeros.runs())
