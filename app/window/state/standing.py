"""Where a document stands, in a state and two lines. Only an export that is proved and whole is green."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from ....engine.base.findings import Finding, Topic, errors_in
from ....engine.base.wording import counted
from ....engine.tasks.revision import Revision
from .history import DocumentRevision


@dataclass(frozen=True)
class DocumentStatus:
    state: str  # one of the STATES of widgets.common.marks
    headline: str
    detail: str = ""


def losses(revision: Revision) -> list[Finding]:
    """What the file promised and does not hold. No change brings that back."""
    return [finding for finding in revision.source.findings if finding.loses_tensors]


def standing_of(
    findings: Sequence[Finding],
    revisions: Sequence[DocumentRevision],
    values: str,
    exported: DocumentStatus | None = None,
) -> DocumentStatus:
    """A pipeline has a revision for each part. `values` is read, reading or unread."""
    is_edited = any(revision.changes for revision in revisions)
    lost_parts = [finding for revision in revisions for finding in losses(revision)]
    errors = errors_in(findings)
    warnings = [finding for finding in findings if finding.severity == "warning"]
    damage = [error for error in errors if error.topic is Topic.VALUES]
    unread = "Still reading the values…" if values == "reading" else "The values have not been read"
    if exported and damage:
        return DocumentStatus("error", "Exported, with damaged values", damage[0].heading)
    if exported and exported.state == "good" and values != "read":
        return replace(exported, state="unchecked", detail=unread)
    if exported:
        return exported
    if errors:
        return _failing(errors, warnings, is_edited)
    if lost_parts:
        lost = sum(len(finding.keys) for finding in lost_parts)
        what = f"{counted(lost, 'tensor')} lost" if lost else "The file was incomplete"
        return DocumentStatus("salvaged", "Salvaged, not exported yet", f"{what}; Export lists what is left out")
    if is_edited:
        rest = warnings[0].heading if warnings else "The file on disk is as it was"
        return DocumentStatus("pending", "Ready to export", rest if values == "read" else unread)
    if warnings:
        return DocumentStatus("warning", f"No errors, {counted(len(warnings), 'warning')}", warnings[0].heading)
    if values != "read":
        return DocumentStatus("unchecked", "No problems so far", unread)
    if len(revisions) > 1:
        return DocumentStatus("sound", "No problems found", f"In any of its {len(revisions)} parts")
    if target := revisions[0].target:
        return DocumentStatus("sound", "No problems found", f"Its keys and shapes fit {target.name}")
    return DocumentStatus("sound", "No problems found", "Choose a model to check its keys too")


def _failing(errors: list[Finding], warnings: list[Finding], is_edited: bool) -> DocumentStatus:
    problems = [*errors, *warnings]
    tally = counted(len(problems), "problem") + (" left" if is_edited else "")
    if all(error.topic is Topic.VALUES for error in errors):
        return DocumentStatus("error", f"Holds damaged values: {tally}", errors[0].heading)
    on_cpu = any(error.topic is Topic.DEVICE for error in errors)
    headline = f"Will not load on a CPU: {tally}" if on_cpu else f"Will not load: {tally}"
    safe = sum(problem.is_safe_to_fix for problem in problems)
    if safe == len(problems):
        return DocumentStatus("error", headline, "Safe to fix: no value changes, and nothing is guessed")
    if all(error.is_safe_to_fix for error in errors):
        return DocumentStatus(
            "error", headline, f"{safe} safe to fix, and {counted(len(problems) - safe, 'warning')} to read"
        )
    if safe:
        return DocumentStatus("error", headline, f"{safe} safe to fix; the rest need a look from you")
    return DocumentStatus("error", headline, errors[0].heading)
