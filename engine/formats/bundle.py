"""Any other archive: whatever checkpoints are in it. This is also how stable-baselines saves."""

from dataclasses import replace

from ..base.findings import Refusal, Topic
from ..base.wording import short_list
from ..core.checkpoint import Checkpoint
from ..core.checksums import Checksum
from .damage import not_a_checkpoint, with_cut
from .merging import merged_findings
from .source import Archive, Open, member_source

_TEXT = (".json", ".txt", ".md", ".py", ".yaml", ".yml", ".csv", ".log", ".jpg", ".png")


def is_stable_baselines(archive: Archive) -> bool:
    return "data" in archive and ("policy.pth" in archive or "parameter_list" in archive)


def read(archive: Archive, open_source: Open) -> Checkpoint:
    found, faults = {}, []
    for name in archive:
        if not name.lower().endswith(_TEXT) and ".data-0" not in name:
            try:
                found[name] = open_source(member_source(archive, name))
            except Refusal as refusal:
                faults += [
                    replace(f, title=f"{name}: {f.title}")
                    for f in refusal.findings
                    if f.topic is not Topic.NO_CHECKPOINT
                ]
    if not found and archive.cut and not faults:
        raise EOFError
    if not found and not faults:
        raise not_a_checkpoint(f"A {archive.kind} with no checkpoint in it", f"It holds: {short_list(archive)}.")
    if not found:
        raise Refusal(faults)
    first = next(iter(found.values()))
    checksums = [c for name, inner in found.items() for c in (inner.checksums or _own(archive, name, inner))]
    findings = merged_findings([*(f for inner in found.values() for f in inner.findings), *faults])
    checkpoint = replace(first, findings=findings, checksums=tuple(checksums))
    if len(found) > 1:
        tree, left = ({name: getattr(inner, part) for name, inner in found.items()} for part in ("tree", "left_behind"))
        checkpoint = replace(checkpoint, tree=tree, left_behind=left, pickled=None)
        checkpoint = with_cut(checkpoint, archive.cut)
    if is_stable_baselines(archive):
        checkpoint = replace(checkpoint, format="stable-baselines", metadata=archive.json("data"))
    return checkpoint


def _own(archive: Archive, name: str, inner: Checkpoint) -> tuple[Checksum, ...]:
    """The archive's checksum of a member, unless that has finer ones of its own."""
    return () if any(tensor.checksums for tensor in inner.tensors.values()) else archive.members[name].checksums
