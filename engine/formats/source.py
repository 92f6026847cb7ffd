"""Defines what a reader is given, which is one run of bytes or a set of named ones."""

import json
from collections.abc import Callable, Iterator, Mapping
from dataclasses import field, replace
from functools import cached_property
from typing import Any

from ..base import limits
from ..base.frozen import frozen
from ..core.blobs import Blob
from ..core.checkpoint import Checkpoint
from ..core.checksums import Checksum
from ..core.lineage import LeftOut


class Member:
    """A reader that takes its `blob` directly also gives its `checksums` to the tensors that lie in it."""

    __slots__ = ("_blob", "crc", "is_fetched", "load")

    def __init__(self, load: Callable[[], Blob], crc: int = 0) -> None:
        self.load = load
        self.crc = crc  # 0: none was stored
        self.is_fetched = False  # by its name, so that its checksum is verified as a whole
        self._blob: Blob | None = None

    @property
    def blob(self) -> Blob:
        if self._blob is None:
            self._blob = self.load()
        return self._blob

    @property
    def is_read(self) -> bool:
        return self._blob is not None

    @property
    def checksums(self) -> tuple[Checksum, ...]:
        return (Checksum(self.blob, self.crc),) if self.crc else ()


@frozen()
class Archive(Mapping[str, Blob]):
    """A zip, a tar or a folder. Readers reach other files only through it, so no index can point outside."""

    kind: str
    members: Mapping[str, Member]
    cut: bool = False
    compressed: frozenset[str] = field(default_factory=frozenset)
    blob: Blob | None = None
    passed_over: tuple[LeftOut, ...] = ()  # These entries are no members, such as hidden folders and broken links.
    unlisted: Callable[[str], Member | None] | None = None  # finds a file in a subfolder that was not searched

    def __getitem__(self, name: str) -> Blob:
        member = self.members[name]
        member.is_fetched = True
        return member.blob

    def __contains__(self, name: object) -> bool:
        return name in self.members

    def __iter__(self) -> Iterator[str]:
        return iter(self.members)

    def __len__(self) -> int:
        return len(self.members)

    def find(self, path: str) -> Blob | None:
        """Returns the file at a relative path that another file names."""
        name = path.replace("\\", "/").removeprefix("./")
        if name in self:
            return self[name]
        member = self.unlisted(name) if self.unlisted else None
        return member.blob if member else None

    def under(self, folder: str) -> "Archive":
        if not folder:
            return self
        prefix = f"{folder}/"
        members = {name[len(prefix) :]: member for name, member in self.members.items() if name.startswith(prefix)}
        return replace(self, members=members, passed_over=(), unlisted=None)

    def json(self, name: str) -> Any:
        return json.loads(small(self[name]))


@frozen()
class Source:
    blob: Blob
    name: str
    siblings: Callable[[], Archive] = lambda: Archive("folder", {})

    @cached_property
    def head(self) -> bytes:
        return self.blob.peek(0, 2048)


Open = Callable[[Source], Checkpoint]


def small(blob: Blob) -> bytes:
    """Reads the whole of a header or an index, within the limit on their size."""
    limits.enforce(blob.size, limits.HEADER_BYTES, "bytes in a header")
    return blob.peek(0, blob.size)


def member_name(stored: str) -> str:
    return stored.replace("\\", "/").removeprefix("./").lstrip("/")


def member_source(archive: Archive, name: str) -> Source:
    folder, _, file = name.rpartition("/")
    return Source(archive[name], file, lambda: archive.under(folder))
