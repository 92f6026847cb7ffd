"""Checksums that a file stores about its own bytes."""

from typing import Literal

from zlib_ng.zlib_ng import crc32  # several times faster than zlib's

from ..base.findings import Finding, Topic
from ..base.wording import short_list
from .blobs import Blob
from .records import record

__all__ = ["Checksum", "checksum_finding", "crc32"]


@record()
class Checksum:
    blob: Blob
    expected: int
    kind: Literal["crc32", "crc32c", "sha1"] = "crc32"

    def holds(self) -> bool:
        value = 0
        if self.kind == "crc32":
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
