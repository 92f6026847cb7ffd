"""Computes weights a few rows at a time, and reads the rows of their pieces."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace

from ..base.lazy_numpy import Array, np
from ..base.progress import allow_cancel
from ..core.blobs import CHUNK, Computed
from ..core.dtypes import DTYPES, DType
from ..core.shape import Shape
from ..core.strides import row_major, view
from ..core.tensor import Tensor, byte_count, bytes_of

FLOAT32 = DTYPES["float32"]
RUN = 1 << 18  # values
WIDE_CHUNK = 8 << 20  # bytes, where each chunk reads across the whole of a transposed piece


def by_rows(shape: Shape, make: Callable[[int, int], Array], dtype: DType = FLOAT32, chunk_size: int = CHUNK) -> Tensor:
    """Returns a tensor whose rows `make(start, stop)` computes. A row runs along the last axis."""

    def make_bytes(start: int, stop: int) -> bytes:
        with np.errstate(all="ignore"):
            return bytes_of(make(start, stop), dtype)

    row_bytes = max(row_length(shape), 1) * dtype.size
    return Tensor(dtype, shape, Computed(byte_count(dtype, shape), row_bytes, make_bytes, chunk_size))


def row_length(shape: Shape) -> int:
    return shape[-1] if shape else 1


def read_rows(tensor: Tensor, start: int, stop: int) -> Array:
    length = row_length(tensor.shape)
    return tensor.values(start * length, stop * length).reshape(stop - start, length)


def pick_rows(tensor: Tensor, rows: Array) -> Array:
    """Returns the rows with these numbers, which lie close together and may repeat."""
    first = int(rows.min())
    picked: Array = read_rows(tensor, first, int(rows.max()) + 1)[rows - first]
    return picked


def reshaped(tensor: Tensor, shape: Shape) -> Tensor:
    return replace(tensor, shape=shape)


def transposed(tensor: Tensor) -> Tensor:
    """Returns a view with the last two axes swapped."""
    *outer, rows, columns = tensor.shape
    strides = (*row_major(tensor.shape)[:-2], 1, columns)
    shape = (*outer, columns, rows)
    return replace(tensor, shape=shape, data=view(tensor.data, tensor.dtype.size, 0, shape, strides))


def unpacked(words: Tensor, bits: int, length: int, offset: int = 0) -> Tensor:
    """Reads each row of words as `length` numbers of that width, less `offset`."""

    def make(start: int, stop: int) -> Array:
        return unpack_bits(read_rows(words, start, stop), bits)[:, :length].astype(np.int16) - offset

    return by_rows((*words.shape[:-1], length), make, DTYPES["int16"], min(words.data.chunk_size, WIDE_CHUNK))


def row_runs(tensor: Tensor) -> Iterator[tuple[int, int]]:
    """Yields ranges of rows that cover the tensor, each of a bounded size."""
    count = math.prod(tensor.shape[:-1]) if tensor.count else 0
    step = max(RUN // max(row_length(tensor.shape), 1), 1)
    for start in range(0, count, step):
        allow_cancel()
        yield start, min(start + step, count)


def covering_rows(shape: Shape, blocks: Shape, coarse: Shape, start: int, stop: int) -> Array:
    """Maps those rows of `shape` to the rows of a `coarse` tensor, which has one value for each block."""
    if len(shape) < 2:
        return np.zeros(stop - start, np.intp)
    index = np.unravel_index(np.arange(start, stop), shape[:-1])
    coarse_index = tuple(positions // block for positions, block in zip(index, blocks[:-1], strict=True))
    return np.asarray(np.ravel_multi_index(coarse_index, coarse[:-1]))


def unpack_bits(words: Array, bits: int) -> Array:
    """Splits the last axis into unsigned numbers of that width, the lowest bits first."""
    octets = np.ascontiguousarray(words).view(np.uint8)
    if bits == 8:
        return octets
    if 8 % bits == 0:
        parts = [(octets >> shift) & ((1 << bits) - 1) for shift in range(0, 8, bits)]
        return np.stack(parts, -1).reshape(*octets.shape[:-1], -1)
    stream = np.unpackbits(octets, axis=-1, bitorder="little")
    stream = stream[..., : stream.shape[-1] // bits * bits]
    return np.packbits(stream.reshape(*octets.shape[:-1], -1, bits), axis=-1, bitorder="little")[..., 0]
