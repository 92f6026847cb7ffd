"""GPTQ: 2, 3, 4 or 8 bits, packed along the inputs, with a scale and a zero point for each group of inputs."""

from collections.abc import Iterator, Mapping
from functools import partial

from ..core.names import child, leaf, parent
from ..core.tensor import Tensor
from .affine import block_sizes, dequantized
from .group import StateIndex, WeightGroup, require
from .layer import require_known
from .rows import transposed, unpacked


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
    zeros = unpacked(zeros, bits, outputs)
    if layout == "gptq" or (layout is None and not _is_centred(zeros, bits)):
        zeros = zeros.mapped(lambda stored: (stored + 1) % (1 << bits), zeros.dtype)  # version 1 stores one less
    blocks = block_sizes((outputs, inputs), (outputs, groups), (1, index.settings.get("group_size")))
    numbers = unpacked(transposed(words), bits, inputs)
    return {key: dequantized(numbers, transposed(scales), transposed(zeros), blocks, order)}


def _is_centred(zeros: Tensor, bits: int) -> bool:
    """Symmetric weights have the middle value as every zero point, and only version 2 stores it so."""
    return all((values == 1 << (bits - 1)).all() for values in zeros.runs())
