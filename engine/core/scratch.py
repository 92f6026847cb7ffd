"""Unpacked bytes go to nameless temporary files, which vanish with their last user or with the process."""

import shutil
import tempfile
import threading
import weakref
from collections.abc import Iterable

from ..base import limits
from ..base.findings import Refusal
from ..base.progress import report
from .blobs import Blob, Joined, Memory, Span

SHARED_UNTIL = 1 << 30  # many small members share a file, so that handles do not run out
KEEP_FREE = 512 << 20


class _Scratch(Blob):
    def __init__(self) -> None:
        self.file = tempfile.TemporaryFile()  # noqa: SIM115 - closed by the finalizer
        self.lock = threading.Lock()
        self.size = 0
        weakref.finalize(self, self.file.close)

    def append(self, data: bytes) -> Span:
        if len(data) > shutil.disk_usage(tempfile.gettempdir()).free - KEEP_FREE:
            advice = f"Free some space in {tempfile.gettempdir()}, or point TMPDIR at a larger disk."
            raise Refusal.of("over-limit", "There is no room to unpack this file", advice)
        with self.lock:
            self.file.seek(self.size)
            self.size += self.file.write(data)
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
    return parts[0] if len(parts) == 1 else Joined(parts) if parts else Memory(b"")
