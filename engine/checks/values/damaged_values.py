"""Reads a checkpoint's values for what only they can show: failed checksums, NaN, and the zeros of a bad download."""

from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING

from ...base.findings import Finding, Fix, Topic
from ...base.progress import cancellable, report
from ...core.checkpoint import Checkpoint
from ...core.checksums import Checksum, checksum_finding
from ...edits.whole import Resolve
from ...stats.inspection import TOLERABLE, ValueInspection, with_tolerance
from ...stats.read_through import read_through

if TYPE_CHECKING:
    from collections.abc import Mapping

    from ...stats.listing import Listing
    from ...stats.summary import Summary

CODES = {
    "checksum": "Stored bytes do not match their checksum.",
    "non-finite": "Weights hold NaN or infinity. It is a warning if only optimizer state or other records do. "
    "`--accept non-finite` exports such weights all the same; `--accept all` does not.",
    "negative-variance": "A running variance is below zero, so the layer's output is NaN. It is accepted only by its "
    "own code.",
    "zeroed-values": "A weight has a long stretch of zeros that ignores its rows, as an unfinished download leaves. "
    "It is accepted only by its own code. `--deep` also warns of a weight that is all zeros.",
    "values-unread": "`--quick` was given, so the values were not read.",
    "masks": "Attention masks, running extremes or a best loss hold infinities that belong there. `--deep` lists them.",
    "outlier": "A few values lie far beyond the rest of their tensor. `--deep` finds them.",
    "float-index": "An index buffer was turned to floats, as by a careless cast or average. `--deep` finds it.",
    "half-overflow": "Values are beyond float16, so `.half()` would make them infinite. `--deep` finds them.",
}
VALUES_UNREAD = Finding(
    "values-unread",
    "info",
    "The values were not read",
    "Only the names, shapes and types were checked. The file may still hold NaN, or fail its checksums.",
    hint="Leave out --quick to check the values too.",
    topic=Topic.VALUES,
)


def damage_in(checkpoint: Checkpoint, *, deep: bool = False) -> list[Finding]:
    """Reads every value once, and returns what is wrong. A `deep` scan also takes statistics, to find outliers."""
    if deep:
        found = _deep_findings(checkpoint)
    else:
        inspection = ValueInspection(checkpoint)
        read_through(checkpoint, inspection)
        found = [_with_choice(finding) for finding in inspection.findings()]
    return [*broken_checksums(checkpoint), *found]  # That read has also summed the bytes.


def broken_checksums(checkpoint: Checkpoint, sound: set[Checksum] | None = None) -> Iterator[Finding]:
    """Gives one finding if any checksum fails. Those in `sound` are not read again, and those that hold are added."""
    sound = set() if sound is None else sound
    owners: dict[Checksum, list[str]] = {checksum: [] for checksum in checkpoint.checksums}
    for name, tensor in cancellable(checkpoint.tensors.items()):
        for checksum in tensor.checksums:
            if not checksum.is_verified():
                owners.setdefault(checksum, []).append(name)
    unverified = [checksum for checksum in cancellable(owners) if checksum not in sound]
    total = sum(checksum.blob.size for checksum in unverified)
    done = 0
    failed = []
    for checksum in unverified:
        done += checksum.blob.size
        report("Verifying checksums", done, total)
        if checksum.holds():
            sound.add(checksum)
        else:
            failed.append(checksum)
    if failed:
        yield checksum_finding([name for checksum in failed for name in owners[checksum]])


def judge_values(
    listing: "Listing", summaries: "Mapping[str, Summary]", accepted: frozenset[str] = frozenset()
) -> Iterator[tuple[Finding, list[str]]]:
    """Gives each finding about the measured tensors, with their full names. `accepted` is `Checkpoint.resolved`."""
    from ...stats import value_faults  # It imports NumPy, which a quick diagnosis does without.

    for judgement in value_faults.judge_values(listing, summaries):
        yield _with_choice(with_tolerance(judgement.finding, accepted)), judgement.names


def _deep_findings(checkpoint: Checkpoint) -> list[Finding]:
    from ...stats.listing import list_weights
    from ...stats.scan import summarise_all

    listing = list_weights(checkpoint)
    return [finding for finding, _ in judge_values(listing, summarise_all(listing.tensors), checkpoint.resolved)]


def _with_choice(finding: Finding) -> Finding:
    """Offers to keep ruined values. That is a choice and not a fix, so that nothing applies it along with others."""
    if finding.severity != "error" or finding.code not in TOLERABLE:
        return finding
    keep = Fix("Keep the values as they are", (Resolve(finding.code),), "review", evidence=(finding.detail,))
    return replace(finding, choices=(keep,))
