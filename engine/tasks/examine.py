"""Diagnoses whatever a path holds: a file, a model's folder or a pipeline."""

from dataclasses import dataclass
from pathlib import Path

from ..checks.diagnosis import Diagnosis, diagnose
from ..core.checkpoint import Checkpoint
from .own_target import with_own_target
from .pipeline import Pipeline, examine_pipeline, is_pipeline
from .request import Request


@dataclass(frozen=True)
class Examination:
    source: Checkpoint
    edited: Checkpoint  # after the request's recipe and edits
    diagnosis: Diagnosis


def examine(request: Request, path: Path, mode: str | None = None) -> Examination | Pipeline:
    """`mode` is a compiled pipeline's data parallel mode."""
    if is_pipeline(path):
        return examine_pipeline(path, request.options, mode, request.probe)
    revision = with_own_target(request.open(path), request.probe)
    edited = revision.replay()
    return Examination(revision.source, edited, diagnose(edited, revision.target, request.options))
