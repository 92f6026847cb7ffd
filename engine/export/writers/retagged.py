"""Copies a pickled checkpoint with its device tags changed and all else as it was."""

import pickle
import re
import struct
import tempfile
import zipfile
from collections.abc import Iterator
from typing import Any, BinaryIO

from ...base.findings import Refusal
from ...base.progress import report
from ...core.blobs import CHUNK, Blob, Joined, Memory
from ...core.checksums import checksum_finding
from ...core.scratch import spill
from ...formats.containers.archives import SIGNATURE, open_zip
from ...formats.pickles.machine import PERSISTENT, Call, Name, Pickle, unpickle
from ...formats.source import small
from ...formats.torch.torch_pickles import is_legacy, legacy_pickles, nested_pickle, torch_root
from ...formats.torch.torchscript import DEVICE_IN_CODE, code_files
from .torch_files import add_record

_TEXT = {*pickle.BINUNICODE, *pickle.SHORT_BINUNICODE, *pickle.SHORT_BINSTRING, *pickle.BINSTRING}
_BYTES = {*pickle.BINBYTES, *pickle.SHORT_BINBYTES, *pickle.BINBYTES8}
_CALLS = {*pickle.REDUCE, *pickle.BINPERSID}
_ON_DEVICE = re.compile(r"_rebuild_(device_tensor_from_\w+|xla_tensor)")


def write_retagged(file: BinaryIO, source: Blob) -> None:
    if not source.peek(0, 4).startswith(SIGNATURE):
        file.writelines(_reported(_retagged_stream(source)))
        return
    archive = open_zip(source)
    root, code = torch_root(archive) or "", set(code_files(archive))
    with zipfile.ZipFile(file, "w") as output:
        for name, member in archive.under(root).members.items():
            if not all(checksum.holds() for checksum in member.checksums):
                raise Refusal([checksum_finding([f"the record {name}"])])
            blob = member.blob
            if name in ("data.pkl", "constants.pkl"):
                blob = _patched(blob, unpickle(blob, locate=True))
            elif f"{root}/{name}".lstrip("/") in code:
                blob = Memory(DEVICE_IN_CODE.sub(b'torch.device("cpu")', small(blob)))
            # This record promises torch's own spacing of the others.
            if name != ".format_version":
                add_record(output, file, f"{root.rpartition('/')[2] or 'archive'}/{name}", blob.size, _reported(blob))


def _reported(blob: Blob) -> Iterator[bytes]:
    for number, chunk in enumerate(blob.chunks()):
        report("Writing", number * CHUNK, blob.size)
        yield chunk


def _retagged_stream(blob: Blob) -> Blob:
    if is_legacy(blob.peek(0, 32)):
        return _patched(blob, legacy_pickles(blob, locate=True)[-1])
    return _patched(blob, unpickle(blob, locate=True))


def _patched(blob: Blob, loaded: Pickle) -> Blob:
    parts: list[Blob] = []
    position = 0
    tags = {id(tag) for code, _, _, made in loaded.places if code in _CALLS for tag in _device_tags(made)}
    for code, start, end, made in loaded.places:
        if (patch := _patch(code, made, tags)) is not None:
            parts += [blob.part(position, start - position), patch]
            position = end
    return Joined([*parts, blob.part(position, blob.size - position)])


def _device_tags(made: Any) -> tuple[Any, ...]:
    """Those of storages, and of the torch.device objects that a model keeps for its forward pass."""
    if not isinstance(made, Call) or not isinstance(made.function, Name) or not made.args:
        return ()
    if made.function is PERSISTENT:
        return made.args[0][3:4] if made.args[0][0] == "storage" else ()
    if made.function == Name("torch", "device"):
        return made.args[:1]
    return made.args[2:3] if _ON_DEVICE.fullmatch(made.function.name) else ()


def _patch(code: int, made: Any, tags: set[int]) -> Blob | None:
    if code == pickle.FRAME[0]:  # frames are optional, and their lengths would no longer hold
        return Memory(b"")
    if code in _TEXT and id(made) in tags and made not in ("cpu", "meta"):
        return Memory(pickle.BINUNICODE + struct.pack("<I", 3) + b"cpu")
    if code == pickle.GLOBAL[0] and made.module == "torch.cuda" and made.name.endswith(("Storage", "Tensor")):
        return Memory(pickle.GLOBAL + f"torch\n{made.name}\n".encode())
    if code in _BYTES and (inner := _nested(Memory(made) if isinstance(made, bytes) else made)):
        return Joined([Memory(pickle.BINBYTES8 + struct.pack("<Q", inner.size)), inner])
    return None


def _nested(blob: Blob) -> Blob | None:
    head = blob.peek(0, 32)
    if is_legacy(head) or nested_pickle(blob):
        return _retagged_stream(blob)
    if not head.startswith(SIGNATURE) or torch_root(open_zip(blob)) is None:
        return None
    with tempfile.TemporaryFile() as file:
        write_retagged(file, blob)
        file.seek(0)
        return spill(iter(lambda: file.read(CHUNK), b""))
