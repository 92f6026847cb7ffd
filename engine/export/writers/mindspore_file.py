"""Writes MindSpore's .ckpt files."""

from collections.abc import Mapping
from typing import Any, BinaryIO

from ...base.frameworks import MINDSPORE
from ...core.tensor import Tensor
from ...formats.other.protobuf import varint
from .tensor_stream import TensorStream
from .writer import Loader, Writer

MINDSPORE_SLICE = 512 << 20


def write_mindspore(file: BinaryIO, state: Mapping[str, Any], stream: TensorStream, _: Mapping[str, str]) -> None:
    """Writes no CRC trailer, since MindSpore before 2.3 cannot read one."""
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
    """Returns the start of a field whose content is `start` and then `more` bytes still to come."""
    return tag + varint(len(start) + more) + start


def _holds(tensor: Tensor) -> bool:
    """Refuses an empty tensor too, since MindSpore reads a shape of [0] as a scalar."""
    return bool(tensor.dtype.mindspore and tensor.count)


MINDSPORE_CKPT = Writer(
    name="mindspore",
    title="MindSpore",
    suffixes=(".ckpt",),
    write=write_mindspore,
    holds=_holds,
    loaders=(
        Loader(
            MINDSPORE,
            "mindspore.load_checkpoint",
            ("import mindspore",),
            "mindspore.load_checkpoint({path})",
            memory_factor=3.5,
        ),
    ),
    framework=MINDSPORE,
    holds_text=True,
    needs_its_suffix=True,
)
