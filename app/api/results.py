"""Defines the API's reports and its error. They are types of its own, so that the engine's can change."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

from ...engine.base import findings
from ...engine.base.outcomes import unusable_path
from ...engine.base.wording import printable, short_list
from ...engine.checks import diagnosis
from ...engine.tasks.fixing.fixes import Repair


@dataclass(frozen=True)
class Finding:
    """One thing that is wrong, or worth knowing. `fix` says what kind of fix it has, if any."""

    code: str
    severity: Literal["error", "warning", "info"]
    message: str
    keys: tuple[str, ...]
    fix: Literal["safe", "review"] | None


@dataclass(frozen=True)
class Report:
    """The findings describe the file as it was given; `applied` has the codes of those that were fixed."""

    findings: tuple[Finding, ...]
    ok: bool
    applied: tuple[str, ...] = ()
    untrained: Mapping[str, str] = field(default_factory=dict)
    candidates: tuple[Mapping[str, Any], ...] = ()
    files: tuple[Path, ...] = ()
    proof: str | None = None
    left_out: Mapping[str, str] = field(default_factory=dict)  # the reason, for each tensor or file
    proof_checks: tuple[str, ...] = ()
    snippet: str | None = None  # This program loads the export.

    def __str__(self) -> str:
        lines = [f"{'fixed' if f.code in self.applied else f.severity}: {f.message}" for f in self.findings]
        lines += [f"untrained: {name} ({what})" for name, what in self.untrained.items()]
        if self.left_out:
            lines.append(f"left out: {short_list(self.left_out, 6)}")
        return "\n".join(map(printable, [*lines, *filter(None, [self.proof])])) or "No problems found"


class CheckpointError(Exception):
    """The work could not be done; `report.findings` says why."""

    def __init__(self, report: Report) -> None:
        super().__init__(report)
        self.report = report

    def __str__(self) -> str:
        errors = [finding for finding in self.report.findings if finding.severity == "error" and finding.fix != "safe"]
        hint = ' To apply its fix, pass accept=["{}"].'
        return "\n".join(printable(f.message + (hint.format(f.code) if f.fix else "")) for f in errors)


@contextmanager
def as_errors() -> Iterator[None]:
    try:
        yield
    except findings.Refusal as refusal:
        raise CheckpointError(Report(public_findings(refusal.findings), ok=False)) from None
    except OSError as error:
        raise CheckpointError(Report(public_findings(unusable_path(error).findings), ok=False)) from error


def public_findings(found: Iterable[findings.Finding]) -> tuple[Finding, ...]:
    return tuple(Finding(f.code, f.severity, f.message, f.keys, f.fix.safety if f.fix else None) for f in found)


def report_of_diagnosis(result: diagnosis.Diagnosis) -> Report:
    candidates = tuple(candidate.to_json() for candidate in result.candidates)
    return Report(public_findings(result.findings), ok=not result.errors, candidates=candidates)


def report_of_repair(result: Repair) -> Report:
    return replace(
        report_of_diagnosis(result.diagnosis),
        ok=True,
        applied=tuple(finding.code for finding in result.applied),
        untrained=result.fixed.untrained,
        files=tuple(result.export.files) if result.export else (),
        proof=result.export.proof.text if result.export else None,
        left_out=dict(result.left_out),
        proof_checks=result.export.proof.checks if result.export else (),
        snippet=result.export.snippet if result.export else None,
    )
