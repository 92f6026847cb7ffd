"""Describes what is wrong with a checkpoint, and what can be done about it."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import KW_ONLY
from enum import Enum, auto
from pathlib import Path
from typing import Any, Literal

from .edit import Edit
from .frozen import frozen
from .pair import Pair

Severity = Literal["error", "warning", "info"]


class Topic(Enum):
    """What a finding is about."""

    OTHER = auto()
    NO_CHECKPOINT = auto()  # the file is something else, and is not damaged
    UNREAD = auto()  # a limit or the disk stopped the reading, and the file may be sound
    PACKING = auto()  # an archive around the checkpoint
    CUT = auto()  # the file ends early
    CODE = auto()  # that a load would run
    OBJECTS = auto()  # that the default loader refuses
    LOADER = auto()  # a library's own, which needs the objects that plain data would lose
    PIECE = auto()  # the file holds one rank's part of each tensor
    DEVICE = auto()
    KEYS = auto()  # that the model and the file do not share
    VALUES = auto()
    ENVIRONMENT = auto()  # the Python that runs the framework lacks a package, or cannot be run


@frozen(eq=False)
class Fix:
    """A safe fix changes no learned value and guesses nothing; all others are shown for review first."""

    title: str
    edits: tuple[Edit, ...]
    safety: Literal["safe", "review"] = "safe"
    cost: Literal["lossless", "lossy", "needs training"] = "lossless"
    evidence: tuple[str, ...] = ()
    pairs: tuple[Pair, ...] = ()  # what the edits are made from, if they can be chosen pair by pair


@frozen(eq=False)
class Finding:
    """The code is for users and scripts. The engine and the window go by the fields after it."""

    code: str
    severity: Severity
    title: str
    detail: str = ""
    keys: tuple[str, ...] = ()
    fix: Fix | None = None
    choices: tuple[Fix, ...] = ()  # other fixes, which only the user can choose among
    symptom: str = ""  # the error that the user would have met
    _: KW_ONLY
    part: str = ""  # the part of a pipeline, or the one of several files, that it is about
    hint: str = ""  # advice that names a command-line option, and so is not for the window
    topic: Topic = Topic.OTHER
    stops_checks: bool = False  # as an error with no fix: later checks would only bury it under its effects
    loses_tensors: bool = False  # the file promises `keys` and does not hold them
    doubts_target: bool = False  # another model, or other arguments, may be the cure
    rejects_target: bool = False  # the file is of another model
    assumes_target: bool = False  # it is noise if the target is rejected
    is_requested: bool = False  # an option asked for its fix, which is to accept it
    is_faithful: bool = False  # its review fix neither loses nor makes up a weight
    moves_tensors: bool = False  # its fix only chooses, renames or rearranges tensors
    is_caveat: bool = False  # its detail is worth repeating after an export
    withdrawn_by_run: bool = False  # a doubt, which a run with the source's outputs removes
    open_instead: Path | None = None  # the whole, of which this file is a part

    @property
    def heading(self) -> str:
        """Returns the title as it is shown, after the name of the part that the finding is about."""
        return f"{self.part}: {self.title}" if self.part else self.title

    @property
    def message(self) -> str:
        return f"{self.summary} {self.hint}".strip()

    @property
    def summary(self) -> str:
        """Returns the message without its hint."""
        return f"{self.heading}. {self.detail}".strip()

    @property
    def is_safe_to_fix(self) -> bool:
        return self.fix is not None and self.fix.safety == "safe"

    def to_json(self) -> dict[str, Any]:
        fix = self.fix
        return {
            "code": self.code,
            "severity": self.severity,
            "message": self.message,
            "part": self.part or None,
            "keys": list(self.keys),
            "symptom": self.symptom or None,
            "fix": fix and {"title": fix.title, "safety": fix.safety, "cost": fix.cost, "evidence": [*fix.evidence]},
        }


def errors_in(findings: Iterable[Finding]) -> list[Finding]:
    return [finding for finding in findings if finding.severity == "error"]


def obstacles(findings: Iterable[Finding]) -> list[Finding]:
    """Returns the errors that no safe fix removes."""
    return [error for error in errors_in(findings) if not error.is_safe_to_fix]


class Refusal(Exception):
    """The work stops, for the reasons in `findings`."""

    def __init__(self, findings: Iterable[Finding]) -> None:
        self.findings = tuple(findings)
        super().__init__("\n".join(finding.message for finding in errors_in(self.findings)))

    @classmethod
    def of(
        cls,
        code: str,
        title: str,
        detail: str = "",
        keys: Iterable[str] = (),
        symptom: str = "",
        topic: Topic = Topic.OTHER,
        hint: str = "",
    ) -> Refusal:
        return cls([Finding(code, "error", title, detail, tuple(keys), symptom=symptom, topic=topic, hint=hint)])


class BadRequest(Refusal):
    """The fault lies in what was asked for (a path, a target, an option), not in the checkpoint."""
