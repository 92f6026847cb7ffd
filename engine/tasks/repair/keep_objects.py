"""Writes a copy of a pickled file in which the objects stay what they were."""

from dataclasses import replace

from ...base.findings import BadRequest, Finding, Refusal, Topic
from ...checks.diagnosis import edits_of
from ...export.destination import Destination
from ...export.hub_cache import require_outside_cache
from ...export.objects.exporting import export_with_objects, missing_classes
from ...export.objects.patching import needs_mending
from ...export.staging import require_writable
from ...export.writers.registry import choose_writer
from ...formats.pickles.models import LAYERS
from ..fixing.fixes import Repair
from ..fixing.values import require_sound_values
from ..kept_objects import diagnosis_and_classes
from ..plan import ObjectsPlan


def repair_keeping_objects(plan: ObjectsPlan, where: Destination, *, dry_run: bool = False) -> Repair:
    source = plan.revision.source
    where = replace(where, protected=(*where.protected, *plan.revision.files))
    _require_one_pickled_file(plan, where)
    require_outside_cache(where.out)
    require_writable(where.out, where.protected, where.overwrite)
    diagnosis, classes = diagnosis_and_classes(plan)
    if diagnosis.blocking:
        raise Refusal(diagnosis.findings)
    fixed = diagnosis.fixed
    if not fixed.tensors and (fixed.tree is None or fixed.format == "neuron"):
        raise Refusal([*diagnosis.findings, Finding("no-weights", "error", "There are no weights to write")])
    # The pickled file is copied whole, so only the other members of an archive around it are left out.
    left_out = tuple(entry for entry in fixed.left_out if entry != LAYERS) if source.has_finding(Topic.PACKING) else ()
    edits = tuple(edits_of(diagnosis.steps))
    result = require_sound_values(Repair(diagnosis, list(diagnosis.steps), fixed, edits=edits, left_out=left_out))
    if classes.absent and not diagnosis.steps and not needs_mending(source.pickled):
        # The copy would fail just as the source does.
        raise Refusal([missing_classes(classes.absent, is_error=True), *diagnosis.findings])
    if dry_run:
        return result
    written = export_with_objects(source, where, classes.homes(where.out), plan.probe, plan.revision.model_input)
    return replace(result, diagnosis=result.diagnosis.with_findings(written.findings), export=written)


def _require_one_pickled_file(plan: ObjectsPlan, where: Destination) -> None:
    source = plan.revision.source
    if where.is_folder or where.shard_size:
        raise BadRequest.of("bad-request", "Kept objects are written as one file", "Give the name of a file.")
    writer = choose_writer(where.out, where.to, source.framework)
    changes_container = where.to == "torch-legacy" and source.format != "torch-legacy"
    if writer.flat or writer.is_for_lightning or where.nest is not None or changes_container:
        detail = "They stay in the source's own format. To change the format, export the weights without the objects."
        raise BadRequest.of("bad-request", f"The objects cannot be kept in this form ({writer.title})", detail)
