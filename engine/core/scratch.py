"""Keeps unpacked bytes in nameless temporary files, which vanish with their last user or with the process."""

import shutil
import tempfile
import threading
import weakref
from collections.abc import Iterable

from ..base import limits
from ..base.findings import Refusal, Topic
from ..base.progress import report
from .blobs import Blob, Joined, Memory, Span

SHARED_UNTIL = 1 << 30  # many small members share a file, so that handles do not run out
KEEP_FREE = 512 << 20


def _no_room(cause: str) -> Refusal:
    advice = "The file may well be sound. Free some space in the temporary folder, or point TMPDIR at a larger disk."
    return Refusal.of("over-limit", "There is no room to unpack this file", f"{cause}. {advice}", topic=Topic.UNREAD)


class _Scratch(Blob):
    def __init__(self) -> None:
        # Unbuffered, so that a full disk shows at the write and not at some later read.
        try:
            self.file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115 - closed by the finalizer
        except OSError as error:
            raise _no_room(f"No temporary file can be made ({error.strerror})") from error
        self.lock = threading.Lock()
        self.size = 0
        weakref.finalize(self, self.file.close)

    def append(self, data: bytes) -> Span:
        folder = tempfile.gettempdir()
        if len(data) > shutil.disk_usage(folder).free - KEEP_FREE:
            raise _no_room(f"{folder} is nearly full")
        with self.lock:
            rest = memoryview(data)
            try:
                self.file.seek(self.size)
                while rest:
                    rest = rest[self.file.write(rest) :]
            except OSError as error:
                raise _no_room(f"Writing in {folder} failed ({error.strerror})") from error
            self.size += len(data)
            return Span(self, self.size - len(data), len(data))

    def read(self, offset: int, size: int) -> bytes:
        with self.lock:
            self.file.seek(offset)
            return self.file.read(size)


_in_use: weakref.WeakValueDictionary[str, _Scratch] = weakref.WeakValueDictionary()


def spill(chunks: Iterable[bytes]) -> Blob:
    scratch = _in_use.get("latest")
    if scratch is None or scratch.size > SHARED_UNTIL:
        scratch = _in_use["latest"] = _Scratch()
    parts: list[Blob] = []
    total = 0
    for chunk in chunks:
        total += len(chunk)
        limits.enforce(total, limits.UNPACKED_BYTES, "bytes once unpacked")
        report("Unpacking", total)
        parts.append(scratch.append(chunk))
    if not parts:
        return Memory(b"")
    return parts[0] if len(parts) == 1 else Joined(parts)
