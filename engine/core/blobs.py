"""Describes bytes now, so that any range of them can be read later."""

import io
import os
from abc import abstractmethod
from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from itertools import accumulate
from pathlib import Path
from typing import Any, BinaryIO

from ..base.findings import Refusal, Topic
from ..base.frozen import frozen
from ..base.progress import allow_cancel

CHUNK = 1 << 20  # small enough to stay in the processor's cache
_BLOCK = 1 << 15
_SMALL = 1 << 11
# glibc hands freed memory back to the system once it exceeds twice the largest block that was freed so far. Each chunk
# would then land on new pages, which doubles the time of a cast. Freeing one large block, untouched, prevents that.
bytes(16 * CHUNK)


class Blob:
    """A run of bytes that can be read later. It is no ABC, since that would slow every `isinstance` test of one."""

    __slots__ = ()
    size: int

    @abstractmethod
    def read(self, offset: int, size: int) -> bytes:
        """Returns exactly `size` bytes. The range must lie inside the blob."""

    @property
    def chunk_size(self) -> int:
        return CHUNK

    def peek(self, offset: int, size: int) -> bytes:
        """Returns as many of the bytes in that range as exist."""
        return self.read(offset, min(size, self.size - offset)) if 0 <= offset < self.size else b""

    def part(self, offset: int, size: int) -> "Blob":
        if offset < 0 or size < 0 or offset + size > self.size:
            raise EOFError
        return self if size == self.size else Span(self, offset, size)

    def chunks(self, unit: int = 1) -> Iterator[bytes]:
        """Gives the whole blob, in pieces whose sizes are multiples of `unit`."""
        step = max(self.chunk_size // unit, 1) * unit
        for offset in range(0, self.size, step):
            allow_cancel()
            yield self.read(offset, min(step, self.size - offset))

    def open(self) -> BinaryIO:
        return io.BufferedReader(_Reader(self), 1 << 14)


class File(Blob):
    """Opened anew for each read, so it holds no handle, suits any thread, and notices when it is replaced."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._name = os.fspath(path)
        self.stamp = stamp(path.stat())
        self.size = self.stamp[0]

    def read(self, offset: int, size: int) -> bytes:
        # Opening the file costs several times as much as asking whether it has changed, and small tensors are read
        # in order. So one read serves all the small ones in a block, at 4 µs each instead of 10.
        number, start = divmod(offset, _BLOCK)
        if size <= _SMALL and start + size <= _BLOCK and offset + size <= self.size and self._is_unchanged():
            return _block_of(self, number)[start : start + size]
        return self.read_now(offset, size)

    def _is_unchanged(self) -> bool:
        try:
            return stamp(os.stat(self._name)) == self.stamp
        except OSError:
            return False

    def read_now(self, offset: int, size: int) -> bytes:
        try:
            with open(self._name, "rb", buffering=0) as file:
                file.seek(offset)
                data = file.read(size)
                while len(data) < size and (more := file.read(size - len(data))):
                    data += more
                unchanged = stamp(os.fstat(file.fileno())) == self.stamp
        except OSError as error:
            raise _unreadable(f"{self.path.name} cannot be read", f"{error.strerror}.") from error
        if not unchanged:
            raise _unreadable(f"{self.path.name} changed while it was open", "Open it again.")
        if len(data) < size:
            raise EOFError
        return data


@lru_cache(maxsize=64)
def _block_of(file: File, number: int) -> bytes:
    return file.read_now(number * _BLOCK, min(_BLOCK, file.size - number * _BLOCK))


def _unreadable(title: str, detail: str) -> Refusal:
    return Refusal.of("unreadable", title, detail, topic=Topic.UNREAD)


def stamp(status: os.stat_result) -> tuple[int, int]:
    return status.st_size, status.st_mtime_ns


@frozen(slots=True)
class Span(Blob):
    """Equal spans are the same bytes, which is how ties are recognised."""

    whole: Blob
    offset: int
    size: int

    def read(self, offset: int, size: int) -> bytes:
        return self.whole.read(self.offset + offset, size)


def located(blob: Blob) -> tuple[Blob, int]:
    """Returns the outermost blob that holds these bytes, such as their file, and their offset in it."""
    offset = 0
    while isinstance(blob, Span):
        offset += blob.offset
        blob = blob.whole
    return blob, offset


class Memory(Blob):
    def __init__(self, data: bytes) -> None:
        self.data, self.size = data, len(data)

    def read(self, offset: int, size: int) -> bytes:
        return self.data[offset : offset + size]


class Joined(Blob):
    def __init__(self, parts: Sequence[Blob]) -> None:
        self.parts = parts
        self.starts = [0, *accumulate(part.size for part in parts)]
        self.size = self.starts[-1]

    def read(self, offset: int, size: int) -> bytes:
        pieces = []
        index = bisect_right(self.starts, offset) - 1
        while size:
            pieces.append(self.parts[index].peek(offset - self.starts[index], size))
            offset += len(pieces[-1])
            size -= len(pieces[-1])
            index += 1
        return b"".join(pieces)


class Computed(Blob):
    """Made on demand: `make(start, stop)` gives that run of units, each of `unit` bytes."""

    def __init__(self, size: int, unit: int, make: Callable[[int, int], bytes], chunk_size: int = CHUNK) -> None:
        self.size, self.unit, self.make, self._chunk_size = size, unit, make, chunk_size

    @property
    def chunk_size(self) -> int:
        return self._chunk_size

    def read(self, offset: int, size: int) -> bytes:
        start, skip = divmod(offset, self.unit)
        return self.make(start, -(-(offset + size) // self.unit))[skip : skip + size] if size else b""


class Absent(Blob):
    """Bytes that the file promises and does not hold. `code` names the finding that explains why."""

    def __init__(self, size: int, code: str = "truncated") -> None:
        self.size, self.code = size, code

    def read(self, offset: int, size: int) -> bytes:
        raise Refusal.of(self.code, "The file does not hold this tensor's values")


class _Reader(io.RawIOBase):
    def __init__(self, blob: Blob) -> None:
        self.blob, self.position = blob, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = 0) -> int:
        position = offset + (0, self.position, self.blob.size)[whence]
        if position < 0:
            raise OSError("seek before the start")
        self.position = position
        return position

    def readinto(self, buffer: Any) -> int:
        allow_cancel()
        data = self.blob.peek(self.position, len(buffer))
        buffer[: len(data)] = data
        self.position += len(data)
        return len(data)
