"""Adds what the values show to a diagnosis or a repair. An export needs neither, as it checks the bytes it copies."""

from dataclasses import replace
from typing import TYPE_CHECKING

from ...base.findings import Finding, Refusal, errors_in
from ...checks.context import Options
from ...checks.diagnosis import Diagnosis, edits_of
from ...checks.values.damaged_values import VALUES_UNREAD, damage_in
from ...core.checkpoint import Checkpoint
from ...edits.base import apply_edits

if TYPE_CHECKING:  # A diagnosis needs none of the export's modules.
    from .fixes import Repair


def with_value_findings(diagnosis: Diagnosis, checkpoint: Checkpoint) -> Diagnosis:
    """Reads the values of the checkpoint that was diagnosed. The findings name keys as the safe fixes leave them."""
    if not checkpoint.tensors:
        return diagnosis
    if not diagnosis.options.quick:
        checkpoint = apply_edits(checkpoint, edits_of(diagnosis.safe))
    return diagnosis.with_findings(value_findings(checkpoint, diagnosis.options))


def require_sound_values(result: "Repair") -> "Repair":
    """Reads the values that an export would write. Refuses if they are ruined, and else adds any warnings."""
    found = value_findings(result.fixed, result.diagnosis.options)
    if errors_in(found):
        raise Refusal([*found, *result.diagnosis.findings])
    return replace(result, diagnosis=result.diagnosis.with_findings(found))


def value_findings(checkpoint: Checkpoint, options: Options) -> list[Finding]:
    if options.quick:
        return [VALUES_UNREAD]
    accepting = replace(checkpoint, resolved=checkpoint.resolved | set(options.accept))
    return damage_in(accepting, deep=options.deep)
