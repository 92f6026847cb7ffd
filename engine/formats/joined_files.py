"""Joins what several files of one checkpoint have to say."""

from collections.abc import Iterable
from dataclasses import replace

from ..base.findings import Finding


def merged_findings(findings: Iterable[Finding]) -> tuple[Finding, ...]:
    """Returns one finding for each code. It has a fix only if each part had one, and is safe only if each was."""
    groups: dict[str, list[Finding]] = {}
    for finding in findings:
        groups.setdefault(finding.code, []).append(finding)
    merged = []
    for group in groups.values():
        worst = min(group, key=lambda f: (f.fix is not None, not f.fix or f.fix.safety == "safe"))
        detail = " ".join(dict.fromkeys(finding.detail for finding in group))
        title = "; ".join(dict.fromkeys(finding.title for finding in group))
        merged.append(replace(worst, title=title, detail=detail, keys=tuple(k for f in group for k in f.keys)))
    return tuple(merged)
