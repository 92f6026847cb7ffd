"""Diagnoses whatever a path holds: a file, a model's folder or a pipeline."""

from pathlib import Path

from ..base.frozen import frozen
from ..checks.diagnosis import Diagnosis, diagnose
from ..core.checkpoint import Checkpoint
from .fixing.values import with_value_findings
from .own_target import with_own_target
from .pipeline import Pipeline, examine_pipeline
from .plan import ObjectsPlan, PipelinePlan, WeightsPlan, plan_for
from .request import Request


@frozen()
class Examination:
    source: Checkpoint
    edited: Checkpoint  # This is the source after the request's recipe and edits.
    diagnosis: Diagnosis


def examine(request: Request, path: Path, data_parallel_mode: str | None = None) -> Examination | Pipeline:
    plan = plan_for(request.input(path), request.options, request.probe, data_parallel_mode=data_parallel_mode)
    match plan:
        case PipelinePlan():
            return examine_pipeline(plan.folder, plan.options, plan.data_parallel_mode, plan.probe)
        case ObjectsPlan():
            from .kept_objects import diagnose_with_objects_kept  # Its imports would slow every diagnosis.

            source = plan.revision.source
            return Examination(source, source, with_value_findings(diagnose_with_objects_kept(plan), source))
        case WeightsPlan():
            revision = with_own_target(plan.revision, plan.probe)
            edited = revision.replay()
            diagnosis = diagnose(edited, revision.target, plan.options)
            return Examination(revision.source, edited, with_value_findings(diagnosis, edited))
