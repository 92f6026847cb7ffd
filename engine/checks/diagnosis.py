"""Runs the checks in order, each on the checkpoint as the fixes before it would leave it."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from ..base.edit import Edit, Effect
from ..base.findings import Finding, errors_in
from ..base.frozen import frozen
from ..base.progress import report
from ..core.architecture import Architecture
from ..core.checkpoint import Checkpoint
from ..edits.base import KeyEdit, apply_edits
from ..edits.groups import GroupEdit
from ..edits.whole import Extract, Focus
from ..groups.integrity import Parted
from ..targets.identify import Candidate, candidates_for, identify
from .check import Check, Stage
from .context import CheckContext, Options
from .keys import folder_config
from .registry import CHECKS

_SEVERITIES = ("error", "warning", "info")


@frozen(eq=False)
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
        """Returns the steps that can be taken without any review."""
        return [f for f in self.steps if all(step.is_safe_to_fix for step in (*self.before(f), f))]

    def before(self, finding: Finding) -> list[Finding]:
        """Returns the earlier steps that a fix relies on, since it uses the names that they give."""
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


def diagnose(
    checkpoint: Checkpoint,
    target: Architecture | None = None,
    options: Options | None = None,
    stages: Iterable[Stage] = Stage,
) -> Diagnosis:
    report("Diagnosing")
    options = options or Options()
    run = _Run(checkpoint, target, options)
    for stage in stages:
        if not run.check_stage(stage):
            break
    context = run.context
    findings = _worst_first(run.order)
    return Diagnosis(findings, tuple(run.steps), context.checkpoint, context.candidates, run.share, options, run.order)


class _Run:
    """The state of a diagnosis while its checks run."""

    def __init__(self, checkpoint: Checkpoint, target: Architecture | None, options: Options) -> None:
        self.source = checkpoint
        self.target = target
        found = target.found if target else None
        candidates = [*found.candidates] if found else candidates_for(checkpoint.weights.shapes, checkpoint.config)
        self.context = self._with_current_target(CheckContext(checkpoint, target, options, candidates))
        self.order: dict[Finding, int] = {}
        self.steps: list[Finding] = []
        self.share: float | None = None

    def check_stage(self, stage: Stage) -> bool:
        """Runs the checks of one stage, and returns whether later checks are still worth running."""
        if stage is Stage.MISFITS and self.context.target:
            self.share = self.context.fit.share
            self.context = replace(self.context, share=self.share)
        for check in CHECKS:
            if check.stage is stage and check.applies(self.context) and not self._run(check):
                return False
        is_beyond_repair = bool(self.source.findings) and not self.steps and not self.source.tensors
        return not is_beyond_repair

    def _run(self, check: Check) -> bool:
        found = [_unless_declined(finding, self.source) for finding in check.run(self.context)]
        # The findings of one check do not rely on each other.
        self.order.update(dict.fromkeys(found, len(self.steps)))
        fixable = [finding for finding in found if finding.fix]
        steps = [f for f in fixable if f.severity == "error" or is_accepted(f, self.context.options)]
        if steps and not self._take(steps):
            return False
        if any(finding.rejects_target for finding in found):
            # The file is of another model, so whatever was paired by chance is noise.
            self.order = {finding: place for finding, place in self.order.items() if not finding.assumes_target}
            self.steps = [step for step in self.steps if step in self.order]
        return not _is_dead_end(found)

    def _take(self, steps: list[Finding]) -> bool:
        """Applies the fixes, or withdraws them if they would part a weight from its scale or its other pieces."""
        edits = edits_of(steps)
        try:
            checkpoint = apply_edits(self.context.checkpoint, edits)
        except Parted as refusal:
            for finding in steps:
                self.order[replace(finding, fix=None, choices=())] = self.order.pop(finding)
            self.order.update(dict.fromkeys(refusal.findings, len(self.steps)))
            return False
        self.steps += steps
        self.context = self._with_current_target(replace(self.context, checkpoint=checkpoint))
        if any(edit.effect is Effect.CHOOSES for edit in edits) and not (self.target and self.target.found):
            self.context = replace(self.context, candidates=identify(checkpoint.weights.shapes))
        return True

    def _with_current_target(self, context: CheckContext) -> CheckContext:
        return folder_config.with_target_as_loaded(_without_spent_target(context), self.target)


def _without_spent_target(context: CheckContext) -> CheckContext:
    """Drops a base as the target once an adapter is merged into it, since that may bring a head or more tokens."""
    base = context.target.source if context.target else None
    if base and base.path == context.checkpoint.merged_base and base.files:
        return replace(context, target=None)
    return context


def _unless_declined(finding: Finding, checkpoint: Checkpoint) -> Finding:
    if finding.fix and finding.code in checkpoint.declined:
        return replace(finding, fix=replace(finding.fix, safety="review"))
    return finding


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
    """Says whether the checks should stop, because comparing keys would only bury the cause under its effects."""
    return any(finding.stops_checks and not finding.fix for finding in errors_in(found))


def _changes_keys(step: Finding, losses_too: bool) -> bool:
    lost = losses_too and step.loses_tensors
    return lost or any(isinstance(edit, KeyEdit | GroupEdit | Extract | Focus) for edit in edits_of([step]))


def _worst_first(findings: Iterable[Finding]) -> tuple[Finding, ...]:
    return tuple(sorted(findings, key=lambda finding: _SEVERITIES.index(finding.severity)))
