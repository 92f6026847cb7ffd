"""Computes (number - zero point) × scale, with one scale for each block. Most schemes come down to this."""

from collections.abc import Sequence
from typing import Any

from ..base.lazy_numpy import Array, np
from ..core.shape import Shape
from ..core.tensor import Tensor, can_decode
from .group import Undecodable, require
from .rows import FLOAT32, by_rows, covering_rows, pick_rows, read_rows, reshaped


def dequantized(
    numbers: Tensor, scale: Tensor, zero: Tensor | None, blocks: Shape, column_groups: Tensor | None = None
) -> Tensor:
    """Returns the weight as float32.

    `scale` and `zero` have the rank of `numbers`. `column_groups` names each column's block, if they are mixed.
    """
    shape = numbers.shape
    require(shape and numbers.count and len(blocks) == len(shape) == len(scale.shape))
    require(all(-(-size // block) == count for size, block, count in zip(shape, blocks, scale.shape, strict=True)))
    require(scale.dtype.kind == "float" and (zero is None or (zero.shape == scale.shape and can_decode(zero.dtype))))
    if column_groups:
        require(column_groups.shape == shape[-1:] and column_groups.dtype.kind == "int")
        named = column_groups.values()
        require(named.min() >= 0 and named.max() < scale.shape[-1], "its g_idx names groups that have no scale")

    # Where a row is whole blocks, each scale is broadcast over its block, and need not be repeated in memory.
    has_whole_blocks = not column_groups and shape[-1] % blocks[-1] == 0

    def spread(coarse: Tensor, rows: Array) -> Array:
        values = pick_rows(coarse, rows).astype(np.float32, copy=False)
        if column_groups:
            values = values.take(column_groups.values(), axis=1)
        elif not has_whole_blocks:
            values = np.repeat(values, blocks[-1], axis=1)[:, : shape[-1]]
        return values[:, :, None]

    def make(start: int, stop: int) -> Array:
        rows = covering_rows(shape, blocks, scale.shape, start, stop)
        weight = np.require(read_rows(numbers, start, stop), np.float32, ["WRITEABLE"])
        weight = weight.reshape(stop - start, -1, blocks[-1] if has_whole_blocks else 1)
        if zero:
            weight -= spread(zero, rows)
        weight *= spread(scale, rows)
        return weight.reshape(stop - start, -1)

    return by_rows(shape, make, chunk_size=numbers.data.chunk_size)


def along_axis(tensor: Tensor, rank: int, axis: int) -> Tensor:
    """Gives a scalar or a vector the rank of its weight."""
    return reshaped(tensor, tuple(tensor.count if index == axis else 1 for index in range(rank)))


def powers_of_two(exponents: Tensor) -> Tensor:
    """Decodes scales of the MX formats, which keep each as one byte: its exponent, plus 127."""
    if exponents.dtype.name != "uint8":
        return exponents
    return exponents.mapped(lambda values: np.ldexp(1.0, values.astype(np.int32) - 127), FLOAT32)


def block_sizes(shape: Shape, coarse: Shape, stated: Any = None) -> Shape:
    """Returns how far one scale reaches along each axis. `stated` is the config's size for the last axes."""
    require(len(shape) == len(coarse) and all(0 < count <= size for size, count in zip(shape, coarse, strict=True)))
    if isinstance(stated, Sequence) and all(type(size) is int and size > 0 for size in stated):
        blocks = (*[1] * (len(shape) - len(stated)), *stated)
        if len(blocks) == len(shape) and tuple(-(-n // b) for n, b in zip(shape, blocks, strict=True)) == coarse:
            return blocks
    options = [_possible_blocks(size, count) for size, count in zip(shape, coarse, strict=True)]
    require(all(options))
    is_tiled = len(shape) > 1 and coarse[-2] < shape[-2] and coarse[-1] < shape[-1]
    if not is_tiled or all(len(sizes) == 1 for sizes in options):
        return tuple(sizes[0] for sizes in options)
    # 300 values under 3 scales are blocks of 100, or of 128 with a short last one. Tiles are square.
    square = [size for size in options[-1] if size in options[-2] and size < max(shape[-2:])]
    if len(square) != 1:
        raise Undecodable("no config states the size of its blocks, and the shapes allow several")
    return (*(sizes[0] for sizes in options[:-2]), square[0], square[0])


def _possible_blocks(size: int, count: int) -> list[int]:
    """Returns the even division, and then the power of two that leaves the last block short."""
    least = -(-size // count)
    if count in (1, size):
        return [least]
    even = [least] if size % count == 0 else []
    power = 1 << (least - 1).bit_length()
    return [*even, power] if power not in even and -(-size // power) == count else even
