"""Gathers the row-major bytes of views, transposes and mosaics in bounded memory."""

import math
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import replace

from ..base.frozen import frozen
from ..base.lazy_numpy import Array, np
from ..base.progress import allow_cancel
from .blobs import CHUNK, Blob
from .shape import Shape
from .tensor import Tensor

LARGEST_READ = 8 << 20
BAND = 32 << 20


def row_major(shape: Sequence[int]) -> Shape:
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


def column_major(shape: Sequence[int]) -> Shape:
    return tuple(math.prod(shape[:axis]) for axis in range(len(shape)))


def extent(shape: Shape, strides: Shape) -> int:
    """Returns how many elements of storage a view reaches across."""
    return 0 if 0 in shape else 1 + sum((n - 1) * stride for n, stride in zip(shape, strides, strict=True))


def view(storage: Blob, item: int, offset: int, shape: Shape, strides: Shape) -> Blob:
    """Offsets and strides count elements of `item` bytes. Raises EOFError if the view leaves the storage."""
    if 0 in shape:
        return storage.part(0, 0)
    if min(strides, default=0) < 0:
        raise ValueError("negative stride")
    reach = storage.part(offset * item, extent(shape, strides) * item)
    if all(n == 1 or a == b for n, a, b in zip(shape, strides, row_major(shape), strict=True)):
        return reach
    return Strided(reach, item, shape, strides)


def gather(storage: Blob, item: int, offset: int, shape: Shape, strides: Shape) -> Array:
    reach = extent(shape, strides) * item
    if reach <= LARGEST_READ:
        allow_cancel()
        data = storage.read(offset * item, reach)
        return np.ndarray(shape, _opaque(item), data, strides=[stride * item for stride in strides])
    result = np.empty(shape, _opaque(item))
    axis = max(range(len(shape)), key=lambda a: strides[a] if shape[a] > 1 else 0)
    step = max(1, min(LARGEST_READ // (2 * strides[axis] * item), shape[axis] // 2))
    for start in range(0, shape[axis], step):
        piece = result[(slice(None),) * axis + (slice(start, start + step),)]
        piece[...] = gather(storage, item, offset + start * strides[axis], piece.shape, strides)
    return result


class _Boxed(Blob):
    """Serves a run of row-major bytes as a few rectangular boxes."""

    item: int
    shape: Shape

    @abstractmethod
    def box(self, corner: Shape, shape: Shape) -> Array: ...

    def read(self, offset: int, size: int) -> bytes:
        start, skip = divmod(offset, self.item)
        boxes = _boxes(self.shape, start, -(-(offset + size) // self.item))
        return b"".join(self.box(*box).tobytes() for box in boxes)[skip : skip + size]


@frozen()
class Strided(_Boxed):
    storage: Blob
    item: int
    shape: Shape
    strides: Shape

    def __post_init__(self) -> None:
        object.__setattr__(self, "size", math.prod(self.shape) * self.item)

    @property
    def chunk_size(self) -> int:
        # Each chunk of a transpose crosses the whole storage, so take few.
        return BAND if self.storage.size > CHUNK else CHUNK

    def box(self, corner: Shape, shape: Shape) -> Array:
        return gather(self.storage, self.item, _dot(corner, self.strides), shape, self.strides)


class Mosaic(_Boxed):
    """Tiles of (corner, shape, row-major bytes) that cover the shape; later ones lie on top."""

    def __init__(self, item: int, shape: Shape, tiles: Sequence[tuple[Shape, Shape, Blob]]) -> None:
        self.item = item
        self.shape = shape
        self.tiles = tiles
        self.size = math.prod(shape) * item

    def box(self, corner: Shape, shape: Shape) -> Array:
        result = np.zeros(shape, _opaque(self.item))
        for at, size, blob in self.tiles:
            low = np.maximum(corner, at)
            high = np.minimum(np.add(corner, shape), np.add(at, size))
            if (low < high).all():
                where = tuple(map(slice, low - corner, high - corner))
                start = _dot((low - at).tolist(), row_major(size))
                result[where] = gather(blob, self.item, start, tuple((high - low).tolist()), row_major(size))
        return result


def _boxes(shape: Shape, start: int, stop: int) -> Iterator[tuple[Shape, Shape]]:
    steps = row_major(shape)
    if not shape and start < stop:
        yield (), ()
    while shape and start < stop:
        corner = tuple(start // step % n for step, n in zip(steps, shape, strict=True))
        axis = next(a for a, step in enumerate(steps) if start % step == 0 and step <= stop - start)
        count = min((stop - start) // steps[axis], shape[axis] - corner[axis])
        yield corner, (1,) * axis + (count, *shape[axis + 1 :])
        start += count * steps[axis]


def _dot(index: Sequence[int], strides: Shape) -> int:
    return sum(i * stride for i, stride in zip(index, strides, strict=True))


def _opaque(item: int) -> str:
    return f"u{item}" if item in (1, 2, 4, 8) else f"V{item}"


def boxed(tensor: Tensor, corner: Sequence[int], shape: Shape) -> Tensor:
    strides = row_major(tensor.shape)
    offset = sum(index * stride for index, stride in zip(corner, strides, strict=True))
    return replace(tensor, shape=shape, data=view(tensor.data, tensor.dtype.size, offset, shape, strides))


def sliced(tensor: Tensor, axis: int, start: int, size: int) -> Tensor:
    corner = with_size((0,) * len(tensor.shape), axis, start)
    return boxed(tensor, corner, with_size(tensor.shape, axis, size))


def permuted(tensor: Tensor, axes: Sequence[int]) -> Tensor:
    steps = row_major(tensor.shape)
    shape = tuple(tensor.shape[axis] for axis in axes)
    strides = tuple(steps[axis] for axis in axes)
    return replace(tensor, shape=shape, data=view(tensor.data, tensor.dtype.size, 0, shape, strides))


def with_size(shape: Shape, axis: int, size: int) -> Shape:
    return (*shape[:axis], size, *shape[axis + 1 :])


def concatenated(parts: Sequence[Tensor], axis: int) -> Tensor:
    first = parts[0]
    tiles = []
    length = 0
    for part in parts:
        tiles.append((with_size((0,) * len(part.shape), axis, length), part.shape, part.data))
        length += part.shape[axis]
    shape = with_size(first.shape, axis, length)
    checksums = tuple(checksum for part in parts for checksum in part.checksums)
    return replace(first, shape=shape, data=Mosaic(first.dtype.size, shape, tiles), checksums=checksums)
