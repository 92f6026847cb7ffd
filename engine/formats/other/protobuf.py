"""Walks protobuf messages by seeking. The protobuf library would hold the whole file in memory."""

import io
from collections.abc import Iterator
from typing import Any, BinaryIO

from ...base.progress import allow_cancel
from ...core.blobs import Blob

_FIXED_SIZES = {1: 8, 5: 4}  # by wire type


def read_varint(file: BinaryIO) -> int:
    value = 0
    for shift in range(0, 70, 7):
        if not (byte := file.read(1)):
            raise EOFError
        value |= (byte[0] & 0x7F) << shift
        if byte[0] < 0x80:
            return value
    raise ValueError("a number runs on")


def varint(value: int) -> bytes:
    return bytes([value]) if value < 0x80 else bytes([value & 0x7F | 0x80]) + varint(value >> 7)


class Wire:
    """A field's value is a number, or the range of the file that holds its bytes."""

    def __init__(self, blob: Blob) -> None:
        self.blob = blob
        self.file = blob.open()

    def fields(self, within: range | None = None) -> Iterator[tuple[int, Any]]:
        """Gives each field's number and value.

        A range may pass the end of the file, so that a cut message can be read.
        """
        position, end = (0, self.blob.size) if within is None else (within.start, within.stop)
        while position < end:
            allow_cancel()
            self.file.seek(position)
            number, kind = divmod(read_varint(self.file), 8)
            if not number or kind not in (0, 1, 2, 5):
                raise ValueError("not a protobuf field")
            value: Any = _FIXED_SIZES.get(kind) or read_varint(self.file)
            position = self.file.tell()
            if kind:
                value = range(position, position + value)
                position = value.stop
            if (position > end and within is not None) or position >= 1 << 62:
                raise ValueError("a field runs past its message")
            yield number, value

    def grouped(self, within: range) -> dict[int, list[Any]]:
        groups: dict[int, list[Any]] = {}
        for number, value in self.fields(within):
            groups.setdefault(number, []).append(value)
        return groups

    def part(self, where: range) -> Blob:
        return self.blob.part(where.start, len(where))

    def raw(self, where: range) -> bytes:
        self.part(where)
        self.file.seek(where.start)
        return self.file.read(len(where))

    def text(self, where: range) -> str:
        if len(where) > 1 << 20:
            raise ValueError("a name runs on")
        return self.raw(where).decode()

    def numbers(self, values: list[Any]) -> Iterator[int]:
        """Gives the numbers of a repeated integer field, whether it is packed or not."""
        for value in values:
            if isinstance(value, int):
                yield value
                continue
            packed = self.part(value).open() if len(value) > 1 << 16 else io.BytesIO(self.raw(value))
            while packed.tell() < len(value):
                yield read_varint(packed)
