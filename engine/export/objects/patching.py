"""Copies a pickled checkpoint, and mends its device tags, its classes' names and its old layers on the way."""

import pickle
import re
import struct
import tempfile
import zipfile
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, BinaryIO

from ...base.findings import Refusal
from ...base.progress import report
from ...core.blobs import CHUNK, Blob, Joined, Memory
from ...core.checksums import checksum_finding
from ...core.scratch import spill
from ...formats.containers.archives import SIGNATURE, open_zip
from ...formats.pickles.machine import PERSISTENT, Call, Name, Pickle, unpickle
from ...formats.source import small
from ...formats.torch.torch_pickles import is_legacy, nested_pickle, torch_root
from ...formats.torch.torchscript import DEVICE_IN_CODE, code_files
from ..writers.pickling import steps_of_scalar
from ..writers.torch_files import add_record
from .graph import class_of, entries_of, main_pickle
from .old_layers import attributes_to_set, name_today

_TEXT = {*pickle.BINUNICODE, *pickle.SHORT_BINUNICODE, *pickle.SHORT_BINSTRING, *pickle.BINSTRING}
_BYTES = {*pickle.BINBYTES, *pickle.SHORT_BINBYTES, *pickle.BINBYTES8}
_CALLS = {*pickle.REDUCE, *pickle.BINPERSID}
_GLOBALS = {*pickle.GLOBAL, *pickle.STACK_GLOBAL}
_PUTS = {*pickle.PUT, *pickle.BINPUT, *pickle.LONG_BINPUT, *pickle.MEMOIZE}
_ON_DEVICE = re.compile(r"_rebuild_(device_tensor_from_\w+|xla_tensor)")


@dataclass
class Mends:
    """Holds where the user's classes live now, and collects what a copy has changed beside its device tags."""

    moved: Mapping[Name, Name] = field(default_factory=dict)
    renamed: dict[Name, Name] = field(default_factory=dict)
    attributes: dict[str, set[str]] = field(default_factory=dict)  # These were set, by the name of the class.


def write_patched(file: BinaryIO, source: Blob, mends: Mends) -> None:
    """Copies a torch file or a plain pickle. Every byte that needs no mending stays as it was."""
    if not source.peek(0, 4).startswith(SIGNATURE):
        file.writelines(_reported(_patched(source, main_pickle(source, locate=True), mends)))
        return
    archive = open_zip(source)
    root, code = torch_root(archive) or "", set(code_files(archive))
    with zipfile.ZipFile(file, "w") as output:
        for name, member in archive.under(root).members.items():
            if not all(checksum.holds() for checksum in member.checksums):
                raise Refusal([checksum_finding([f"the record {name}"])])
            blob = member.blob
            if name in ("data.pkl", "constants.pkl"):
                blob = _patched(blob, unpickle(blob, locate=True), mends)
            elif f"{root}/{name}".lstrip("/") in code:
                blob = Memory(DEVICE_IN_CODE.sub(b'torch.device("cpu")', small(blob)))
            # This record promises torch's own spacing of the others.
            if name != ".format_version":
                add_record(output, file, f"{root.rpartition('/')[2] or 'archive'}/{name}", blob.size, _reported(blob))


def needs_mending(source: Blob | None) -> bool:
    """Tells whether a copy would rename a class of torch or of pathlib, or give a layer an attribute."""
    mends = Mends()
    if source:
        loaded = main_pickle(source, locate=True)
        for code, _, _, made in loaded.places:
            if code == pickle.BUILD[0]:
                _with_attributes(made, _Memo(), mends)
        for name in loaded.names:
            _new_name(name, mends)
    return bool(mends.renamed or mends.attributes)


def _reported(blob: Blob) -> Iterator[bytes]:
    for number, chunk in enumerate(blob.chunks()):
        report("Writing", number * CHUNK, blob.size)
        yield chunk


def _patched(blob: Blob, loaded: Pickle, mends: Mends) -> Blob:
    parts: list[Blob] = []
    position = 0
    tags = {id(tag) for code, _, _, made in loaded.places if code in _CALLS for tag in _device_tags(made)}
    memo = _Memo()
    for code, start, end, made in loaded.places:
        if code in _PUTS:
            memo.note(made, blob.peek(start, end - start))
            continue
        patch = _with_attributes(made, memo, mends) if code == pickle.BUILD[0] else _patch(code, made, tags, mends)
        if patch is not None:
            parts += [blob.part(position, start - position), patch]
            position = end
    return Joined([*parts, blob.part(position, blob.size - position)])


class _Memo:
    """Follows the pickle's memo, so that a new attribute can refer to a tensor that is already there."""

    def __init__(self) -> None:
        self.numbers: dict[int, int] = {}
        self.size = 0

    def note(self, made: Any, step: bytes) -> None:
        if step == pickle.MEMOIZE:
            number = self.size
        else:
            number = int(step[1:]) if step.startswith(pickle.PUT) else int.from_bytes(step[1:], "little")
        self.numbers[id(made)] = number
        self.size += 1

    def steps_for(self, value: Any) -> bytes:
        if isinstance(value, list | tuple):
            items = b"".join(map(self.steps_for, value))
            return pickle.MARK + items + (pickle.LIST if isinstance(value, list) else pickle.TUPLE)
        if value is None or isinstance(value, bool | int | float | str):
            return steps_of_scalar(value)
        if id(value) not in self.numbers:
            return pickle.NONE
        return pickle.LONG_BINGET + struct.pack("<I", self.numbers[id(value)])


def _with_attributes(made: Call, memo: _Memo, mends: Mends) -> Blob | None:
    """Adds to a module's attributes just before the step that gives them to it, while they top the stack."""
    kind = class_of(made)
    added = attributes_to_set(kind, entries_of(made.state)) if kind else {}
    if not kind or not added:
        return None
    mends.attributes.setdefault(kind.name, set()).update(added)
    entries = b"".join(memo.steps_for(part) for entry in added.items() for part in entry)
    return Memory(pickle.MARK + entries + pickle.SETITEMS + pickle.BUILD)


def _device_tags(made: Any) -> tuple[Any, ...]:
    """Returns the tag of a storage, or of a torch.device object that a model keeps for its forward pass."""
    if not isinstance(made, Call) or not isinstance(made.function, Name) or not made.args:
        return ()
    if made.function is PERSISTENT:
        return made.args[0][3:4] if made.args[0][0] == "storage" else ()
    if made.function == Name("torch", "device"):
        return made.args[:1]
    return made.args[2:3] if _ON_DEVICE.fullmatch(made.function.name) else ()


def _patch(code: int, made: Any, tags: set[int], mends: Mends) -> Blob | None:
    if code == pickle.FRAME[0]:  # frames are optional, and their lengths would no longer hold
        return Memory(b"")
    if code in _TEXT and id(made) in tags and made not in ("cpu", "meta"):
        return Memory(pickle.BINUNICODE + struct.pack("<I", 3) + b"cpu")
    if code in _GLOBALS and (name := _new_name(made, mends)) != made:
        # A newer protocol has put the old module and name on the stack.
        dropped = pickle.POP * 2 if code == pickle.STACK_GLOBAL[0] else b""
        return Memory(dropped + pickle.GLOBAL + f"{name.module}\n{name.name}\n".encode())
    if code in _BYTES and (inner := _nested(Memory(made) if isinstance(made, bytes) else made, mends)):
        return Joined([Memory(pickle.BINBYTES8 + struct.pack("<Q", inner.size)), inner])
    return None


def _new_name(name: Name, mends: Mends) -> Name:
    if name.module == "torch.cuda" and name.name.endswith(("Storage", "Tensor")):
        return Name("torch", name.name)
    new = mends.moved.get(name) or name_today(name)
    if new != name:
        mends.renamed[name] = new
    return new


def _nested(blob: Blob, mends: Mends) -> Blob | None:
    """Patches a checkpoint that the pickle holds as bytes."""
    head = blob.peek(0, 32)
    if is_legacy(head) or nested_pickle(blob):
        return _patched(blob, main_pickle(blob, locate=True), mends)
    if not head.startswith(SIGNATURE) or torch_root(open_zip(blob)) is None:
        return None
    with tempfile.TemporaryFile() as file:
        write_patched(file, blob, mends)
        file.seek(0)
        return spill(iter(lambda: file.read(CHUNK), b""))
