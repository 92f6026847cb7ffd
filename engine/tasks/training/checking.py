"""Diagnoses checkpoints one after another, and keeps of each what the review of a run needs."""

from functools import partial
from pathlib import Path

from ...base.findings import Refusal
from ...base.outcomes import outcome_of
from ..examine import Examination, examine
from ..pipeline import Pipeline
from ..request import Request
from .saves import Save, health_of, save_of

Outcome = Examination | Pipeline | Refusal


def check_save(request: Request, path: Path) -> Save:
    return save_from(path, outcome_of(partial(examine, request, path)))


def save_from(path: Path, outcome: Outcome) -> Save:
    if isinstance(outcome, Examination):
        return save_of(outcome.source, outcome.diagnosis.findings)
    return Save(path, *health_of(outcome.findings))
