"""Reads GGUF with the gguf library's tables. Its own reader maps the whole file, and fails on a cut one."""

import struct
from typing import Any

from ...base import limits
from ...base.frameworks import GGML
from ...base.progress import cancellable
from ...core.blobs import Blob
from ...core.checkpoint import Checkpoint
from ...core.dtypes import BY_SAFETENSORS, packed_type
from ...core.shape import Shape
from ...core.tensor import Tensor, stored
from ..containers.members import with_left_out, with_trailing_bytes
from ..damage import not_a_checkpoint, with_cut
from ..reader import FileReader, Format
from ..source import Source
from ..unknown_types import of_unknown_type

FORMAT = Format("gguf", "GGUF", loader="llama.cpp", suffixes=(".gguf",))
NUMBERS = {0: "B", 1: "b", 2: "H", 3: "h", 4: "I", 5: "i", 6: "f", 7: "?", 10: "Q", 11: "q", 12: "d"}
TEXT, ARRAY = 8, 9
SHOWN = 64  # items kept of a long array, such as a vocabulary


def matches(source: Source) -> bool:
    return source.head.startswith(b"GGUF")


def read(source: Source) -> Checkpoint:
    header = _Header(source)
    tensor_count = header.number(header.length)
    entry_count = header.number(header.length)
    limits.enforce(max(tensor_count, entry_count), limits.TENSORS, "tensors")
    metadata = {header.text(): header.value(header.number("I")) for _ in cancellable(range(entry_count))}
    listed = []
    for _ in cancellable(range(tensor_count)):
        name = header.text()
        rank = header.number("I")
        limits.enforce(rank, limits.RANK, "axes in one tensor")
        shape = tuple(reversed([header.number(header.length) for _ in range(rank)]))
        listed.append((name, header.number("I"), shape, header.number("Q")))
    alignment = int(metadata.get("general.alignment", 32))
    start = header.file.tell() + -header.file.tell() % alignment
    tensors = {name: _tensor(code, shape, source.blob, start + offset) for name, code, shape, offset in listed}
    if len(tensors) < len(listed):
        raise ValueError("two tensors have one name")
    checkpoint = Checkpoint(FORMAT.name, tensors, metadata=metadata, framework=GGML)
    if not any(tensor.is_absent for tensor in tensors.values()):
        end = max((start + offset + tensors[name].data.size for name, _, _, offset in listed), default=start)
        if source.blob.size != end + -end % alignment:  # Most writers pad the last tensor too.
            checkpoint = with_trailing_bytes(checkpoint, source.blob, end)
    if any(key.startswith("tokenizer.") for key in metadata):
        checkpoint = with_left_out(checkpoint, ["(tokenizer)"], "It lies in the GGUF header, which no export has")
    return with_cut(checkpoint)


def _tensor(code: int, shape: Shape, file: Blob, offset: int) -> Tensor:
    import gguf

    if code not in gguf.GGML_QUANT_SIZES:
        return of_unknown_type(f"GGML type {code}", shape)
    kind = gguf.GGMLQuantizationType(code)
    block, size = gguf.GGML_QUANT_SIZES[kind]
    dtype = BY_SAFETENSORS.get(kind.name) or packed_type(kind.name, size, block)
    return stored(dtype, shape, file, offset)


class _Header:
    def __init__(self, source: Source) -> None:
        self.blob = source.blob
        self.file = source.blob.open()
        self.file.seek(4)
        version = self.number("I")
        if version not in (1, 2, 3):
            raise not_a_checkpoint("A GGUF file that is big-endian or of an unknown version")
        self.length = "I" if version == 1 else "Q"

    def take(self, size: int) -> bytes:
        if self.file.tell() + size > self.blob.size:
            raise EOFError
        limits.enforce(self.file.tell() + size, limits.HEADER_BYTES, "bytes in a header")
        return self.file.read(size)

    def number(self, code: str) -> Any:
        return struct.unpack(f"<{code}", self.take(struct.calcsize(f"<{code}")))[0]

    def text(self) -> str:
        return self.take(self.number(self.length)).decode(errors="replace")

    def value(self, kind: int, depth: int = 0) -> Any:
        limits.enforce(depth, limits.NESTING, "levels of nesting")
        if kind != ARRAY:
            return self.text() if kind == TEXT else self.number(NUMBERS[kind])
        inner = self.number("I")
        count = self.number(self.length)
        items = [self.value(inner, depth + 1) for _ in range(min(count, SHOWN))]
        if inner in NUMBERS:
            self.take((count - len(items)) * struct.calcsize(f"<{NUMBERS[inner]}"))
        else:
            for _ in range(count - len(items)):
                self.value(inner, depth + 1)
        if count > SHOWN:
            items.append(f"… {count - SHOWN:,} more")
        return items


READER = FileReader(matches, read, formats=(FORMAT,))
