"""What a reader made of an archive's members: those that it fetched are verified, and the others are named."""

from collections.abc import Iterable
from dataclasses import replace

from ..core.checkpoint import Checkpoint
from ..core.lineage import LeftOut
from .source import Archive


def with_member_checksums(checkpoint: Checkpoint, archive: Archive) -> Checkpoint:
    fetched = [member for member in archive.members.values() if member.is_fetched]
    checksums = [checksum for member in fetched for checksum in member.checksums]
    if not checksums:
        return checkpoint
    return replace(checkpoint, checksums=tuple(dict.fromkeys([*checkpoint.checksums, *checksums])))


def unread_members(archive: Archive) -> list[str]:
    return [name for name, member in archive.members.items() if not member.is_read]


def with_left_out(checkpoint: Checkpoint, names: Iterable[str], reason: str) -> Checkpoint:
    added = tuple(LeftOut(name, reason) for name in names)
    return replace(checkpoint, left_out=(*checkpoint.left_out, *added)) if added else checkpoint
