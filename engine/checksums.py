"""Checksums that a file stores about its own bytes."""

from dataclasses import dataclass
from typing import Literal

from zlib_ng.zlib_ng import crc32  # several times faster than zlib's

from .blobs import Blob

__all__ = ["Checksum", "crc32"]


@dataclass(frozen=True, slots=True)
class Checksum:
    blob: Blob
    expected: int
    kind: Literal["crc32", "crc32c"] = "crc32"

    def holds(self) -> bool:
        value = 0
        if self.kind == "crc32":
            for chunk in self.blob.chunks():
                value = crc32(chunk, value)
        else:
            import google_crc32c

            for chunk in self.blob.chunks():
                value = google_crc32c.extend(value, chunk)
        return value == self.expected
