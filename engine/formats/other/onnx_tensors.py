"""Reads ONNX's tensors, whether they are raw, packed as numbers, in another file, or sparse."""

from dataclasses import replace
from itertools import islice
from typing import Any

from ...base import limits
from ...base.lazy_numpy import np
from ...core.blobs import Absent, Blob, Computed, Joined
from ...core.checksums import Checksum
from ...core.dtypes import DTYPES, DType, packed_type
from ...core.scratch import spill
from ...core.shape import Shape
from ...core.tensor import Tensor, byte_count, stored
from ..source import Archive, Source
from ..unknown_types import of_unknown_type
from .protobuf import Wire

_NAMES = """float32 uint8 int8 uint16 int16 int32 int64 text bool float16 float64 uint32 uint64 complex64 complex128
bfloat16 float8_e4m3fn float8_e4m3fnuz float8_e5m2 float8_e5m2fnuz uint4x2 int4x2 float4_e2m1x2 float8_e8m0fnu"""
DATA_TYPES = {code: DTYPES.get(name) or packed_type(name, block=2) for code, name in enumerate(_NAMES.split(), 1)}
TEXT = 8
# The numbers of fields in onnx.proto.
DIMS, DATA_TYPE, NAME, EXTERNAL_DATA = 1, 2, 8, 13
FLOATS, INT32S, INT64S, RAW, DOUBLES, UINT64S = 4, 5, 7, 9, 10, 11
SPARSE_VALUES, SPARSE_INDICES, SPARSE_DIMS = 1, 2, 3


class TensorReader:
    def __init__(self, wire: Wire, source: Source) -> None:
        self.wire = wire
        self.source = source
        self.folder: Archive | None = None
        self.absent: set[str] = set()
        self.external_files: set[Blob] = set()
        self.checksums: set[Checksum] = set()

    def dense(self, message: range) -> tuple[str, Tensor | None]:
        """Returns a tensor's name and the tensor, which is None for an array of text."""
        fields = self.wire.grouped(message)
        name = self.wire.text(fields[NAME][-1]) if NAME in fields else ""
        code = fields[DATA_TYPE][-1]
        shape = self._shape(fields.get(DIMS, []))
        if code == TEXT:
            return name, None
        if code not in DATA_TYPES:
            return name, of_unknown_type(f"ONNX type {int(code)}", shape)
        dtype = DATA_TYPES[code]
        if EXTERNAL_DATA in fields:
            return name, self._external(fields[EXTERNAL_DATA], dtype, shape)
        data = self._data(fields, dtype)
        if data.size > byte_count(dtype, shape):
            raise ValueError(f"{name} has more values than its shape")
        return name, stored(dtype, shape, data, 0)

    def sparse(self, message: range) -> tuple[str, Tensor | None]:
        """Returns a sparse tensor's name and the dense tensor that it stands for, as ONNX treats it."""
        fields = self.wire.grouped(message)
        name, values = self.dense(fields[SPARSE_VALUES][-1])
        _, indices = self.dense(fields[SPARSE_INDICES][-1])
        if values is None or indices is None:
            return name, None
        shape = self._shape(fields.get(SPARSE_DIMS, []))
        for part in (values, indices):
            if isinstance(part.data, Absent):
                return name, replace(values, shape=shape, data=Absent(byte_count(values.dtype, shape), part.data.code))
        return name, replace(values, shape=shape, data=_scattered(values, indices, shape))

    def _shape(self, dims: list[Any]) -> Shape:
        return tuple(islice(self.wire.numbers(dims), 100))

    def _data(self, fields: dict[int, list[Any]], dtype: DType) -> Blob:
        if ranges := fields.get(RAW) or fields.get(FLOATS) or fields.get(DOUBLES):
            whole = [self.wire.part(where) for where in ranges if where.stop <= self.source.blob.size]
            return whole[0] if len(whole) == 1 else Joined(whole)
        numbers = self.wire.numbers(fields.get(INT32S) or fields.get(INT64S) or fields.get(UINT64S) or [])
        runs = iter(lambda: np.fromiter(islice(numbers, 1 << 16), np.uint64).astype(f"u{dtype.size}").tobytes(), b"")
        return spill(runs)

    def _external(self, entries: list[range], dtype: DType, shape: Shape) -> Tensor:
        pairs = map(self.wire.grouped, entries)
        place = {self.wire.text(pair[1][0]): self.wire.text(pair[2][0]) for pair in pairs if 2 in pair}
        if self.folder is None:
            self.folder = self.source.siblings()
        file = self.folder.find(place["location"])
        if file is None:
            self.absent.add(place["location"])
            return Tensor(dtype, shape, Absent(byte_count(dtype, shape), "missing-shard"))
        self.external_files.add(file)
        if place.get("checksum"):  # of the whole file
            self.checksums.add(Checksum(file, int(place["checksum"], 16), "sha1"))
        return stored(dtype, shape, file, int(place.get("offset", 0)))


def _scattered(values: Tensor, indices: Tensor, shape: Shape) -> Blob:
    """Gives a sparse tensor's dense bytes.

    Its indices ascend, and are flat or one row of coordinates for each value.
    """
    item = values.dtype.size
    size = byte_count(values.dtype, shape)
    limits.enforce(indices.data.size, limits.HEADER_BYTES, "bytes in the index of a sparse tensor")
    if indices.dtype.name != "int64" or values.dtype.block != 1:
        raise ValueError("a sparse tensor of the wrong types")
    places = indices.values().reshape(indices.shape)
    if places.ndim == 2:
        places = np.asarray(np.ravel_multi_index(tuple(places.T), shape))
    bounds = np.concatenate([[-1], places, [size // item]])
    if places.shape != values.shape or (np.diff(bounds) <= 0).any():
        raise ValueError("the indices of a sparse tensor do not fit it")

    def make(start: int, stop: int) -> bytes:
        first, last = map(int, np.searchsorted(places, [start, stop]))
        dense = np.zeros((stop - start, item), np.uint8)
        given = values.data.read(first * item, (last - first) * item)
        dense[places[first:last] - start] = np.frombuffer(given, np.uint8).reshape(-1, item)
        return dense.tobytes()

    return Computed(size, item, make)
