"""Decides which checkpoints may enter one average, and says which did."""

from collections.abc import Collection, Sequence
from dataclasses import replace

from ...base.findings import Finding, Refusal
from ...base.wording import counted, in_percent, short_list
from ...core.checkpoint import Checkpoint
from ...stats.fingerprints import digest_of, find_copies, fingerprint_of
from ..checkpoint_paths import distinct_names
from ..meanings import Meanings, disagreements, meanings_of

CODES = {
    "same-weights": "Some inputs of an average hold the same weights. They count once, unless shares are given.",
    "averaged": "This lists the files that an average was taken of, each with its share.",
}
MOST_NAMED = 12


def require_same_meanings(checkpoints: Sequence[Checkpoint], accept: Collection[str]) -> list[Finding]:
    """Refuses to blend rows that stand for other labels or words. Returns the disagreements that were accepted."""
    names = distinct_names([checkpoint.path for checkpoint in checkpoints])
    seen: list[tuple[str, Meanings]] = []
    found: dict[str, Finding] = {}
    for checkpoint in checkpoints:
        name = names[checkpoint.path]
        meanings = meanings_of(checkpoint)
        if any(meanings == other for _, other in seen):
            continue
        for other_name, other in seen:
            for finding in disagreements(other, meanings, other_name, name):
                found.setdefault(finding.code, finding)
        seen.append((name, meanings))
    if stopping := [finding for code, finding in found.items() if code not in accept]:
        raise Refusal(map(_as_error, stopping))
    return list(found.values())


def _as_error(finding: Finding) -> Finding:
    detail = f"{finding.detail} Their mean would blend things that do not belong together, so nothing was written."
    hint = f"If you know that the difference is harmless, pass --accept {finding.code}."
    return replace(finding, severity="error", detail=detail, hint=hint)


def count_copies_once(checkpoints: Sequence[Checkpoint], *, has_shares: bool) -> tuple[list[Checkpoint], list[Finding]]:
    """Keeps the first of each group with the same weights. Shares say how much each file counts, so they keep all."""
    names = distinct_names([checkpoint.path for checkpoint in checkpoints])
    fingerprints = {checkpoint: fingerprint_of(checkpoint) for checkpoint in checkpoints}
    repeated: set[Checkpoint] = set()
    findings = []
    for group in find_copies(fingerprints, digest_of):
        title = f"These files hold the same weights: {short_list([names[one.path] for one in group], MOST_NAMED)}"
        if has_shares:
            findings.append(Finding("same-weights", "warning", title, "Each of them got the share that you gave it."))
        else:
            findings.append(Finding("same-weights", "info", title, "They were counted once."))
            repeated.update(group[1:])
    return [checkpoint for checkpoint in checkpoints if checkpoint not in repeated], findings


def describe_mean(checkpoints: Sequence[Checkpoint], shares: Sequence[float]) -> Finding:
    names = distinct_names([checkpoint.path for checkpoint in checkpoints])
    parts = [
        f"{names[checkpoint.path]} ({in_percent(share / sum(shares))})"
        for checkpoint, share in zip(checkpoints, shares, strict=True)
    ]
    title = f"This is the mean of {counted(len(parts), 'checkpoint')}"
    return Finding("averaged", "info", title, f"It was taken of {short_list(parts, MOST_NAMED)}.")
