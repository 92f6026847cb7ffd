"""Joins a tensor that several ranks saved in rectangular pieces."""

import math
from collections.abc import Iterable
from typing import NamedTuple

from ...core.blobs import Absent
from ...core.dtypes import DType
from ...core.shape import Shape
from ...core.strides import Mosaic
from ...core.tensor import Tensor, byte_count


class Tile(NamedTuple):
    corner: Shape
    tensor: Tensor


def tiled(dtype: DType, shape: Shape, tiles: Iterable[Tile]) -> Tensor:
    """Joins the tiles. The tensor is absent unless they fill it. Of tiles that ranks hold alike, the first is taken."""
    unique: dict[Shape, Tensor] = {}
    for corner, tensor in tiles:
        if not isinstance(tensor, Tensor) or not _lies_inside(corner, tensor.shape, shape):
            raise ValueError("a piece does not fit its tensor")
        if corner not in unique or not unique[corner].count:
            unique[corner] = tensor
    tensors = list(unique.values())
    is_sound = all(not tensor.is_absent and tensor.dtype == dtype for tensor in tensors)
    if not is_sound or sum(tensor.count for tensor in tensors) != math.prod(shape):
        return Tensor(dtype, shape, Absent(byte_count(dtype, shape), "missing-shard"))
    if len(tensors) == 1:
        data = tensors[0].data
    else:
        data = Mosaic(dtype.size, shape, [(corner, tensor.shape, tensor.data) for corner, tensor in unique.items()])
    return Tensor(dtype, shape, data, checksums=tuple(checksum for tensor in tensors for checksum in tensor.checksums))


def _lies_inside(corner: Shape, size: Shape, whole: Shape) -> bool:
    axes = zip(corner, size, whole, strict=True)
    return all(
        type(start) is int and start >= 0 and (start + length <= end or not length) for start, length, end in axes
    )
