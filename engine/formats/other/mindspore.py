"""Reads MindSpore's .ckpt: protobuf messages of one entry each, laid end to end, and perhaps a CRC after them."""

import io
from dataclasses import dataclass, field
from typing import Any

from ...base import limits
from ...base.frameworks import MINDSPORE
from ...base.wording import short_list
from ...core.blobs import Absent, Blob, Joined
from ...core.checkpoint import Checkpoint
from ...core.checksums import Checksum
from ...core.dtypes import BY_MINDSPORE, DTYPES
from ...core.tensor import Tensor, byte_count
from ..damage import ends_in_zeros, fixed_by_export, lost_names, with_cut, with_finding, with_loss
from ..reader import FileReader, Format
from ..source import Source, small
from ..unknown_types import of_unknown_type
from .protobuf import Wire, read_varint

FORMAT = Format("mindspore", "MindSpore", loader="mindspore.load_checkpoint")
TRAILER, TRAILER_SIZE = b"crc_num", 17
UNPARSED = "ValueError: Failed to read the checkpoint file. The file may be corrupted."


@dataclass
class _Entry:
    """A tensor over 512 MiB is several adjacent entries, each with the full shape."""

    name: str
    shape: tuple[int, ...] = ()
    dtype: str = ""
    slices: list[Blob] = field(default_factory=list)


def matches(source: Source) -> bool:
    head = io.BytesIO(source.head)
    try:
        if head.read(1) != b"\n":
            return False
        size = read_varint(head)
        if head.read(1) != b"\n":
            return False
        length = read_varint(head)
        is_name = length < min(size, 2000) and head.read(length).decode().isprintable()
        return is_name and head.read(1) in (b"\x12", b"\x1a")
    except (EOFError, ValueError):
        return False


def read(source: Source) -> Checkpoint:
    blob = source.blob
    checksums = []
    trailer = blob.peek(blob.size - TRAILER_SIZE, TRAILER_SIZE)
    if trailer.startswith(TRAILER):
        blob = blob.part(0, blob.size - TRAILER_SIZE)
        checksums = [Checksum(blob, int.from_bytes(trailer[len(TRAILER) :]))]
    entries, cut = _entries(Wire(blob))
    tree: dict[str, Any] = {}
    replaced: dict[str, Any] = {}  # when a name returns, MindSpore takes the later tensor
    for entry in entries:
        if entry.name in tree and entry.dtype:
            replaced[f"{entry.name} (earlier {len(replaced)})"] = tree[entry.name]
        is_at_the_cut = cut and entry is entries[-1]
        if entry.dtype:
            tree[entry.name] = _value(entry, is_at_the_cut)
        elif not is_at_the_cut:  # The field that gives its type is damaged.
            tree[entry.name] = Tensor(DTYPES["uint8"], (0,), Absent(0, "damaged"))
    checkpoint = Checkpoint(
        FORMAT.name, tree, left_behind=replaced, checksums=tuple(checksums), ordered=True, framework=MINDSPORE
    )
    unknown = "The format has no index, so whatever came after the damage cannot be named."
    checkpoint = with_cut(checkpoint, cut, unknown, UNPARSED)
    if lost_names(checkpoint, "damaged"):
        silent = "Their type is missing, or their bytes do not fit their shape. MindSpore may not notice that."
        checkpoint = with_loss(checkpoint, "damaged", "Some tensors are damaged", silent)
    if odd := [e.name for e in entries if e.dtype in BY_MINDSPORE and not BY_MINDSPORE[e.dtype].mindspore]:
        title = "MindSpore cannot load a dtype that it saved"
        detail = f"Only another format can hold {short_list(odd)}."
        checkpoint = with_finding(checkpoint, fixed_by_export("unloadable-dtype", title, detail, "Convert"))
    return checkpoint


def _entries(wire: Wire) -> tuple[list[_Entry], bool]:
    entries: list[_Entry] = []
    try:
        for number, message in wire.fields():
            if number != 1:
                raise ValueError("not a checkpoint entry")
            limits.enforce(len(entries), limits.TENSORS, "tensors")
            name = ""
            for part, value in wire.fields(message):
                if part == 1:
                    name = wire.text(value)
                elif part == 2:
                    if not entries or entries[-1].name != name:
                        entries.append(_Entry(name))
                    _read_tensor(wire, value, entries[-1])
                elif part == 3:
                    _read_map(wire, value, name, entries)
                else:
                    raise ValueError("an entry has an unknown field")
    except (EOFError, ValueError, TypeError, AttributeError) as error:
        if entries and entries[-1].slices and not isinstance(error, EOFError) and ends_in_zeros(entries[-1].slices[-1]):
            entries[-1].slices = []
        return entries, True
    return entries, False


def _read_tensor(wire: Wire, message: range, entry: _Entry) -> None:
    dims: list[int] = []
    for number, value in wire.fields(message):
        if number == 1:
            dims += wire.numbers([value])
        elif number == 2:
            entry.shape = () if dims == [0] else tuple(dims)
            entry.dtype = wire.text(value)
        elif number == 3:
            entry.slices.append(wire.part(value))


def _read_map(wire: Wire, message: range, name: str, entries: list[_Entry]) -> None:
    """Reads a MapParameter as its three tensors. Repeated entries add rows to each."""
    earlier = {entry.name: entry for entry in entries[-3:]}
    for role, (_, tensor) in zip(("keys", "values", "status"), wire.fields(message), strict=False):
        entry = _Entry(f"{name}.{role}")
        _read_tensor(wire, tensor, entry)
        first = earlier.get(entry.name)
        if first and first.shape and entry.shape:
            first.shape = (first.shape[0] + entry.shape[0], *first.shape[1:])
            first.slices += entry.slices
        else:
            entries.append(entry)


def _value(entry: _Entry, at_the_cut: bool) -> Any:
    data = entry.slices[0] if len(entry.slices) == 1 else Joined(entry.slices)
    if entry.dtype == "str":
        return small(data).decode("utf-32-le").rstrip("\0")
    if at_the_cut and entry.dtype not in BY_MINDSPORE:
        return None
    dtype = BY_MINDSPORE.get(entry.dtype) or DTYPES.get(entry.dtype)
    if dtype is None:
        return of_unknown_type(entry.dtype, entry.shape)
    size = byte_count(dtype, entry.shape)
    return Tensor(
        dtype, entry.shape, data if data.size == size else Absent(size, "truncated" if at_the_cut else "damaged")
    )


READER = FileReader(matches, read, formats=(FORMAT,))
