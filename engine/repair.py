"""From a checkpoint with faults to one without, and on to a proved file."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from .architecture import Architecture
from .checkpoint import Checkpoint
from .checks.case import Options
from .diagnosis import Diagnosis, diagnose, edits_of
from .edits.base import Edit, apply_edits
from .edits.recipe import recipe_text
from .edits.whole import Extract
from .export import Destination, Export, export, export_with_objects
from .findings import BadRequest, Finding, Refusal
from .probe.runner import Probe
from .staging import require_writable, write_whole
from .writers.registry import Writer, choose_writer, require_fit

CODES = {
    "bad-request": "A path, a recipe or a combination of options cannot be used.",
}
ROUNDS = 4


@dataclass(frozen=True)
class Repair:
    diagnosis: Diagnosis  # of the checkpoint as it was given
    applied: list[Finding]
    mended: Checkpoint
    export: Export | None = None

    def to_json(self) -> dict[str, Any]:
        written = self.export.to_json() if self.export else {"files": []}
        return {**self.diagnosis.to_json(), "applied": [finding.code for finding in self.applied], **written}


def mend(checkpoint: Checkpoint, target: Architecture | None, options: Options) -> Repair:
    """Applies the safe and the accepted fixes. Only a fresh diagnosis with no errors counts as success."""
    first = diagnosis = diagnose(checkpoint, target, options)
    applied: list[Finding] = []
    for _ in range(ROUNDS):
        if diagnosis.blocking:
            raise Refusal([*applied, *diagnosis.findings])
        if not diagnosis.steps:
            break
        applied += diagnosis.steps
        diagnosis = diagnose(diagnosis.mended, target, replace(options, deep=False, dtype=None, extend_positions=None))
    if diagnosis.errors:
        raise Refusal(diagnosis.findings)
    mended = apply_edits(diagnosis.mended, [Extract()]) if options.one_set else diagnosis.mended
    if not mended.tensors and (options.one_set or mended.tree is None or mended.format == "neuron"):
        raise Refusal([*first.findings, Finding("no-weights", "error", "There are no weights to write")])
    return Repair(first, applied, mended)


def plan_output(
    checkpoint: Checkpoint, target: Architecture | None, options: Options, where: Destination
) -> tuple[Writer, Options]:
    """The format, and what it implies for the diagnosis."""
    as_folder = where.shard_size and not where.to and (where.out.is_dir() or not where.out.suffix)
    framework = target.framework if target else checkpoint.framework
    writer = choose_writer(where.out, "safetensors" if as_folder else where.to, framework)
    if options.keep_objects:
        others = target or options.one_set or options.dtype or options.extend_positions or where.shard_size
        if others or writer.flat or where.to == "torch-legacy" != checkpoint.format:
            raise BadRequest.of(
                "bad-request", "--keep-objects changes device tags alone", "Leave out the other options."
            )
    # MindSpore's own files are flat already, optimizer state and all.
    flattens = writer.flat and not (writer.name == checkpoint.format == "mindspore")
    one_set = options.one_set or flattens or bool(where.shard_size)
    return writer, replace(options, one_set=one_set, framework=writer.framework)


def repair(
    checkpoint: Checkpoint,
    target: Architecture | None,
    options: Options,
    where: Destination,
    probe: Probe,
    *,
    earlier: Sequence[Edit] = (),
    recipe: Path | None = None,
    dry_run: bool = False,
) -> Repair:
    """`earlier` are the edits that `checkpoint` has had already; the recipe that is saved starts with them."""
    writer, options = plan_output(checkpoint, target, options, where)
    protected = (*checkpoint.files, *where.protected)
    for path in filter(None, (None if where.shard_size else where.out, recipe)):
        require_writable(path, protected, where.overwrite)
    if recipe and recipe.absolute() == where.out.absolute():
        raise BadRequest.of("bad-request", "The recipe and the export cannot have one name")
    result = mend(checkpoint, target, options)
    try:
        if dry_run:
            if not options.keep_objects:
                require_fit(writer, result.mended.tree)
        elif options.keep_objects:
            result = replace(result, export=export_with_objects(checkpoint, where))
        else:
            result = replace(result, export=export(result.mended, writer, where, target, probe))
    except BadRequest:
        raise
    except Refusal as refusal:
        raise Refusal([*refusal.findings, *result.diagnosis.findings]) from refusal
    if recipe:
        steps = recipe_text([*earlier, *edits_of(result.applied), *[Extract()] * options.one_set])
        write_whole(recipe, steps.encode(), protected, where.overwrite)
    return result
