"""Hands a plan to the task that carries it out."""

from pathlib import Path

from ...base.findings import BadRequest
from ...export.destination import Destination
from ..fixing.fixes import Repair
from ..plan import ObjectsPlan, PipelinePlan, Plan, WeightsPlan
from .keep_objects import repair_keeping_objects
from .pipeline import repair_pipeline
from .single import repair


def carry_out(plan: Plan, where: Destination, *, save_recipe: Path | None = None, dry_run: bool = False) -> Repair:
    """Repairs and exports. A dry run takes every step but the writing, so it refuses what the real run would."""
    if save_recipe and not isinstance(plan, WeightsPlan):
        detail = "A recipe holds the edits of one model's weights. It cannot describe a pipeline or kept objects."
        raise BadRequest.of("bad-request", "No recipe can be saved for this export", detail)
    match plan:
        case PipelinePlan():
            return repair_pipeline(plan, where, dry_run=dry_run)
        case ObjectsPlan():
            return repair_keeping_objects(plan, where, dry_run=dry_run)
        case WeightsPlan():
            return repair(plan.revision, plan.options, where, plan.probe, recipe=save_recipe, dry_run=dry_run)
