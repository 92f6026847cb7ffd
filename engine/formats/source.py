"""What a reader is given: one run of bytes, or a set of named ones."""

import json
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from ..base import limits
from ..core.blobs import Blob
from ..core.checkpoint import Checkpoint
from ..core.checksums import Checksum


@dataclass(frozen=True)
class Member:
    load: Callable[[], Blob]
    crc: int = 0  # 0: none was stored

    @cached_property
    def blob(self) -> Blob:
        return self.load()

    @property
    def checksums(self) -> tuple[Checksum, ...]:
        return (Checksum(self.blob, self.crc),) if self.crc else ()


@dataclass(frozen=True)
class Archive(Mapping[str, Blob]):
    """A zip, a tar or a folder. Readers reach other files only through it, so no index can point outside."""

    kind: str
    members: Mapping[str, Member]
    cut: bool = False
    compressed: frozenset[str] = field(default_factory=frozenset)
    blob: Blob | None = None

    def __getitem__(self, name: str) -> Blob:
        return self.members[name].blob

    def __contains__(self, name: object) -> bool:
        return name in self.members

    def __iter__(self) -> Iterator[str]:
        return iter(self.members)

    def __len__(self) -> int:
        return len(self.members)

    def under(self, folder: str) -> "Archive":
        prefix = f"{folder}/" if folder else ""
        return replace(self, members={n[len(prefix) :]: m for n, m in self.members.items() if n.startswith(prefix)})

    def json(self, name: str) -> Any:
        return json.loads(small(self[name]))


@dataclass(frozen=True)
class Source:
    blob: Blob
    name: str
    siblings: Callable[[], Archive] = lambda: Archive("folder", {})

    @cached_property
    def head(self) -> bytes:
        return self.blob.peek(0, 2048)


Open = Callable[[Source], Checkpoint]


def small(blob: Blob) -> bytes:
    """All of a header or an index."""
    limits.enforce(blob.size, limits.HEADER_BYTES, "bytes in a header")
    return blob.peek(0, blob.size)


def member_source(archive: Archive, name: str) -> Source:
    folder, _, file = name.rpartition("/")
    return Source(archive[name], file, lambda: archive.under(folder))
