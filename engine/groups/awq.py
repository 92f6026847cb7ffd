"""AWQ in its usual GEMM layout: 4 bits, packed along the outputs in an interleaved order."""

from collections.abc import Iterator, Mapping
from functools import partial

from ..base.lazy_numpy import Array
from ..core.dtypes import DTYPES
from ..core.names import child, leaf, parent
from ..core.strides import boxed
from ..core.tensor import Tensor
from .affine import block_sizes, dequantized
from .group import StateIndex, WeightGroup, require
from .layer import require_known
from .rows import WIDE_CHUNK, by_rows, transposed, unpack_bits

PLACES = (0, 4, 1, 5, 2, 6, 3, 7)  # where in a word each of eight outputs lies


def find(index: StateIndex) -> Iterator[WeightGroup]:
    for stored in index.named("qweight"):
        layer = parent(stored)
        pieces = index.in_layer(layer, "qweight", "qzeros", "scales")
        if len(pieces) < 3:
            continue
        # GPTQ uses the same names, with one column of qweight for each output.
        has_packed_outputs = pieces[stored].shape[1:] == pieces[child(layer, "qzeros")].shape[1:]
        if index.method == "awq" or has_packed_outputs:
            key = child(layer, "weight")
            yield WeightGroup(key, "AWQ", pieces, partial(_decode, index, key, pieces))


def _decode(index: StateIndex, key: str, pieces: Mapping[str, Tensor]) -> dict[str, Tensor]:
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
    return {key: dequantized(_by_output(words), transposed(scales), _by_output(zeros), blocks)}


def _by_output(words: Tensor) -> Tensor:
    """From (n, outputs / 8) words to (outputs, n) numbers."""
    length, width = words.shape

    def make(start: int, stop: int) -> Array:
        first, last = start // 8, -(-stop // 8)
        columns = boxed(words, (0, first), (length, last - first)).values().reshape(length, -1)
        numbers = unpack_bits(columns, 4).reshape(length, -1, 8)[:, :, PLACES].reshape(length, -1)
        return numbers[:, start - 8 * first : stop - 8 * first].T

    return by_rows((8 * width, length), make, DTYPES["uint8"], WIDE_CHUNK)
