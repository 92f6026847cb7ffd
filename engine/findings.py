"""What is wrong with a checkpoint, and what can be done about it."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

if TYPE_CHECKING:
    from .edits.base import Edit

Severity = Literal["error", "warning", "info"]


@dataclass(frozen=True, eq=False)
class Fix:
    """A safe fix changes no learned value and guesses nothing; all others are shown for review first."""

    title: str
    edits: tuple[Edit, ...]
    safety: Literal["safe", "review"] = "safe"
    cost: Literal["lossless", "lossy", "needs training"] = "lossless"
    evidence: tuple[str, ...] = ()


@dataclass(frozen=True, eq=False)
class Finding:
    code: str
    severity: Severity
    title: str
    detail: str = ""
    keys: tuple[str, ...] = ()
    fix: Fix | None = None
    choices: tuple[Fix, ...] = ()  # other fixes, which only the user can choose among
    symptom: str = ""  # the error that the user would have met

    @property
    def message(self) -> str:
        return f"{self.title}. {self.detail}".strip()

    @property
    def is_safe_to_fix(self) -> bool:
        return self.fix is not None and self.fix.safety == "safe"

    def to_json(self) -> dict[str, Any]:
        fix = self.fix
        return {
            "code": self.code,
            "severity": self.severity,
            "message": self.message,
            "keys": list(self.keys),
            "symptom": self.symptom or None,
            "fix": fix and {"title": fix.title, "safety": fix.safety, "cost": fix.cost, "evidence": [*fix.evidence]},
        }


def errors_in(findings: Iterable[Finding]) -> list[Finding]:
    return [finding for finding in findings if finding.severity == "error"]


def obstacles(findings: Iterable[Finding]) -> list[Finding]:
    """The errors that no safe fix removes."""
    return [error for error in errors_in(findings) if not error.is_safe_to_fix]


class Refusal(Exception):
    """The work stops, for the reasons in `findings`."""

    def __init__(self, findings: Iterable[Finding]) -> None:
        self.findings = tuple(findings)
        super().__init__("\n".join(finding.message for finding in errors_in(self.findings)))

    @classmethod
    def of(cls, code: str, title: str, detail: str = "", keys: Iterable[str] = (), symptom: str = "") -> Refusal:
        return cls([Finding(code, "error", title, detail, tuple(keys), symptom=symptom)])


class BadRequest(Refusal):
    """The fault lies in what was asked for (a path, a target, an option), not in the checkpoint."""
