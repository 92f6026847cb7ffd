"""Reads Flax's msgpack. Its maps and array headers are stepped through here, as the library buffers whole arrays."""

import re
from typing import Any

from ...base import limits
from ...base.frameworks import FLAX
from ...base.progress import allow_cancel
from ...core.blobs import Blob, Joined
from ...core.checkpoint import Checkpoint
from ...core.tensor import Tensor
from ..arrays import array_value, with_training_state_apart
from ..containers.members import with_left_out
from ..damage import not_a_checkpoint, with_cut
from ..reader import FileReader, Format
from ..source import Source

FORMAT = Format("flax", "Flax", loader="flax.serialization.msgpack_restore", suffixes=(".msgpack",))
_START = re.compile(rb"([\x81-\x8f]|\xde..|\xdf....)([\xa1-\xbf]|\xd9.)[ -~]", re.S)
_LENGTH_BYTES = {0xC7: 1, 0xC8: 2, 0xC9: 4, 0xC4: 1, 0xC5: 2, 0xC6: 4}  # extensions, then binaries
_FIXED_EXTENSIONS = range(0xD4, 0xD9)
ARRAY, SCALAR = 1, 3
CHUNKED = "__msgpack_chunked_array__"


def matches(source: Source) -> bool:
    return bool(_START.match(source.head))


def read(source: Source) -> Checkpoint:
    reader = _Reader(source.blob)
    try:
        cut = reader.read((), 0) > source.blob.size
    except EOFError:
        cut = True
    values = _with_chunks_joined(reader.values)
    if not any(isinstance(value, Tensor) for value in values.values()):
        raise not_a_checkpoint("The file is not a checkpoint", "It starts like msgpack, but holds no arrays.")
    checkpoint = Checkpoint(FORMAT.name, with_training_state_apart(values), framework=FLAX)
    return with_cut(with_left_out(checkpoint, reader.others, "It is a msgpack extension that is no array"), cut)


class _Reader:
    def __init__(self, blob: Blob) -> None:
        self.blob = blob
        self.file = blob.open()
        self.values: dict[str, Any] = {}
        self.others: list[str] = []

    def read(self, path: tuple[str, ...], position: int) -> int:
        allow_cancel()
        limits.enforce(len(path), limits.NESTING, "levels of nesting")
        limits.enforce(len(self.values), limits.TENSORS, "tensors")
        code = self._byte(position)
        if 0x80 <= code <= 0x8F or code in (0xDE, 0xDF):
            count, position = self._unpack(position, "read_map_header")
            for _ in range(count):
                key, position = self._unpack(position)
                position = self.read((*path, str(key)), position)
            return position
        if 0xC7 <= code <= 0xC9 or code in _FIXED_EXTENSIONS:
            size, start = self._length(position)
            kind = self._byte(start)
            if kind not in (ARRAY, SCALAR):
                self.others.append("/".join(path))
            else:
                shape, after = self._unpack(self._unpack(start + 1, "read_array_header")[1])
                dtype, after = self._unpack(after)
                length, after = self._length(after)
                data = self.blob.part(after, min(length, self.blob.size - after))
                array = array_value(dtype, tuple(shape), data)
                self.values["/".join(path)] = array if kind == ARRAY or array.is_absent else array.values()[0].item()
            return start + 1 + size
        if 0x90 <= code <= 0x9F or code in (0xDC, 0xDD):
            count, position = self._unpack(position, "read_array_header")
            for index in range(count):
                position = self.read((*path, str(index)), position)
            return position
        self.values["/".join(path)], position = self._unpack(position)
        return position

    def _byte(self, position: int) -> int:
        self.file.seek(position)
        if not (byte := self.file.read(1)):
            raise EOFError
        return byte[0]

    def _length(self, position: int) -> tuple[int, int]:
        code = self._byte(position)
        if code in _FIXED_EXTENSIONS:
            return 1 << (code - _FIXED_EXTENSIONS.start), position + 1
        return int.from_bytes(self.file.read(_LENGTH_BYTES[code])), position + 1 + _LENGTH_BYTES[code]

    def _unpack(self, position: int, what: str = "unpack") -> tuple[Any, int]:
        import msgpack

        self.file.seek(position)
        unpacker = msgpack.Unpacker(self.file, read_size=256, max_buffer_size=1 << 22, ext_hook=lambda _, data: data)
        try:
            return getattr(unpacker, what)(), position + unpacker.tell()
        except msgpack.OutOfData:
            raise EOFError from None
        except msgpack.UnpackException as error:
            raise ValueError(repr(error)) from error


def _with_chunks_joined(values: dict[str, Any]) -> dict[str, Any]:
    """Joins each array over 1 GiB, which Flax stores as a map of its shape and its chunks."""
    for name in [key.removesuffix(f"/{CHUNKED}") for key in values if key.endswith(f"/{CHUNKED}")]:
        parts = {key[len(name) + 1 :]: values.pop(key) for key in list(values) if key.startswith(f"{name}/")}
        shape = [value for key, value in parts.items() if key.startswith("shape/")]
        chunks = [value for key, value in parts.items() if key.startswith("chunks/")]
        if any(chunk.is_absent for chunk in chunks):
            raise EOFError
        values[name] = array_value(chunks[0].dtype.name, tuple(shape), Joined([chunk.data for chunk in chunks]))
    return values


READER = FileReader(matches, read, formats=(FORMAT,))
