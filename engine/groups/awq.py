"""Reads AWQ in its usual GEMM layout, which has 4 bits packed along the outputs in an interleaved order."""

from collections.abc import Iterator, Mapping
from functools import partial

from ..base.lazy_numpy import Array
from ..core.dtypes import DTYPES
from ..core.names import child, leaf, parent
from ..core.strides import boxed
from ..core.tensor import Tensor
from .affine import along_axis, block_sizes, dequantized
from .group import StateIndex, WeightGroup, require, undecodable
from .layer import require_known
from .rows import FLOAT32, WIDE_CHUNK, by_rows, transposed, unpack_bits

PLACES = (0, 4, 1, 5, 2, 6, 3, 7)  # Each of eight outputs lies at this place in a word.


def find(index: StateIndex) -> Iterator[WeightGroup]:
    divisors = _activation_divisors(index)
    for stored in index.named("qweight"):
        layer = parent(stored)
        pieces = index.in_layer(layer, "qweight", "qzeros", "scales")
        if len(pieces) < 3:
            continue
        # GPTQ uses the same names, with one column of qweight for each output.
        has_packed_outputs = pieces[stored].shape[1:] == pieces[child(layer, "qzeros")].shape[1:]
        if index.method == "awq" or has_packed_outputs:
            key = child(layer, "weight")
            divisor = index.present(name for name, follower in divisors.items() if follower == layer)
            yield WeightGroup(key, "AWQ", pieces | divisor, partial(_decode, index, key, pieces, divisor))
    for name in (name for name, follower in divisors.items() if not follower):
        reason = "it divides an activation, and no one quantized layer is known to follow"
        yield WeightGroup(name, "AWQ", index.present([name]), undecodable(reason))


def _activation_divisors(index: StateIndex) -> dict[str, str]:
    """Returns, for each vector that AWQ divides an activation by, the layer that is fed the result, if one can tell.

    AWQ does that where no layer before can take the factor, and stores the next layer multiplied by it.
    """
    layers = [parent(key) for key in index.named("qweight")]
    divisors = {}
    for key in index.named("scales") if layers else ():
        shape, holder = index.tensors[key].shape, parent(parent(key))
        if len(shape) == 1 and index.layers[parent(key)] == [key]:
            near = [layer for layer in layers if parent(layer) == holder]
            fed = [layer for layer in near if index.tensors[child(layer, "qweight")].shape[:1] == shape]
            if near or index.method == "awq":
                divisors[key] = fed[0] if len(fed) == 1 else ""
    return divisors


def _decode(
    index: StateIndex, key: str, pieces: Mapping[str, Tensor], divisors: Mapping[str, Tensor]
) -> dict[str, Tensor]:
    require_known(index, key, pieces)
    layout = str(index.settings.get("version") or index.settings.get("format") or "gemm").lower()
    require(layout == "gemm", f'its config names the layout "{layout}", and only GEMM is known')
    parts = {leaf(name): tensor for name, tensor in pieces.items()}
    words, zeros, scales = parts["qweight"], parts["qzeros"], parts["scales"]
    require(all(len(part.shape) == 2 and part.count for part in parts.values()))
    require(words.dtype.name == "int32" and zeros.dtype.name == "int32")
    groups, outputs = scales.shape
    require(8 * words.shape[1] == outputs and zeros.shape == (groups, words.shape[1]))
    blocks = block_sizes((outputs, words.shape[0]), (outputs, groups))
    weight = dequantized(_by_output(words), transposed(scales), _by_output(zeros), blocks)
    for divisor in divisors.values():
        require(divisor.dtype.kind == "float" and divisor.values().all(), "its input is divided by zero")
        factors = along_axis(divisor.mapped(lambda values: 1 / values.astype("float32"), FLOAT32), 2, 1)
        weight = dequantized(weight, factors, None, (outputs, 1))
    return {key: weight}


def _by_output(words: Tensor) -> Tensor:
    """Unpacks (n, outputs / 8) words into (outputs, n) numbers."""
    length, width = words.shape

    def make(start: int, stop: int) -> Array:
        first, last = start // 8, -(-stop // 8)
        columns = boxed(words, (0, first), (length, last - first)).values().reshape(length, -1)
        numbers = unpack_bits(columns, 4).reshape(length, -1, 8)[:, :, PLACES].reshape(length, -1)
        return numbers[:, start - 8 * first : stop - 8 * first].T

    return by_rows((8 * width, length), make, DTYPES["uint8"], WIDE_CHUNK)
