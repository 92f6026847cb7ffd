"""From a checkpoint with faults to one without, and on to a proved file."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ..base.findings import BadRequest, Finding, Refusal
from ..base.frameworks import MINDSPORE
from ..checks.context import Options
from ..checks.diagnosis import Diagnosis, diagnose, edits_of
from ..core.architecture import Architecture
from ..core.checkpoint import Checkpoint
from ..edits.base import apply_edits
from ..edits.recipe import recipe_text
from ..edits.whole import Extract, Resolve
from ..export.exporting import Destination, Export, export, export_with_objects
from ..export.staging import require_writable, write_whole
from ..export.writers.registry import Writer, choose_writer, require_fit
from ..probe.client import Probe
from .revision import Revision

CODES = {
    "bad-request": "A path, a recipe or a combination of options cannot be used.",
}
ROUNDS = 4


@dataclass(frozen=True)
class Repair:
    diagnosis: Diagnosis  # of the checkpoint as it was given
    applied: list[Finding]
    fixed: Checkpoint
    export: Export | None = None
    notices: tuple[Finding, ...] = ()  # what the task itself has to tell, beside the diagnosis

    def to_json(self) -> dict[str, Any]:
        written = self.export.to_json() if self.export else {"files": []}
        return {**self.diagnosis.to_json(), "applied": [finding.code for finding in self.applied], **written}


def apply_fixes(checkpoint: Checkpoint, target: Architecture | None, options: Options) -> Repair:
    """Applies the safe and the accepted fixes. Only a fresh diagnosis with no errors counts as success."""
    first = diagnosis = diagnose(checkpoint, target, options)
    applied: list[Finding] = []
    for _ in range(ROUNDS):
        if diagnosis.blocking:
            raise Refusal([*applied, *diagnosis.findings])
        if not diagnosis.steps:
            break
        applied += diagnosis.steps
        diagnosis = diagnose(diagnosis.fixed, target, replace(options, deep=False, dtype=None, extend_positions=None))
    if diagnosis.errors:
        raise Refusal(diagnosis.findings)
    fixed = apply_edits(diagnosis.fixed, [Extract()]) if options.weights_only else diagnosis.fixed
    if not fixed.tensors and (options.weights_only or fixed.tree is None or fixed.format == "neuron"):
        raise Refusal([*first.findings, Finding("no-weights", "error", "There are no weights to write")])
    return Repair(first, applied, fixed)


def plan_output(
    checkpoint: Checkpoint, target: Architecture | None, options: Options, where: Destination
) -> tuple[Writer, Options]:
    """The format, and what it implies for the diagnosis."""
    as_folder = where.shard_size and not where.to and (where.out.is_dir() or not where.out.suffix)
    framework = target.framework if target else checkpoint.framework
    writer = choose_writer(where.out, "safetensors" if as_folder else where.to, framework)
    if options.keep_objects:
        others = target or options.weights_only or options.dtype or options.extend_positions or where.shard_size
        changes_container = where.to == "torch-legacy" and checkpoint.format != "torch-legacy"
        if others or writer.flat or changes_container:
            raise BadRequest.of(
                "bad-request", "--keep-objects changes device tags alone", "Leave out the other options."
            )
    # MindSpore's own files are flat already, optimizer state and all.
    flattens = writer.flat and not (writer.framework is MINDSPORE and checkpoint.format == MINDSPORE.format)
    weights_only = options.weights_only or flattens or bool(where.shard_size)
    return writer, replace(options, weights_only=weights_only, framework=writer.framework)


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
    if not where.shard_size:
        require_writable(where.out, where.protected, where.overwrite)
    if recipe:
        require_writable(recipe, where.protected, where.overwrite)
        if recipe.absolute() == where.out.absolute():
            raise BadRequest.of("bad-request", "The recipe and the export cannot have one name")
    result = apply_fixes(checkpoint, target, options)
    try:
        if dry_run:
            if not options.keep_objects:
                require_fit(writer, result.fixed.tree)
        elif options.keep_objects:
            result = replace(result, export=export_with_objects(checkpoint, where))
        else:
            result = replace(result, export=export(result.fixed, writer, where, target, probe))
    except BadRequest:
        raise
    except Refusal as refusal:
        raise Refusal([*refusal.findings, *result.diagnosis.findings]) from refusal
    if recipe:
        edits = [*revision.edits, *edits_of(result.applied)]
        if options.weights_only:
            edits.append(Extract())
        write_whole(recipe, recipe_text(edits).encode(), where.protected, where.overwrite)
    return result
