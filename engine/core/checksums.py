"""Checksums that a file stores about its own bytes."""

from typing import Literal

from zlib_ng.zlib_ng import crc32, crc32_combine  # several times faster than zlib's

from ..base.findings import Finding, Topic
from ..base.frozen import frozen
from ..base.progress import allow_cancel
from ..base.wording import short_list
from .blobs import CHUNK, Blob, Span

__all__ = ["SEGMENT", "Checksum", "Summed", "checksum_finding", "crc32"]

SEGMENT = 32 << 20  # Each segment of so many bytes has its own sum, so that several threads can read one tensor.


class Summed(Span):
    """Keeps the CRC-32 of its bytes as they are read, so that no job needs a second read for the checksum."""

    __slots__ = ("_sums",)
    # A reader makes just one for each record of a file, so identity is enough, and it is far faster to hash.
    __eq__ = object.__eq__
    __hash__ = object.__hash__

    def __init__(self, whole: Blob, offset: int, size: int) -> None:
        self.whole, self.offset, self.size = whole, offset, size  # type: ignore[misc]
        self._sums: dict[int, tuple[int, int]] = {}  # For a segment's start, how far it was read, and that part's CRC.

    def read(self, offset: int, size: int) -> bytes:
        data = self.whole.read(self.offset + offset, size)
        self.add(offset, data)
        return data

    def add(self, offset: int, data: bytes) -> None:
        """Takes in bytes that were read. A read from a segment's start begins anew, so a job checks its own bytes."""
        start = offset - offset % SEGMENT
        reached, crc = (start, 0) if offset == start else self._sums.get(start, (start, 0))
        stop = min(offset + len(data), start + SEGMENT)
        if offset <= reached < stop:
            self._sums[start] = stop, crc32(memoryview(data)[reached - offset : stop - offset], crc)

    def crc(self) -> int:
        """Returns the CRC of all the bytes, and reads only those that nobody has read in order yet."""
        total = 0
        for start in range(0, self.size, SEGMENT):
            stop = min(start + SEGMENT, self.size)
            reached, crc = self._sums.get(start, (start, 0))
            while reached < stop:
                allow_cancel()
                data = self.whole.read(self.offset + reached, min(CHUNK, stop - reached))
                reached, crc = self._sums[start] = reached + len(data), crc32(data, crc)
            total = crc32_combine(total, crc, stop - start) if start else crc
        return total

    def has_summed_to(self, expected: int) -> bool:
        """Says whether a single segment was read whole and had this CRC. It is the quick test for small tensors."""
        return self._sums.get(0) == (self.size, expected)


@frozen(slots=True)
class Checksum:
    blob: Blob
    expected: int
    kind: Literal["crc32", "crc32c", "sha1"] = "crc32"

    def is_verified(self) -> bool:
        """Says, without any read, whether it is already known to hold."""
        return self.kind == "crc32" and type(self.blob) is Summed and self.blob.has_summed_to(self.expected)

    def holds(self) -> bool:
        value = 0
        if self.kind == "crc32" and type(self.blob) is Summed:
            value = self.blob.crc()
        elif self.kind == "crc32":
            for chunk in self.blob.chunks():
                value = crc32(chunk, value)
        elif self.kind == "sha1":
            import hashlib

            digest = hashlib.sha1(usedforsecurity=False)
            for chunk in self.blob.chunks():
                digest.update(chunk)
            value = int.from_bytes(digest.digest())
        else:
            import google_crc32c

            for chunk in self.blob.chunks():
                value = google_crc32c.extend(value, chunk)
        return value == self.expected


def checksum_finding(names: list[str]) -> Finding:
    where = f"The damage is in {short_list(names)}." if names else "It covers the whole file, so the place is unknown."
    detail = f"{where} The stock loader would return wrong values without an error. Fetch or save the file again."
    return Finding(
        "checksum", "error", "The bytes do not match their checksum", detail, tuple(names), topic=Topic.VALUES
    )
