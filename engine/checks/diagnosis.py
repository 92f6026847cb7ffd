"""Runs the checks in order, each on the checkpoint as the fixes before it would leave it."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from importlib import import_module
from typing import Any

from ..base.edit import Edit
from ..base.findings import Finding, errors_in
from ..base.progress import report
from ..core.architecture import Architecture
from ..core.checkpoint import Checkpoint
from ..edits.base import KeyEdit, apply_edits
from ..edits.groups import GroupEdit
from ..edits.whole import Extract, Focus
from ..groups.adapters.keys import has_factors, other_method
from ..groups.integrity import Parted
from ..targets.identify import Candidate, candidates_for, identify
from . import folder_config
from .context import CheckContext, Options

# To add a check, write its module and name it here. Each is imported when it is first run.
FILE_CHECKS = ("neuron_settings", "reading", "companions", "device_storage")
KEY_CHECKS = (
    "pieces",
    "averaged",
    "weight_sets",
    "orphan_moments",
    "optimizer_state",
    "adapter",
    "wrapper_prefix",
    "quantized",
    "reparametrized",
    "stacked_experts",
    "exported_names",
    "folded_norms",
    "renamed_keys",
    "conversion",
    "transposed",
    "tied_weights",
    "stale_buffers",
    "folder_config",
    "blended_ids",
    "positions",
    "wrong_architecture",
    "shape_mismatch",
    "key_sets",
    "cast",
)
NEED_A_TARGET = {
    "stacked_experts",
    "exported_names",
    "folded_norms",
    "renamed_keys",
    "transposed",
    "tied_weights",
    "stale_buffers",
    "wrong_architecture",
    "shape_mismatch",
    "key_sets",
}
_SEVERITIES = ("error", "warning", "info")


@dataclass(frozen=True, eq=False)
class Diagnosis:
    findings: tuple[Finding, ...]  # the worst first
    steps: tuple[Finding, ...]  # those whose fixes later checks took for granted, in order
    fixed: Checkpoint  # after all of those
    candidates: list[Candidate]
    share: float | None  # of the target's parameters, that would load after the lossless fixes
    options: Options
    order: Mapping[Finding, int]  # how many of the steps came before each finding

    @property
    def errors(self) -> list[Finding]:
        return errors_in(self.findings)

    @property
    def blocking(self) -> list[Finding]:
        """Errors that no safe or accepted fix removes."""
        return [finding for finding in self.errors if not is_accepted(finding, self.options)]

    @property
    def safe(self) -> list[Finding]:
        """The steps that can be taken without any review."""
        return [f for f in self.steps if all(step.is_safe_to_fix for step in (*self.before(f), f))]

    def before(self, finding: Finding) -> list[Finding]:
        """The earlier steps that a fix relies on, since it uses the names that they give."""
        fix = finding.fix or next(iter(finding.choices), None)
        if not fix or not any(isinstance(edit, KeyEdit) for edit in fix.edits):
            return []
        earlier = self.steps[: self.order[finding]] if finding in self.order else ()
        return [step for step in earlier if _changes_keys(step, fix.safety == "review")]

    def with_findings(self, findings: Iterable[Finding]) -> "Diagnosis":
        return replace(self, findings=_worst_first([*self.findings, *findings]))

    def to_json(self) -> dict[str, Any]:
        return {
            "findings": [finding.to_json() for finding in self.findings],
            "candidates": [candidate.to_json() for candidate in self.candidates],
            "share": self.share,
        }


def diagnose(checkpoint: Checkpoint, target: Architecture | None = None, options: Options | None = None) -> Diagnosis:
    report("Diagnosing")
    options = options or Options()
    candidates = candidates_for(checkpoint.weights.shapes, checkpoint.config)
    context = _without_spent_target(CheckContext(checkpoint, target, options, candidates))
    context = folder_config.with_target_as_loaded(context, target)
    order: dict[Finding, int] = {}
    steps: list[Finding] = []
    share = None
    for name in FILE_CHECKS if options.keep_objects else FILE_CHECKS + KEY_CHECKS:
        if name == "positions" and context.target:  # the first check whose fix makes values up
            share = context.fit.share
        if not _applies(name, context):
            continue
        check = import_module(f".{name}", __package__).check
        found = [_unless_declined(finding, checkpoint) for finding in check(context)]
        taken = len(steps)
        for finding in found:
            order[finding] = taken  # the findings of one check are independent
            if finding.fix and (finding.severity == "error" or is_accepted(finding, options)):
                steps.append(finding)
        if len(steps) > taken:
            try:
                context = replace(context, checkpoint=apply_edits(context.checkpoint, edits_of(steps[taken:])))
            except Parted as refusal:  # a fix that would part a weight's pieces is not offered
                for finding in steps[taken:]:
                    order[replace(finding, fix=None, choices=())] = order.pop(finding)
                order.update(dict.fromkeys(refusal.findings, taken))
                del steps[taken:]
                break
            context = folder_config.with_target_as_loaded(_without_spent_target(context), target)
            if name == "weight_sets":
                context = replace(context, candidates=identify(context.checkpoint.weights.shapes))
        if any(finding.rejects_target for finding in found):
            # Whatever was paired by chance is noise.
            order = {f: n for f, n in order.items() if not f.assumes_target}
            steps = [step for step in steps if step in order]
        if _is_dead_end(found) or (name == "reading" and found and not steps and not checkpoint.tensors):
            break
    diagnosis = Diagnosis(
        _worst_first(order), tuple(steps), context.checkpoint, context.candidates, share, options, order
    )
    return diagnosis.with_findings(_deep_findings(checkpoint, diagnosis)) if options.deep else diagnosis


def _applies(name: str, context: CheckContext) -> bool:
    """Importing the checks that have nothing to say would take longer than running all the others."""
    checkpoint, options = context.checkpoint, context.options
    if name in NEED_A_TARGET:
        return context.target is not None
    if name == "conversion":
        return bool(context.target or options.framework)
    if name == "positions":
        return bool(options.extend_positions)
    if name == "cast":
        return bool(options.dtype or context.target)
    if name == "adapter":
        keys = checkpoint.weights.entries
        return bool(checkpoint.adapter_config is not None or has_factors(keys) or other_method(keys))
    return True


def _without_spent_target(context: CheckContext) -> CheckContext:
    """A base no longer describes the model once an adapter is merged into it, which may bring a head or more tokens."""
    base = context.target.source if context.target else None
    if base and base.path == context.checkpoint.merged_base and base.files:
        return replace(context, target=None)
    return context


def _unless_declined(finding: Finding, checkpoint: Checkpoint) -> Finding:
    if finding.fix and finding.code in checkpoint.declined:
        return replace(finding, fix=replace(finding.fix, safety="review"))
    return finding


def _deep_findings(checkpoint: Checkpoint, diagnosis: Diagnosis) -> list[Finding]:
    """Keys are named as after the safe fixes."""
    from . import values

    safe = apply_edits(checkpoint, edits_of(diagnosis.safe))
    return [*values.broken_checksums(safe), *values.scan_values(safe)]


def is_accepted(finding: Finding, options: Options) -> bool:
    if not finding.fix:
        return False
    if finding.is_safe_to_fix or finding.is_requested:
        return True
    if options.only_faithful and not finding.is_faithful:
        return False
    return finding.code in options.accept or "all" in options.accept


def edits_of(findings: Iterable[Finding]) -> list[Edit]:
    return [edit for finding in findings if finding.fix for edit in finding.fix.edits]


def _is_dead_end(found: list[Finding]) -> bool:
    """After these, comparing keys would only bury the cause under its effects."""
    return any(finding.stops_checks and not finding.fix for finding in errors_in(found))


def _changes_keys(step: Finding, losses_too: bool) -> bool:
    lost = losses_too and step.loses_tensors
    return lost or any(isinstance(edit, KeyEdit | GroupEdit | Extract | Focus) for edit in edits_of([step]))


def _worst_first(findings: Iterable[Finding]) -> tuple[Finding, ...]:
    return tuple(sorted(findings, key=lambda finding: _SEVERITIES.index(finding.severity)))
