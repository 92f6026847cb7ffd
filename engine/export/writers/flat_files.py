"""The formats that hold a flat list of named tensors."""

import io
import json
import struct
import zipfile
from collections.abc import Mapping
from typing import Any, BinaryIO

from numpy.lib import format as npy

from ...core.tensor import Tensor
from ...formats.other.protobuf import varint
from .tensor_stream import TensorStream

MINDSPORE_SLICE = 512 << 20


def write_safetensors(
    file: BinaryIO, state: Mapping[str, Tensor], stream: TensorStream, metadata: Mapping[str, str]
) -> None:
    """Not by the library, which needs every tensor in memory at once."""
    names = sorted(state, key=lambda name: -state[name].dtype.size)  # wider first keeps each one aligned
    header: dict[str, Any] = {"__metadata__": dict(metadata)}
    offset = 0
    for name in names:
        dtype, shape = state[name].dtype.safetensors, state[name].shape
        shape = (*shape[:-1], shape[-1] * 2) if dtype == "F4" else shape
        end = offset + state[name].data.size
        header[name] = {"dtype": dtype, "shape": shape, "data_offsets": [offset, end]}
        offset = end
    text = json.dumps(header, separators=(",", ":")).encode()
    # Data that starts on a page boundary is copied faster.
    text += b" " * (-(len(text) + 8) % (4096 if offset > 1 << 24 else 8))
    file.write(struct.pack("<Q", len(text)) + text)
    for name in names:
        stream.copy(state[name], file)


def write_npz(file: BinaryIO, state: Mapping[str, Tensor], stream: TensorStream, _: Mapping[str, str]) -> None:
    with zipfile.ZipFile(file, "w") as archive:
        for name, tensor in state.items():
            header = io.BytesIO()
            fields = {"descr": tensor.dtype.numpy.str, "fortran_order": False, "shape": tensor.shape}
            npy.write_array_header_1_0(header, fields)
            with archive.open(zipfile.ZipInfo(f"{name}.npy"), "w", force_zip64=True) as member:
                member.write(header.getvalue())
                member.writelines(stream.chunks(tensor))


def write_mindspore(file: BinaryIO, state: Mapping[str, Any], stream: TensorStream, _: Mapping[str, str]) -> None:
    """With no CRC trailer, which MindSpore before 2.3 cannot read."""
    for name, value in state.items():
        if isinstance(value, str):
            content = (value or "\0").encode("utf-32-le")
            file.write(_entry_header(name, (0,), "str", len(content)) + content)
            continue
        left, room = value.data.size, 0
        for chunk in stream.chunks(value):
            while chunk:
                if not room:
                    room = min(left, MINDSPORE_SLICE)
                    file.write(_entry_header(name, value.shape, value.dtype.mindspore, room))
                written = file.write(chunk[:room])
                chunk = chunk[written:]
                room -= written
                left -= written


def _entry_header(name: str, shape: tuple[int, ...], dtype: str, size: int) -> bytes:
    tensor = b"".join(b"\x08" + varint(n) for n in shape) + _field(b"\x12", dtype.encode()) + _field(b"\x1a", b"", size)
    return _field(b"\n", _field(b"\n", name.encode()) + _field(b"\x12", tensor, size), size)


def _field(tag: bytes, start: bytes, more: int = 0) -> bytes:
    """A field whose content is `start` and then `more` bytes still to come."""
    return tag + varint(len(start) + more) + start
