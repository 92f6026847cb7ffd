"""Sums a diagnosis up in one line, which is the same in the window, the terminal and a report."""

from collections.abc import Sequence

from .findings import Finding, Severity, Topic, errors_in
from .wording import counted

MARKS = {"error": "✖", "warning": "▲", "info": "ℹ", None: "✔"}


def worst(findings: Sequence[Finding]) -> Severity | None:
    """Returns the worst severity, or None if there is no error and no warning."""
    return "error" if errors_in(findings) else "warning" if any(f.severity == "warning" for f in findings) else None


def headline(findings: Sequence[Finding]) -> str:
    errors = errors_in(findings)
    problems = [finding for finding in findings if finding.severity != "info"]
    safe = sum(finding.is_safe_to_fix for finding in problems)
    tally = counted(len(problems), "problem") + (f", {safe} safe to fix" if safe else "")
    if not errors:
        return f"No errors, but worth a look: {tally}" if problems else "No problems found"
    if all(error.topic is Topic.VALUES for error in errors):
        return f"Holds damaged values: {tally}"
    if any(error.topic is Topic.DEVICE for error in errors):
        return f"Will not load on a CPU: {tally}"
    return f"Will not load: {tally}"
