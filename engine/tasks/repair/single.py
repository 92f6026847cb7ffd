"""From a revision to a proved file."""

from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from ...base.findings import BadRequest, Refusal
from ...base.frameworks import MINDSPORE, TORCH
from ...base.paths import is_same_path
from ...checks.context import Options, only_device_tags
from ...core.architecture import Architecture
from ...core.checkpoint import Checkpoint
from ...edits.recipe import recipe_text
from ...edits.whole import Resolve
from ...export.destination import Destination
from ...export.exporting import export, export_with_objects
from ...export.folders import require_free_folder
from ...export.staging import require_writable, staged
from ...export.writers.registry import Writer, choose_writer, require_fit
from ...probe.client import Probe
from ..convert.conversion import fix_and_compare, with_outputs
from ..fixing.fixes import Repair
from ..revision import Revision
from .companions import for_destination, packaged

CODES = {
    "bad-request": "A path, a recipe or a combination of options cannot be used.",
}


def plan_output(
    checkpoint: Checkpoint, target: Architecture | None, options: Options, where: Destination
) -> tuple[Writer, Options]:
    """The format, and what it implies for the diagnosis."""
    framework = target.framework if target else checkpoint.framework
    if where.is_folder:
        writer = choose_writer(Path("model"), where.to or "safetensors", framework)
    else:
        writer = choose_writer(where.out, where.to, framework)
    if options.keep_objects:
        others = target or options.weights_only or options.dtype or options.extend_positions or where.shard_size
        changes_container = where.to == "torch-legacy" and checkpoint.format != "torch-legacy"
        if others or writer.flat or where.is_folder or changes_container:
            raise only_device_tags()
    if checkpoint.metadata_changes and writer.name != "safetensors":
        raise BadRequest.of("bad-request", f"A {writer.title} file has no metadata", "Export it as safetensors.")
    # MindSpore's own files are flat already, optimizer state and all.
    flattens = writer.flat and not (writer.framework is MINDSPORE and checkpoint.format == MINDSPORE.format)
    weights_only = options.weights_only or flattens or bool(where.shard_size) or where.is_folder
    written_for = writer.framework
    if writer.name == "safetensors" and checkpoint.framework is MINDSPORE and not target:
        written_for = TORCH  # as the file's header and the snippet will say
    return writer, replace(options, weights_only=weights_only, framework=written_for, as_folder=where.is_folder)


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
    revision = for_destination(revision, options, where, probe)
    target = revision.target
    if options.keep_objects:
        # The file is copied and not edited. A fault that the user has resolved counts as accepted.
        resolved = [edit.code for edit in revision.edits if isinstance(edit, Resolve)]
        options = replace(options, accept=[*options.accept, *resolved])
        checkpoint = revision.source
    else:
        checkpoint = revision.replay()
    writer, options = plan_output(checkpoint, target, options, where)
    where = replace(where, protected=(*where.protected, *revision.files))
    if not where.shard_size and not where.is_folder:
        require_writable(where.out, where.protected, where.overwrite)
    if recipe:
        require_writable(recipe, where.protected, where.overwrite)
        if is_same_path(recipe, where.out):
            raise BadRequest.of("bad-request", "The recipe and the export cannot have one name")
    result = fix_and_compare(revision, checkpoint, options, probe, where.verify)
    result = packaged(result, target, probe)
    with ExitStack() as stack:
        if recipe:  # staged first, so that one which cannot be saved stops the export
            stage = stack.enter_context(staged(recipe, where.protected, where.overwrite))
            stage.write(recipe, recipe_text([*revision.edits, *result.edits], recipe.parent).encode())
            where = replace(where, protected=(*where.protected, recipe))
        try:
            return _written(result, checkpoint, target, writer, where, probe, dry_run)
        except BadRequest:
            raise
        except Refusal as refusal:
            raise Refusal([*refusal.findings, *result.diagnosis.findings]) from refusal


def _written(
    result: Repair,
    checkpoint: Checkpoint,
    target: Architecture | None,
    writer: Writer,
    where: Destination,
    probe: Probe,
    dry_run: bool,
) -> Repair:
    if result.diagnosis.options.keep_objects:
        return result if dry_run else replace(result, export=export_with_objects(checkpoint, where))
    if dry_run:
        require_fit(writer, result.fixed.tree)
        if where.is_folder:
            require_free_folder(result.fixed, writer, where)
        return result
    with ExitStack() as stack:
        if where.verify:  # the framework is imported while the bytes are copied
            framework = writer.framework or (target.framework if target else TORCH)
            probe = stack.enter_context(probe.warmed_up("proving", framework.name))
        written = export(result.fixed, writer, where, target, probe)
    return replace(result, export=replace(written, proof=with_outputs(written.proof, result.outputs)))
