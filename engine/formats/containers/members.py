"""Accounts for an archive's members: those that a reader fetched are verified, and the rest are named."""

from collections.abc import Iterable
from dataclasses import replace

from ...core.blobs import Blob
from ...core.checkpoint import Checkpoint
from ...core.lineage import LeftOut
from ..damage import require_binary_transfer
from ..source import Archive


def with_member_checksums(checkpoint: Checkpoint, archive: Archive) -> Checkpoint:
    fetched = [member for member in archive.members.values() if member.is_fetched]
    checksums = [checksum for member in fetched for checksum in member.checksums]
    if not checksums:
        return checkpoint
    return replace(checkpoint, checksums=tuple(dict.fromkeys([*checkpoint.checksums, *checksums])))


def unread_members(archive: Archive) -> list[str]:
    return [name for name, member in archive.members.items() if not member.is_read]


def with_trailing_bytes(checkpoint: Checkpoint, blob: Blob, end: int) -> Checkpoint:
    """Names the bytes after `end`, where the format's loader stops. A second save to one open file would lie there."""
    require_binary_transfer(blob, end)
    if not blob.peek(end, 64).strip(b"\0\r\n "):
        return checkpoint
    reason = "They follow the end of the checkpoint, as a second save to the same file would"
    return with_left_out(checkpoint, [f"(the last {blob.size - end:,} bytes)"], reason)


def with_left_out(checkpoint: Checkpoint, names: Iterable[str], reason: str) -> Checkpoint:
    added = tuple(LeftOut(name, reason) for name in names)
    return replace(checkpoint, left_out=(*checkpoint.left_out, *added)) if added else checkpoint
