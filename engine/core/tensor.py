"""Defines the tensor, which is only a description until somebody asks for its bytes."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache
from typing import Any

from ..base import limits
from ..base.frozen import frozen
from ..base.lazy_numpy import Array, np
from .blobs import CHUNK, Absent, Blob, Computed, Memory
from .checksums import Checksum
from .dtypes import DTYPES, DType
from .kernels.floats import cast, widen
from .shape import Shape

MADE_UP = "all values"
LONGEST_AXIS = 1 << 62


@frozen(eq=False, slots=True)
class Tensor:
    dtype: DType
    shape: Shape
    data: Blob  # row-major and little-endian
    device: str = "cpu"  # a fact to report, never a place to load to
    checksums: tuple[Checksum, ...] = ()  # of the stored bytes that it is made from
    quantization: tuple[Any, ...] = ()  # as torch saves it: scheme, scale, zero point and perhaps an axis
    parameter: bool = False
    requires_grad: bool = False
    untrained: str = ""  # which of its values we made up

    def __post_init__(self) -> None:
        if self.data.size != byte_count(self.dtype, self.shape):
            raise ValueError(f"{self.data.size} bytes do not make a {self.dtype.name} tensor of shape {self.shape}")

    def __del__(self) -> None:
        """Does nothing, but running Python here lets the window's thread run while a worker frees a checkpoint."""

    @classmethod
    def of(cls, array: Array) -> "Tensor":
        return cls(DTYPES[array.dtype.name], array.shape, Memory(array.tobytes()))

    def on_cpu(self) -> "Tensor":
        """Returns the tensor with the CPU as its device, in a third of the time that `dataclasses.replace` takes."""
        if self.device == "cpu":
            return self
        flags = self.parameter, self.requires_grad, self.untrained
        return Tensor(self.dtype, self.shape, self.data, "cpu", self.checksums, self.quantization, *flags)

    @property
    def count(self) -> int:
        return math.prod(self.shape)

    @property
    def is_absent(self) -> bool:
        return isinstance(self.data, Absent)

    @property
    def is_made_up(self) -> bool:
        return self.untrained == MADE_UP

    def values(self, start: int = 0, stop: int | None = None) -> Array:
        """Returns a run of its values, flat, in a type that NumPy can compute with."""
        block = self.dtype.block
        size = self.dtype.size
        stop = self.count if stop is None else min(stop, self.count)
        first = start // block
        last = -(-stop // block)
        values = decode(self.data.read(first * size, (last - first) * size), self.dtype)
        return values[start - first * block : stop - first * block]

    def runs(self) -> Iterator[Array]:
        return (decode(chunk, self.dtype) for chunk in self.data.chunks(self.dtype.size))

    def mapped(self, change: Callable[[Array], Array], dtype: DType) -> "Tensor":
        """Returns a tensor of the same shape, which applies `change` to the values whenever they are read."""
        data = computed(dtype, self.shape, lambda a, b: change(self.values(a, b)), self.data.chunk_size)
        return replace(self, dtype=dtype, data=data)


def byte_count(dtype: DType, shape: Shape) -> int:
    if len(shape) > limits.RANK:
        limits.enforce(len(shape), limits.RANK, "axes in one tensor")
    count = 1
    for length in shape:
        if type(length) is not int or not 0 <= length < LONGEST_AXIS:
            raise ValueError("a shape holds something other than sizes")
        count *= length
    size = -(-count // dtype.block) * dtype.size
    if size > limits.UNPACKED_BYTES:
        limits.enforce(size, limits.UNPACKED_BYTES, "bytes in one tensor")
    return size


def stored(dtype: DType, shape: Shape, file: Blob, offset: int, checksums: tuple[Checksum, ...] = ()) -> Tensor:
    """Returns a row-major tensor that lies in a file. Its values are absent if the file ends too early."""
    size = byte_count(dtype, shape)
    data: Blob = Memory(b"")
    if size:
        data = file.part(offset, size) if offset + size <= file.size else Absent(size)
    return Tensor(dtype, shape, data, checksums=checksums)


def computed(dtype: DType, shape: Shape, make: Callable[[int, int], Array], chunk_size: int = CHUNK) -> Blob:
    """Returns the bytes of a tensor whose values `make(start, stop)` computes."""
    return Computed(byte_count(dtype, shape), dtype.size, lambda a, b: bytes_of(make(a, b), dtype), chunk_size)


def byte_swapped(tensor: Tensor) -> Tensor:
    unit = tensor.dtype.size // (2 if tensor.dtype.name.startswith("complex") else 1)

    def swap(start: int, stop: int) -> bytes:
        return np.frombuffer(tensor.data.read(start * unit, (stop - start) * unit), f"u{unit}").byteswap().tobytes()

    if unit == 1 or tensor.is_absent:
        return tensor
    return replace(tensor, data=Computed(tensor.data.size, unit, swap, tensor.data.chunk_size))


def can_decode(dtype: DType) -> bool:
    if dtype.kind != "packed":
        return True
    return dtype.name.isupper() and _has_dequantizer(dtype)  # GGUF's block types are named in capitals


@cache
def _has_dequantizer(dtype: DType) -> bool:
    """Tries the type out, since the gguf library lists more types than it can unpack."""
    try:
        decode(bytes(dtype.size), dtype)
    except NotImplementedError:
        return False
    return True


def decode(data: bytes, dtype: DType) -> Array:
    if dtype.name == "bfloat16":
        wide: Array = np.left_shift(np.frombuffer(data, np.uint16), 16, dtype=np.uint32)
        return wide.view(np.float32)
    if dtype.kind == "packed":
        import gguf

        blocks = np.frombuffer(data, np.uint8).reshape(-1, dtype.size)
        return np.ravel(gguf.dequantize(blocks, gguf.GGMLQuantizationType[dtype.name]))
    return widen(data, dtype) if dtype.name.startswith("float8") else np.frombuffer(data, dtype.numpy)


def bytes_of(values: Array, dtype: DType) -> bytes:
    """Returns the values as a tensor of that type stores them."""
    if dtype.name in ("float16", "bfloat16"):
        with np.errstate(all="ignore"):
            wide = np.ascontiguousarray(values, np.float32).ravel()
        return cast(wide, DTYPES["float32"], dtype)[0]
    return encode(values, dtype).tobytes()


def encode(values: Array, dtype: DType) -> Array:
    with np.errstate(all="ignore"):
        if dtype.kind == "float" and dtype.size < 4:
            values = values.astype(np.float32, copy=False)  # torch, too, rounds by way of float32
        return values.astype(dtype.numpy, copy=False)
