"""ONNX initializers. onnx.load would hold the whole model in memory, so its protobuf is walked instead."""

from itertools import islice
from typing import Any

import numpy as np

from ..base import limits
from ..base.frameworks import ONNX
from ..core.blobs import Absent, Blob, Joined
from ..core.checkpoint import Checkpoint
from ..core.dtypes import DTYPES, DType
from ..core.scratch import spill
from ..core.tensor import Tensor, byte_count, stored
from .damage import lost_names, with_cut, with_loss
from .source import Archive, Source
from .wire import Wire

_NAMES = """float32 uint8 int8 uint16 int16 int32 int64 text bool float16 float64 uint32 uint64 complex64 complex128
bfloat16 float8_e4m3fn float8_e4m3fnuz float8_e5m2 float8_e5m2fnuz uint4x2 int4x2 float4_e2m1x2 float8_e8m0fnu"""
DATA_TYPES = {
    code: DTYPES.get(name) or DType(name, 1, "packed", block=2) for code, name in enumerate(_NAMES.split(), 1)
}
TEXT = 8
GRAPH = 7
NODE, INITIALIZER = 1, 5


def matches(source: Source) -> bool:
    if source.head[:1] != b"\x08":
        return False
    try:
        return any(number == GRAPH and isinstance(v, range) for number, v in islice(Wire(source.blob).fields(), 12))
    except (EOFError, ValueError):
        return False


def read(source: Source) -> Checkpoint:
    graph, cut = _Graph(source), False
    try:
        for number, value in graph.wire.fields():
            if number == GRAPH:
                graph.read(value, 0)
            cut = isinstance(value, range) and value.stop > source.blob.size
    except EOFError:
        cut = True
    # Some exporters keep every weight in a Constant node.
    tree, left = (graph.initializers, graph.constants) if graph.initializers else (graph.constants, None)
    checkpoint = with_cut(Checkpoint("onnx", tree, left_behind=left, framework=ONNX), cut)
    if lost_names(checkpoint, "missing-shard"):
        title = f"External data is not in the model's folder: {', '.join(sorted(graph.absent))}"
        checkpoint = with_loss(checkpoint, "missing-shard", title)
    return checkpoint


class _Graph:
    def __init__(self, source: Source) -> None:
        self.source, self.wire = source, Wire(source.blob)
        self.initializers: dict[str, Tensor] = {}
        self.constants: dict[str, Tensor] = {}
        self.absent: set[str] = set()
        self.folder: Archive | None = None

    def read(self, graph: range, depth: int) -> None:
        limits.enforce(depth, limits.NESTING, "levels of nesting")
        for number, value in self.wire.fields(graph):
            limits.enforce(len(self.initializers) + len(self.constants), limits.TENSORS, "tensors")
            if number == INITIALIZER:
                self._add(self.initializers, value, None)
            elif number == NODE:
                node = self.wire.grouped(value)
                for attribute in map(self.wire.grouped, node.get(5, ())):
                    for tensor in attribute.get(5, ()):
                        self._add(self.constants, tensor, self.wire.text(node[2][0]))
                    for subgraph in attribute.get(6, ()):
                        self.read(subgraph, depth + 1)

    def _add(self, tensors: dict[str, Tensor], message: range, name: str | None) -> None:
        fields = self.wire.grouped(message)
        if fields[2][-1] == TEXT:
            return
        dtype, shape = DATA_TYPES[fields[2][-1]], tuple(islice(self.wire.numbers(fields.get(1, [])), 100))
        name = name or self.wire.text(fields[8][-1])
        name = f"{name} ({len(tensors)})" if name in tensors else name  # branches of an If may reuse a name
        if 13 in fields:
            tensors[name] = self._external(fields[13], dtype, shape)
        else:
            tensors[name] = stored(dtype, shape, self._data(fields, dtype), 0)

    def _data(self, fields: dict[int, list[Any]], dtype: DType) -> Blob:
        if ranges := fields.get(9) or fields.get(4) or fields.get(10):  # raw bytes, floats, doubles
            whole = [self.wire.part(where) for where in ranges if where.stop <= self.source.blob.size]
            return whole[0] if len(whole) == 1 else Joined(whole)
        numbers = self.wire.numbers(fields.get(5) or fields.get(7) or fields.get(11) or [])
        runs = iter(lambda: np.fromiter(islice(numbers, 1 << 16), np.uint64).astype(f"u{dtype.size}").tobytes(), b"")
        return spill(runs)

    def _external(self, entries: list[range], dtype: DType, shape: tuple[int, ...]) -> Tensor:
        pairs = map(self.wire.grouped, entries)
        place = {self.wire.text(pair[1][0]): self.wire.text(pair[2][0]) for pair in pairs if 2 in pair}
        self.folder = self.folder or self.source.siblings()
        if (file := place["location"].removeprefix("./")) in self.folder:
            return stored(dtype, shape, self.folder[file], int(place.get("offset", 0)))
        self.absent.add(file)
        return Tensor(dtype, shape, Absent(byte_count(dtype, shape), "missing-shard"))
