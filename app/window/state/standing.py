"""Sums up a document in a state and two lines. Only an export that is proved and whole is green."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Literal

from ....engine.base.findings import Finding, Topic, errors_in
from ....engine.base.frozen import frozen
from ....engine.base.wording import counted
from ....engine.tasks.revision import Revision
from ....widgets.common.marks import State
from .history import DocumentRevision

ValuesRead = Literal["read", "reading", "unread"]


@frozen()
class DocumentStatus:
    state: State
    headline: str
    detail: str = ""


def losses(revision: Revision) -> list[Finding]:
    """Returns the findings about tensors that the file promised and does not hold."""
    return [finding for finding in revision.source.findings if finding.loses_tensors]


def standing_of(
    findings: Sequence[Finding],
    revisions: Sequence[DocumentRevision],
    values: ValuesRead,
    exported: DocumentStatus | None = None,
) -> DocumentStatus:
    """Returns the header's state and its two lines. A pipeline has a revision for each of its parts."""
    is_edited = any(revision.changes for revision in revisions)
    lost_parts = [finding for revision in revisions for finding in losses(revision)]
    errors = errors_in(findings)
    warnings = [finding for finding in findings if finding.severity == "warning"]
    damage = [error for error in errors if error.topic is Topic.VALUES]
    unread = "Still checking the values…" if values == "reading" else "The values have not been checked"
    if exported and damage:
        return DocumentStatus("error", "Exported, with damaged values", damage[0].heading)
    if exported and exported.state == "good" and values != "read":
        return replace(exported, state="unchecked", detail=unread)
    if exported:
        return exported
    if errors:
        status = _failing(errors, warnings, is_edited)
        if any(revision.source.modules for revision in revisions) and any(e.topic is Topic.OBJECTS for e in errors):
            return replace(status, detail="It is a pickled model, which the default torch.load refuses")
        return status
    if lost_parts:
        lost = sum(len(finding.keys) for finding in lost_parts)
        what = f"{counted(lost, 'tensor')} lost" if lost else "The file was incomplete"
        return DocumentStatus("salvaged", "Salvaged, not exported yet", f"{what}. The export lists what is left out")
    if is_edited:
        rest = warnings[0].heading if warnings else "The export is a new file, and yours stays as it is"
        return DocumentStatus("pending", "Ready to export", rest if values == "read" else unread)
    if warnings:
        return DocumentStatus("warning", f"No errors, {counted(len(warnings), 'warning')}", warnings[0].heading)
    if values != "read":
        return DocumentStatus("unchecked", "No problems so far", unread)
    if len(revisions) > 1:
        return DocumentStatus("sound", "No problems found", f"Each of its {len(revisions)} parts was checked")
    if target := revisions[0].target:
        return DocumentStatus("sound", "No problems found", f"Its names and shapes fit {target.name}")
    return DocumentStatus(
        "sound", "No problems found", "To check that it fits your model, choose the model or drop its code here"
    )


def _failing(errors: list[Finding], warnings: list[Finding], is_edited: bool) -> DocumentStatus:
    problems = [*errors, *warnings]
    tally = counted(len(problems), "problem") + (" left" if is_edited else "")
    if all(error.topic is Topic.VALUES for error in errors):
        return DocumentStatus("error", f"Holds damaged values: {tally}", errors[0].heading)
    if all(error.withdrawn_by_run for error in errors):  # It would load, which is why a guess is dangerous.
        return DocumentStatus(
            "unproved", "It fits the model, but by a guess", "Confirm the guess, or accept it, to export"
        )
    on_cpu = any(error.topic is Topic.DEVICE for error in errors)
    headline = f"Will not load on a CPU: {tally}" if on_cpu else f"Will not load: {tally}"
    safe = sum(problem.is_safe_to_fix for problem in problems)
    if safe == len(problems) and all(problem.fix and problem.fix.cost == "lossless" for problem in problems):
        return DocumentStatus("error", headline, "It is safe to fix: no value changes, and nothing is guessed")
    if safe == len(problems):
        return DocumentStatus("error", headline, errors[0].heading)
    if all(error.is_safe_to_fix for error in errors):
        return DocumentStatus(
            "error", headline, f"{safe} safe to fix, and {counted(len(problems) - safe, 'warning')} to read"
        )
    if safe:
        return DocumentStatus("error", headline, f"{safe} can be fixed safely, and the rest need a decision from you")
    return DocumentStatus("error", headline, errors[0].heading)
