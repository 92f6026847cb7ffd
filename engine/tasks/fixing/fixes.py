"""Applies the safe and the accepted fixes to a checkpoint, in memory."""

from dataclasses import replace
from typing import Any

from ...base.edit import Edit
from ...base.findings import Finding, Refusal
from ...base.frozen import frozen
from ...base.wording import short_list
from ...checks.context import Options
from ...checks.diagnosis import Diagnosis, diagnose, edits_of
from ...core.accounting import left_out_of
from ...core.architecture import Architecture
from ...core.checkpoint import Checkpoint
from ...core.lineage import LeftOut
from ...edits.base import apply_edits
from ...edits.whole import Extract
from ...export.destination import Export
from .optimizer import follow_parameters, order_for_optimizer
from .run_results import OutputComparison

ROUNDS = 4


@frozen()
class Repair:
    diagnosis: Diagnosis  # This describes the checkpoint as it was given.
    applied: list[Finding]
    fixed: Checkpoint
    export: Export | None = None
    notices: tuple[Finding, ...] = ()  # The task itself has these to tell, beside the diagnosis.
    edits: tuple[Edit, ...] = ()  # These lead from the checkpoint to `fixed`.
    left_out: tuple[LeftOut, ...] = ()
    outputs: OutputComparison | None = None  # A conversion has been compared with the source model.

    @property
    def notes(self) -> list[str]:
        notes = list(self.export.notes) if self.export else []
        if self.left_out:
            notes.append(f"Left out: {short_list([entry.name for entry in self.left_out])}.")
        return notes

    def to_json(self) -> dict[str, Any]:
        return {
            **self.diagnosis.to_json(),
            "applied": [finding.code for finding in self.applied],
            **(self.export.to_json() if self.export else {"files": []}),
            "notes": self.notes,
            "outputs": self.outputs and self.outputs.to_json(),
            "left_out": [entry._asdict() for entry in self.left_out],
        }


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
        diagnosis = diagnose(diagnosis.fixed, target, replace(options, dtype=None, extend_positions=None))
    if diagnosis.errors:
        raise Refusal(diagnosis.findings)
    last_edits = [Extract()] if options.weights_only else order_for_optimizer(diagnosis.fixed, target)
    fixed, warnings = follow_parameters(apply_edits(diagnosis.fixed, last_edits), target)
    if not fixed.tensors and (options.weights_only or fixed.tree is None or fixed.format == "neuron"):
        raise Refusal([*first.findings, Finding("no-weights", "error", "There are no weights to write")])
    edits = (*edits_of(applied), *last_edits)
    # An accepted guess stays on the result, as the warning that its fix has left in place of the error.
    guesses = [finding for finding in fixed.findings if finding.withdrawn_by_run]
    others = tuple(finding for finding in first.findings if not finding.withdrawn_by_run)
    first = replace(first, findings=others).with_findings([*guesses, *warnings])
    return Repair(first, applied, fixed, edits=edits, left_out=left_out_of(fixed))
