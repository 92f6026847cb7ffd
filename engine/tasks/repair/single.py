"""Repairs one model's weights, exports them, and proves the export."""

from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from ...base.findings import BadRequest, Refusal
from ...base.frameworks import TORCH
from ...base.paths import is_same_path
from ...checks.context import Options
from ...edits.recipe import recipe_text
from ...export.destination import Destination
from ...export.exporting import export
from ...export.folders import require_free_folder
from ...export.leftovers import require_no_rival_weights
from ...export.staging import require_writable, staged
from ...export.writers.registry import Writer, require_fit
from ...probe.client import Probe
from ...targets.as_loaded import reconfigured
from ..convert.conversion import fix_and_compare, with_outputs
from ..fixing.fixes import Repair
from ..fixing.values import ready_for_export, with_export
from ..judging.choosing import library_judge
from ..revision import Revision
from .companions import attach_companion_files
from .formats import construction_of, in_terms_of, plan_output, with_target_for
from .measured_cast import with_measured_cast


def repair(
    revision: Revision,
    options: Options,
    where: Destination,
    probe: Probe,
    *,
    recipe: Path | None = None,
    dry_run: bool = False,
) -> Repair:
    """Replays the revision, applies the safe and the accepted fixes, and exports. `recipe` is where to save one."""
    revision = with_target_for(revision, options, where, probe)
    target = revision.target
    checkpoint = revision.replay()
    writer, options = plan_output(checkpoint, target, options, where)
    options = replace(options, export_measures_cast=not dry_run)
    where = replace(where, protected=(*where.protected, *revision.files))
    if not where.is_folder:
        require_writable(where.out, where.protected, where.overwrite)
        require_no_rival_weights(where.out, revision.source.files, where.protected, overwrite=where.overwrite)
    if recipe:
        require_writable(recipe, where.protected, where.overwrite)
        if is_same_path(recipe, where.out):
            raise BadRequest.of("bad-request", "The recipe and the export cannot have one name")
    result = fix_and_compare(revision, checkpoint, options, probe, where.verify)
    result = ready_for_export(
        attach_companion_files(in_terms_of(writer, result, target), target, probe), dry_run=dry_run
    )
    with ExitStack() as stack:
        if recipe:  # The recipe is staged first, so that one which cannot be saved stops the export.
            stage = stack.enter_context(staged(recipe, where.protected, where.overwrite))
            stage.write(recipe, recipe_text([*revision.edits, *result.edits], recipe.parent).encode())
            where = replace(where, protected=(*where.protected, recipe))
        try:
            return _export(result, revision, writer, where, probe, dry_run=dry_run)
        except BadRequest:
            raise
        except Refusal as refusal:
            if refusal.findings[0].code == "cast-overflow":  # The export stopped at the first tensor that overflows.
                measured = with_measured_cast(result).diagnosis
                if measured.blocking:
                    raise Refusal(measured.findings) from refusal
            raise Refusal([*refusal.findings, *result.diagnosis.findings]) from refusal


def _export(
    result: Repair, revision: Revision, writer: Writer, where: Destination, probe: Probe, *, dry_run: bool
) -> Repair:
    if dry_run:
        require_fit(writer, result.fixed.tree)
        if where.is_folder:
            require_free_folder(result.fixed, writer, where)
        return result
    target = reconfigured(revision.target, result.fixed) if revision.target else None
    with ExitStack() as stack:
        if where.verify and not writer.exporter:  # The framework is imported while the bytes are copied.
            framework = writer.framework or (target.framework if target else TORCH)
            probe = stack.enter_context(probe.warmed_up("proving", framework.name))
        model = construction_of(target, revision.source)
        judge = library_judge(revision, result, writer, where)
        written = export(
            result.fixed, writer, where, target, probe, judge=judge, model=model, model_input=revision.model_input
        )
    result = with_measured_cast(result)
    written = replace(written, proof=with_outputs(written.proof, result.outputs))
    return with_export(result, written)
