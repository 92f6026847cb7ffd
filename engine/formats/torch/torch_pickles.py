"""Reads the pickle inside each of torch's containers, given where that container keeps its storages."""

import pickle
import re
import struct
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from ...base.lazy_pattern import lazy_pattern
from ...core.blobs import Absent, Blob
from ...core.dtypes import DType
from ..containers.zips import SIGNATURE, open_zip
from ..damage import ends_in_zeros, untrusted_index
from ..pickles.machine import Name, Pickle, unpickle
from ..pickles.notes import Notes
from ..pickles.plain import Converter
from ..pickles.torch_values import Storage, storage_dtype
from ..pickles.vetting import is_dangerous
from ..source import Archive

MAGIC = 0x1950A86A20F9469CFC6C
_BINARY_MAGIC = re.escape(MAGIC.to_bytes(10, "little"))
_LEGACY = lazy_pattern(rb"(\x80[\2-\5](\x95.{8})?\x8a\x0a%s|L%dL\n)\." % (_BINARY_MAGIC, MAGIC), re.S)
_PROTOCOL_0_ID = lazy_pattern(r"\('storage', <class '([\w.]+)\.(\w+)'>, '(\w+)', '([\w:]+)', (\d+)(, None)?\)")
LONGEST_DESCRIPTOR = 24


@dataclass(slots=True)
class StorageId:
    dtype: DType
    key: str
    device: str
    size: int
    view: tuple[Any, ...] | None


def is_legacy(head: bytes) -> bool:
    return bool(_LEGACY.match(head))


def storage_id(pid: Any) -> StorageId | None:
    if isinstance(pid, str) and (match := _PROTOCOL_0_ID.fullmatch(pid)):  # protocol 0 can only write it as text
        pid = ("storage", Name(match[1], match[2]), match[3], match[4], int(match[5]))
    if pid[0] != "storage":
        return None
    kind, key, device, count = pid[1:5]
    if not (type(key) in (str, int) and isinstance(device, str) and type(count) is int and count >= 0):
        raise ValueError("a malformed storage id")
    dtype = storage_dtype(kind)
    return StorageId(dtype, str(key), device, count * dtype.size, pid[5] if len(pid) > 5 else None)


def converter(notes: Notes, find: Callable[[StorageId], Storage]) -> Converter:
    def persistent(pid: Any) -> Any:
        if stored := storage_id(pid):
            return find(stored)
        if pid[0] == "module" and isinstance(pid[1], Name):  # a model's class, with its source text
            return str(pid[1])
        raise ValueError("the pickle refers to something outside the file")

    return Converter(notes, persistent, nested)


def no_storages(stored: StorageId) -> Storage:
    """Gives an absent storage, for a pickle that has been parted from its container."""
    return Storage(stored.dtype, Absent(stored.size), stored.device)


def read_zipped(archive: Archive, notes: Notes, name: str = "data") -> Any:
    index = archive.members[f"{name}.pkl"]
    if not all(checksum.holds() for checksum in index.checksums):  # a flipped bit there can change a name
        raise untrusted_index(f"The file's index ({name}.pkl)")
    big_endian = "byteorder" in archive and archive["byteorder"].peek(0, 3) == b"big"

    def find(stored: StorageId) -> Storage:
        member = archive.members.get(f"{name}/{stored.key}")
        if not member:
            return no_storages(stored)
        # A partial record that runs on past its own length has been overwritten, not cut.
        if archive.cut and not member.crc and member.blob.size > stored.size + LONGEST_DESCRIPTOR:
            return no_storages(stored)
        return Storage(stored.dtype, member.blob, stored.device, member.checksums, big_endian)

    return converter(notes, find).plain(unpickle(index.blob))


def legacy_pickles(blob: Blob, locate: bool = False) -> list[Pickle]:
    """Returns the first four pickles: the magic number, the version, facts about the system, and the object."""
    pickles: list[Pickle] = []
    for _ in range(4):
        pickles.append(unpickle(blob, pickles[-1].end if pickles else 0, locate))
    return pickles


def read_legacy(blob: Blob, notes: Notes) -> tuple[Any, int]:
    """Returns the file's contents, or a Storage if that is all it holds, and the offset at which they end."""
    *preamble, main = legacy_pickles(blob)
    ids = {stored.key: stored for stored in map(storage_id, main.references) if stored}
    try:
        keys = unpickle(blob, main.end)
    except EOFError:
        keys = Pickle([], blob.size, set(), set(), [])
    listed = [ids[key] for key in keys.value if isinstance(key, str)]
    places = _legacy_storages(blob, keys.end, listed)

    def find(stored: StorageId) -> Storage:
        if (data := places.get(stored.key)) is None:
            return no_storages(stored)
        if stored.view:
            start = min(stored.view[1] * stored.dtype.size, data.size)
            data = data.part(start, min(stored.view[2] * stored.dtype.size, data.size - start))
        return Storage(stored.dtype, data, stored.device)

    reader = converter(notes, find)
    for other in (*preamble, keys):  # torch unpickles these too, so they can carry code as well
        reader.note(other)
    tree = reader.plain(main)
    storage = reader.convert(main.value)
    end = keys.end + sum(8 + stored.size for stored in listed)
    return storage if isinstance(storage, Storage) else tree, end


def _legacy_storages(blob: Blob, position: int, ids: list[StorageId]) -> dict[str, Blob]:
    places: dict[str, Blob] = {}
    for stored in ids:
        if len(count := blob.peek(position, 8)) < 8:
            break
        if struct.unpack("<q", count)[0] * stored.dtype.size != stored.size:
            if places and ends_in_zeros(next(reversed(places.values()))):
                places.popitem()
            break
        places[stored.key] = blob.part(position + 8, min(stored.size, blob.size - position - 8))
        position += 8 + stored.size
    return places


def torch_root(archive: Archive) -> str | None:
    """Returns the folder of a torch archive that holds data.pkl, if there is just one."""
    indexes = [name for name in archive if "data.pkl" in name and name.rpartition("/")[2] == "data.pkl"]
    return indexes[0].removesuffix("data.pkl").rstrip("/") if len(indexes) == 1 else None


def nested(blob: Blob, notes: Notes) -> Any:
    """Returns the contents of a checkpoint that a pickle holds as bytes, or None if the bytes are no checkpoint."""
    head = blob.peek(0, 32)
    if is_legacy(head):
        return read_legacy(blob, notes)[0]
    if head.startswith(SIGNATURE):
        archive = open_zip(blob)
        root = torch_root(archive)
        if root is not None:
            return read_zipped(archive.under(root), notes)
    inner = nested_pickle(blob)
    return converter(notes, no_storages).plain(inner) if inner else None


def nested_pickle(blob: Blob) -> Pickle | None:
    """Returns these bytes as a pickle if they are one that holds tensors or code. Any others are just bytes."""
    if blob.peek(0, 1) != b"\x80" or blob.peek(blob.size - 1, 1) != b".":
        return None
    try:
        loaded = unpickle(blob)
    except (EOFError, ValueError, LookupError, TypeError, AttributeError, pickle.PickleError):
        return None
    telling = any(name.module.startswith(("torch", "numpy")) or is_dangerous(name) for name in loaded.names)
    return loaded if telling and loaded.end == blob.size else None
