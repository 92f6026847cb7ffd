"""Adds what the values show to a diagnosis or a repair, so that each task reads them once."""

from dataclasses import replace
from typing import TYPE_CHECKING

from ...base.findings import Finding, Refusal, Topic, errors_in
from ...checks.context import CheckContext, Options
from ...checks.diagnosis import Diagnosis, edits_of
from ...checks.file.companions import failed_checksums
from ...checks.values.damaged_values import VALUES_UNREAD, damage_in
from ...core.checkpoint import Checkpoint
from ...edits.base import apply_edits

if TYPE_CHECKING:  # A diagnosis needs none of the export's modules.
    from ...export.destination import Export
    from .fixes import Repair


def with_value_findings(diagnosis: Diagnosis, checkpoint: Checkpoint) -> Diagnosis:
    """Reads the values of the checkpoint that was diagnosed. The findings name keys as the safe fixes leave them."""
    if not checkpoint.tensors:
        return diagnosis
    if not diagnosis.options.quick:
        safe = diagnosis.safe
        checkpoint = diagnosis.fixed if len(safe) == len(diagnosis.steps) else apply_edits(checkpoint, edits_of(safe))
    return diagnosis.with_findings(value_findings(checkpoint, diagnosis.options))


def require_sound_values(result: "Repair") -> "Repair":
    """Reads the values that an export would write. Refuses if they are ruined, and else adds any warnings."""
    options = result.diagnosis.options
    found = value_findings(result.fixed, options)
    if errors_in(found):
        raise Refusal([*found, *result.diagnosis.findings])
    return replace(result, fixed=_accepting(result.fixed, options), diagnosis=result.diagnosis.with_findings(found))


def ready_for_export(result: "Repair", *, dry_run: bool) -> "Repair":
    """Leaves the values to the export, which checks the bytes that it copies. Without one, they are read now."""
    options = result.diagnosis.options
    if dry_run or options.deep:
        return require_sound_values(result)
    return replace(result, fixed=_accepting(result.fixed, options))


def with_export(result: "Repair", export: "Export") -> "Repair":
    """Adds the finished export to the repair, with its warnings. A deep scan has given those about values already."""
    is_deep = result.diagnosis.options.deep
    found = [finding for finding in export.findings if not (is_deep and finding.topic is Topic.VALUES)]
    return replace(result, export=export, diagnosis=result.diagnosis.with_findings(found))


def value_findings(checkpoint: Checkpoint, options: Options) -> list[Finding]:
    if options.quick:
        return [VALUES_UNREAD]
    found = damage_in(_accepting(checkpoint, options), deep=options.deep)
    if "damaged-companion" not in options.accept:  # If it is accepted, the diagnosis has read these files already.
        found += failed_checksums(CheckContext(checkpoint, None, options, []))
    return found


def _accepting(checkpoint: Checkpoint, options: Options) -> Checkpoint:
    return replace(checkpoint, resolved=checkpoint.resolved | set(options.accept))
