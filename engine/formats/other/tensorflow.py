"""Reads TensorFlow's tensor bundle: NAME.index, a sorted table of protobuf entries, beside NAME.data-* files."""

import io
import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from ...base import limits
from ...base.findings import Refusal
from ...base.frameworks import KERAS
from ...base.wording import short_list
from ...core.blobs import Absent, Blob, Memory
from ...core.checkpoint import Checkpoint
from ...core.checksums import Checksum
from ...core.dtypes import DTYPES
from ...core.tensor import Tensor, byte_count, stored
from ..arrays import with_training_state_apart
from ..containers.members import with_left_out
from ..damage import lost_names, not_a_checkpoint, untrusted_index, with_cut, with_loss
from ..reader import FileReader, Format
from ..source import Source, member_source, small
from ..unknown_types import of_unknown_type
from .protobuf import Wire, read_varint

FORMAT = Format("tensorflow", "TensorFlow", loader="tf.train.load_checkpoint")
TABLE_MAGIC = (0xDB4775248B80FB57).to_bytes(8, "little")
FOOTER = 48
DATA_FILE = re.compile(r"(.*)\.data-\d{5}-of-\d{5}")
DATA_TYPES = {
    **dict(enumerate(["float32", "float64", "int32", "uint8", "int16", "int8"], 1)),
    8: "complex64",
    9: "int64",
    10: "bool",
    14: "bfloat16",
    17: "uint16",
    18: "complex128",
    19: "float16",
    22: "uint32",
    23: "uint64",
    24: "float8_e5m2",
    25: "float8_e4m3fn",
}
NO_NUMBERS = (7, 20, 21)  # string, resource and variant


def is_index(source: Source) -> bool:
    return source.blob.size >= FOOTER and source.blob.peek(source.blob.size - 8, 8) == TABLE_MAGIC


def is_data(source: Source) -> bool:
    """Recognises a data file by its name alone, since it holds nothing but values."""
    return bool(DATA_FILE.fullmatch(source.name))


def read_data(source: Source) -> Checkpoint:
    index = DATA_FILE.sub(r"\1.index", source.name)
    folder = source.siblings()
    if index not in folder:
        raise Refusal.of(
            "missing-shard", f"TensorFlow's {index} is missing", "Only that file has the names and shapes."
        )
    return read_index(member_source(folder, index))


def read_index(source: Source) -> Checkpoint:
    folder = source.siblings()
    shards = 1
    absent = set()
    texts = []
    tensors: dict[str, Tensor] = {}
    for key, value in _table(source.blob):
        limits.enforce(len(tensors), limits.TENSORS, "tensors")
        wire = Wire(Memory(value))
        fields = wire.grouped(range(len(value)))
        if not key:
            shards = fields.get(1, [1])[0]
        elif 7 in fields:
            raise not_a_checkpoint("The checkpoint has partitioned variables, which are not read here")
        elif fields[1][0] in NO_NUMBERS:
            texts.append(key.decode())
        else:
            file = f"{source.name.removesuffix('.index')}.data-{fields.get(3, [0])[0]:05}-of-{shards:05}"
            if file not in folder:
                absent.add(file)
            tensors[key.decode()] = _tensor(wire, fields, folder.get(file))
    slots = {name: tensors.pop(name) for name in list(tensors) if "/.OPTIMIZER_SLOT/" in name}
    tree = with_training_state_apart(tensors | {f"optimizer/{name}": slot for name, slot in slots.items()})
    checkpoint = with_cut(Checkpoint(FORMAT.name, tree, framework=KERAS))
    checkpoint = with_left_out(checkpoint, texts, "It is text or an object, such as the graph of the model's objects")
    if lost_names(checkpoint, "missing-shard"):
        checkpoint = with_loss(checkpoint, "missing-shard", f"A data file is missing: {short_list(sorted(absent))}")
    return checkpoint


def _tensor(wire: Wire, fields: dict[int, list[Any]], data: Blob | None) -> Tensor:
    axes = wire.grouped(fields[2][0]).get(2, ()) if 2 in fields else ()
    shape = tuple(wire.grouped(axis).get(1, [0])[0] for axis in axes)
    if fields[1][0] not in DATA_TYPES:
        return of_unknown_type(f"TensorFlow type {int(fields[1][0])}", shape)
    dtype = DTYPES[DATA_TYPES[fields[1][0]]]
    if data is None:
        return Tensor(dtype, shape, Absent(byte_count(dtype, shape), "missing-shard"))
    tensor = stored(dtype, shape, data, fields.get(4, [0])[0])
    if 6 not in fields or tensor.is_absent:
        return tensor
    return replace(tensor, checksums=(_checksum(tensor.data, wire.raw(fields[6][0])),))


def _checksum(data: Blob, masked: bytes) -> Checksum:
    """Recovers a CRC, which LevelDB stores rotated and with a constant added."""
    rotated = (int.from_bytes(masked, "little") - 0xA282EAD8) & 0xFFFFFFFF
    return Checksum(data, (rotated >> 17 | rotated << 15) & 0xFFFFFFFF, "crc32c")


def _table(blob: Blob) -> Iterator[tuple[bytes, bytes]]:
    footer = io.BytesIO(blob.read(blob.size - FOOTER, FOOTER))
    _, _, offset, size = (read_varint(footer) for _ in range(4))
    reached = 0
    for _, value in _block(blob, offset, size):
        handle = io.BytesIO(value)
        start = read_varint(handle)
        length = read_varint(handle)
        if start < reached:
            raise ValueError("the table's blocks overlap")
        reached = start + length
        yield from _block(blob, start, length)


def _block(blob: Blob, offset: int, size: int) -> Iterator[tuple[bytes, bytes]]:
    """Gives a block's entries.

    Each key shares a prefix with the one before, and a list of restart points comes last.
    """
    data = small(blob.part(offset, size + 1))
    if not _checksum(Memory(data), blob.part(offset + size + 1, 4).peek(0, 4)).holds():
        raise untrusted_index("The file's index")
    if data[-1]:
        raise ValueError("the index is compressed")
    end = size - 4 * (int.from_bytes(data[-5:-1], "little") + 1)
    file = io.BytesIO(data)
    key = b""
    while file.tell() < end:
        shared, fresh, length = (read_varint(file) for _ in range(3))
        key = key[:shared] + file.read(fresh)
        yield key, file.read(length)


INDEX_READER = FileReader(is_index, read_index, formats=(FORMAT,))
DATA_READER = FileReader(is_data, read_data, formats=(FORMAT,))
