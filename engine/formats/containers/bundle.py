"""Reads whatever checkpoints an archive of no known format holds. This is also how Stable-Baselines saves."""

from dataclasses import replace

from ...base.findings import Finding, Refusal, Topic
from ...base.wording import short_list
from ...core.checkpoint import Checkpoint, OwnFormat
from ...core.lineage import LeftOut
from ..damage import not_a_checkpoint
from ..joined_files import merged_findings
from ..reader import ArchiveReader, Format
from ..source import Archive, Open, member_source
from .members import with_left_out

STABLE_BASELINES = Format("stable-baselines", "Stable-Baselines")
_TEXT = (".json", ".txt", ".md", ".py", ".yaml", ".yml", ".csv", ".log", ".jpg", ".png")
NO_WEIGHTS = "It is a file of the archive that holds no weights"


def is_stable_baselines(archive: Archive) -> bool:
    return "data" in archive and ("policy.pth" in archive or "parameter_list" in archive)


def read_stable_baselines(archive: Archive, open_source: Open) -> Checkpoint:
    checkpoint = read(archive, open_source)
    own = OwnFormat("a Stable-Baselines agent", "its algorithm's load method", "the agent's settings")
    return replace(checkpoint, format=STABLE_BASELINES.name, metadata=archive.json("data"), own_format=own)


def read(archive: Archive, open_source: Open) -> Checkpoint:
    found: dict[str, Checkpoint] = {}
    faults: list[Finding] = []
    for name, member in archive.members.items():
        if name.lower().endswith(_TEXT) or ".data-0" in name:
            continue
        was_fetched = member.is_fetched
        try:
            found[name] = open_source(member_source(archive, name))
        except Refusal as refusal:
            reasons = [finding for finding in refusal.findings if finding.topic is not Topic.NO_CHECKPOINT]
            faults += [replace(finding, title=f"{name}: {finding.title}") for finding in reasons]
            # One that fails its checksum may have been a checkpoint, so it stays among those that are verified.
            member.is_fetched = was_fetched or not all(checksum.holds() for checksum in member.checksums)
    if not found:
        raise _why_empty(archive, faults)
    checkpoint = next(iter(found.values())) if len(found) == 1 else _side_by_side(found)
    checkpoint = replace(checkpoint, findings=merged_findings([*checkpoint.findings, *faults]))
    others = [name for name, member in archive.members.items() if not member.is_fetched]
    return with_left_out(checkpoint, others, NO_WEIGHTS)


def _why_empty(archive: Archive, faults: list[Finding]) -> Exception:
    if faults:
        return Refusal(faults)
    if archive.cut:
        return EOFError()
    return not_a_checkpoint(f"The {archive.kind} has no checkpoint in it", f"It holds: {short_list(archive)}.")


def _side_by_side(found: dict[str, Checkpoint]) -> Checkpoint:
    """Puts each checkpoint under the name of its file."""
    modules = [
        replace(module, model=f"{name}/{module.model}".rstrip("/"))
        for name, inner in found.items()
        for module in inner.modules
    ]
    left_out = [
        LeftOut(f"{name}/{entry.name}", entry.reason) for name, inner in found.items() for entry in inner.left_out
    ]
    return replace(
        next(iter(found.values())),
        tree={name: inner.tree for name, inner in found.items()},
        left_behind={name: inner.left_behind for name, inner in found.items()},
        findings=tuple(finding for inner in found.values() for finding in inner.findings),
        checksums=tuple(checksum for inner in found.values() for checksum in inner.checksums),
        modules=tuple(modules),
        left_out=tuple(left_out),
        pickled=None,
    )


STABLE_BASELINES_READER = ArchiveReader(is_stable_baselines, read_stable_baselines, formats=(STABLE_BASELINES,))
