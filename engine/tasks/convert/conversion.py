"""A repair that converts is checked, and if need be completed, by running the source model beside the target."""

import math
from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from itertools import takewhile

from ...base.edit import Effect
from ...base.findings import Finding, Refusal, Topic
from ...checks.context import Options
from ...checks.diagnosis import Diagnosis, diagnose, edits_of, is_accepted
from ...core.architecture import Architecture
from ...core.checkpoint import Checkpoint
from ...core.names import is_regenerated
from ...core.shape import Shape
from ...edits.base import apply_edits
from ...export.proof import Proof
from ...matching.fit import compare
from ...probe.client import Probe
from ..fixing.fixes import Repair, apply_fixes
from ..fixing.run_results import OutputComparison
from ..revision import Revision
from .compare_models import find_source, run_both


def compare_outputs(revision: Revision, options: Options, probe: Probe, search: bool = False) -> OutputComparison:
    """For the revision with its pending lossless fixes. The edits of the result's fix begin with those."""
    source = find_source(revision, probe)
    if isinstance(source, OutputComparison):
        return source
    diagnosis = diagnose(revision.replay(), revision.target, replace(options, deep=False))
    steps = list(takewhile(_keeps_every_weight, diagnosis.steps))
    pending = edits_of(steps)
    is_fixed = all(error in steps for error in diagnosis.errors)
    comparison = run_both(revision, pending, source, probe, search=search, is_fixed=is_fixed)
    if comparison.fix:
        return replace(comparison, fix=replace(comparison.fix, edits=(*pending, *comparison.fix.edits)))
    return comparison


def fix_and_compare(
    revision: Revision, checkpoint: Checkpoint, options: Options, probe: Probe, verify: bool = True
) -> Repair:
    """As `apply_fixes` on `checkpoint`, the replayed revision. No model starts unless something is converted."""
    if options.keep_objects or not (verify or revision.source_model):
        return apply_fixes(checkpoint, revision.target, options)
    return _Conversion(revision, checkpoint, options, probe).repair()


def with_outputs(proof: Proof, comparison: OutputComparison | None) -> Proof:
    if not comparison:
        return proof
    checks = (*proof.checks, "same-outputs") if comparison.verdict == "same" else proof.checks
    return replace(proof, text=f"{proof.text} {comparison.text}", checks=checks)


class _Conversion:
    def __init__(self, revision: Revision, checkpoint: Checkpoint, options: Options, probe: Probe) -> None:
        self.revision = revision
        self.checkpoint = checkpoint
        self.options = options
        self.probe = probe
        self.target = revision.target
        self._source: Architecture | OutputComparison | None = None

    @property
    def source(self) -> Architecture | OutputComparison:
        if self._source is None:
            self._source = find_source(self.revision, self.probe)
        return self._source

    def repair(self) -> Repair:
        try:
            result = apply_fixes(self.checkpoint, self.target, self.options)
        except Refusal as refusal:
            is_about_keys = any(finding.topic is Topic.KEYS for finding in refusal.findings)
            if not is_about_keys or not self._may_pair():
                raise
            diagnosis = diagnose(self.checkpoint, self.target, self.options)
            # Outputs that differ are worth telling only against a source that the user has named.
            verdicts = ("same", "different") if self.revision.source_model else ("same",)
            paired = self._paired(diagnosis, verdicts)
            if not paired:
                raise
            return self._proved(paired)
        # Layers that were dropped, and others that were made up, may be the same ones.
        if self._may_pair() and not all(map(_keeps_every_weight, result.applied)):
            if paired := self._paired(result.diagnosis, ("same",)):
                return self._proved(paired)
        if not self._converts(result):
            return result
        comparison = self._compare(result.applied, search=True, is_fixed=True)
        if not comparison.fix:
            return self._judged(result, comparison)
        options = replace(self.options, dtype=None, extend_positions=None)
        return self._proved(self._continued(result.diagnosis, result.applied, comparison, options))

    def _has_own_target(self) -> bool:
        """A folder's own model is its source too, and bringing old names up to date for it is no conversion."""
        return bool(self.target) and not self.revision.target_request and not self.revision.source_model

    def _may_pair(self) -> bool:
        return bool(self.target and self.target.build) and not self._has_own_target()

    def _converts(self, result: Repair) -> bool:
        if self.revision.source_model:
            return True
        edits = (*self.revision.edits, *result.edits)
        return not self._has_own_target() and any(edit.effect is Effect.CONVERTS for edit in edits)

    def _paired(self, diagnosis: Diagnosis, verdicts: tuple[str, ...]) -> Repair | None:
        """The repair in which a run has paired the layers that names could not, if it ends in such a verdict."""
        assert self.target
        steps = list(takewhile(_keeps_every_weight, diagnosis.steps))
        if not all(is_accepted(step, self.options) for step in steps):
            return None
        checkpoint = apply_edits(self.checkpoint, edits_of(steps))
        if not _has_leftovers(checkpoint, self.target, is_eager=self.revision.source_model is not None):
            return None
        comparison = self._compare(steps, search=True, is_fixed=False)
        if not comparison.fix or comparison.verdict not in verdicts:
            return None
        return self._continued(diagnosis, steps, comparison, self.options)

    def _compare(self, steps: Iterable[Finding], *, search: bool, is_fixed: bool) -> OutputComparison:
        if isinstance(self.source, OutputComparison):
            return self.source
        return run_both(self.revision, edits_of(steps), self.source, self.probe, search=search, is_fixed=is_fixed)

    def _continued(
        self, first: Diagnosis, steps: list[Finding], comparison: OutputComparison, options: Options
    ) -> Repair:
        """Applies the steps and what the search found, and then whatever other fixes are left."""
        found = _search_finding(comparison)
        if not is_accepted(found, options):
            raise Refusal([found, *comparison.findings, *steps])
        if comparison.findings:
            self._require_acceptance(comparison, [*steps, found])
        steps = [*steps, found]
        rest = apply_fixes(apply_edits(self.checkpoint, edits_of(steps)), self.target, replace(options, deep=False))
        earlier = [finding for finding in first.findings if finding in steps or finding.severity != "error"]
        codes = {finding.code for finding in earlier if finding.severity != "error"}
        later = [finding for finding in rest.diagnosis.findings if finding.code not in codes]
        diagnosis = replace(first, findings=()).with_findings([*earlier, found, *later])
        edits = (*edits_of(steps), *rest.edits)
        return replace(rest, diagnosis=diagnosis, applied=[*steps, *rest.applied], edits=edits)

    def _proved(self, result: Repair) -> Repair:
        """The search worked on copies, so the weights that will be written get a run of their own."""
        return self._judged(result, self._compare(result.applied, search=False, is_fixed=True))

    def _judged(self, result: Repair, comparison: OutputComparison) -> Repair:
        self._require_acceptance(comparison, result.diagnosis.findings)
        findings = [finding for finding in result.diagnosis.findings if not _is_settled(finding, comparison)]
        diagnosis = replace(result.diagnosis, findings=()).with_findings([*findings, *comparison.findings])
        return replace(result, diagnosis=diagnosis, applied=[*result.applied, *comparison.findings], outputs=comparison)

    def _require_acceptance(self, comparison: OutputComparison, others: Iterable[Finding]) -> None:
        """By name: to accept all fixes is not to accept a wrong result."""
        if any(finding.code not in self.options.accept for finding in comparison.findings):
            raise Refusal([*comparison.findings, *others])


def _keeps_every_weight(step: Finding) -> bool:
    """A dequantization or a merge does, though it is not lossless."""
    effects = {edit.effect for edit in edits_of([step])}
    return step.is_safe_to_fix or effects.isdisjoint({Effect.DISCARDS, Effect.INVENTS})


def _has_leftovers(checkpoint: Checkpoint, target: Architecture, is_eager: bool) -> bool:
    """Whether the file's tensors with no place could fill the model's empty places, and are not just another head."""
    shapes = checkpoint.weights.shapes
    fit = compare(shapes, target)
    ours = _sizes({key: shapes[key] for key in (*fit.unexpected, *fit.mismatched)})
    theirs = _sizes({key: target.slots[key].shape for key in (*fit.missing, *fit.mismatched)})
    fewer, more = sorted((sum(ours.elements()), sum(theirs.elements())))
    if is_eager and ours.keys() & theirs.keys():
        return True
    is_much = 4 * fewer > checkpoint.parameter_count and (is_eager or fewer > 0.8 * more)
    return fewer > 0 and (fewer == more or is_much)


def _sizes(shapes: dict[str, Shape | None]) -> Counter[int]:
    return Counter(math.prod(shape) for key, shape in shapes.items() if shape and not is_regenerated(key, shape))


def _search_finding(comparison: OutputComparison) -> Finding:
    assert comparison.fix
    outcome = "the outputs agree" if comparison.verdict == "same" else "more layers agree, though not all"
    return Finding(
        "renamed-keys",
        "error",
        f"A run beside {comparison.source} shows where the weights belong",
        f"Names and shapes did not tell. With these changes {outcome}.",
        fix=comparison.fix,
        topic=Topic.KEYS,
        is_faithful=True,
        moves_tensors=True,
    )


def _is_settled(finding: Finding, comparison: OutputComparison) -> bool:
    is_covered = comparison.verdict == "same" and set(finding.keys).isdisjoint(comparison.unproved)
    return finding.withdrawn_by_run and is_covered
