"""Proves a repair that converts, and completes it if need be, by running the source model beside the target."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import takewhile

from ...base.edit import Edit, Effect
from ...base.findings import Finding, Fix, Refusal, Topic
from ...checks.context import Options
from ...checks.diagnosis import Diagnosis, diagnose, edits_of, is_accepted
from ...core.architecture import Architecture
from ...core.checkpoint import Checkpoint
from ...edits.base import apply_edits
from ...edits.guesses import GUESS_CODES
from ...edits.norms import FoldNorm
from ...export.proof import Proof
from ...matching.leftovers import could_fill_the_gaps
from ...probe.client import Probe
from ..fixing.fixes import Repair, apply_fixes
from ..fixing.run_results import OutputComparison
from ..revision import Revision
from .compare_models import Search, find_source, run_both
from .guesses import confirmations, explain_inconclusive_run, require_settled_guesses, settle_guesses
from .source_model import keeps_the_model


def compare_outputs(revision: Revision, options: Options, probe: Probe, search: bool = False) -> OutputComparison:
    """Runs the source model beside the revision, as its pending lossless fixes would leave it.

    The result has a fix if the run found changes or confirmed a guess. That fix includes the pending ones.
    """
    source = find_source(revision, probe)
    if isinstance(source, OutputComparison):
        return source
    checkpoint = revision.replay()
    options = replace(options, quick=True, deep=False, source_eps=source.norm_eps)
    diagnosis = diagnose(checkpoint, revision.target, options)
    steps = list(takewhile(_keeps_every_weight, diagnosis.steps))
    is_complete = all(error in steps for error in diagnosis.errors)
    pending = edits_of(step for step in steps if not step.withdrawn_by_run)
    extent = Search.NONE if not search else Search.MEND if is_complete else Search.PAIR_LEFTOVERS
    comparison = run_both(revision, pending, source, probe, extent)
    if search and comparison.verdict != "same" and _converts(pending):
        unconverted = list(takewhile(keeps_the_model, pending))
        afresh = run_both(revision, unconverted, source, probe, Search.PAIR_ALL)
        if afresh.verdict == "same":
            comparison, pending = afresh, unconverted
    confirmed = confirmations(apply_edits(checkpoint, pending).findings, comparison)
    if comparison.fix:
        fix = replace(comparison.fix, edits=(*pending, *comparison.fix.edits, *confirmed))
    elif confirmed:
        fix = Fix("Confirmed by a run", (*pending, *confirmed), "review" if pending else "safe")
    else:
        return comparison
    return replace(comparison, fix=fix)


def fix_and_compare(
    revision: Revision, checkpoint: Checkpoint, options: Options, probe: Probe, verify: bool = True
) -> Repair:
    """Applies the fixes to `checkpoint`, which is the replayed revision, and proves any conversion among them.

    No model is started unless something is converted or the user has named a source model.
    """
    if not (verify or revision.source_model):
        return apply_fixes(checkpoint, revision.target, options)
    return _Conversion(revision, checkpoint, options, probe).repair()


def with_outputs(proof: Proof, comparison: OutputComparison | None) -> Proof:
    """Adds the result of a run beside the source model to an export's proof."""
    if not comparison:
        return proof
    checks = (*proof.checks, "same-outputs") if comparison.verdict == "same" else proof.checks
    return replace(proof, text=f"{proof.text} {comparison.text}", checks=checks)


class _Conversion:
    def __init__(self, revision: Revision, checkpoint: Checkpoint, options: Options, probe: Probe) -> None:
        self.revision = revision
        self.checkpoint = checkpoint
        self.target = revision.target
        self.probe = probe
        self.is_source_named = revision.source_model is not None
        self.user_options = options
        # Guesses pass at first, so that a run can judge them. Those that it leaves open stop the repair at its end.
        self.options = replace(options, accept=[*options.accept, *GUESS_CODES])
        self.last_run: OutputComparison | None = None

    @cached_property
    def source(self) -> Architecture | OutputComparison:
        """Returns the source model, or the reason why there is none to run."""
        return find_source(self.revision, self.probe)

    def repair(self) -> Repair:
        try:
            result = self._converted()
            require_settled_guesses(result, self.user_options)
        except Refusal as refusal:
            if self.is_source_named and self.last_run and self.last_run.verdict == "not-proved":
                raise explain_inconclusive_run(refusal, self.last_run) from refusal
            raise
        return result

    def _converted(self) -> Repair:
        try:
            result = self._fixed_by_names()
        except Refusal as refusal:
            is_about_keys = any(finding.topic is Topic.KEYS for finding in refusal.findings)
            if not is_about_keys or not self._may_pair():
                raise
            diagnosis = diagnose(self.checkpoint, self.target, self.options)
            # Outputs that differ are worth telling only against a source that the user has named.
            paired = self._paired_by_run(diagnosis, may_differ=self.is_source_named)
            if not paired:
                raise
            return paired
        # The layers that were dropped and the layers that were made up may be the same ones.
        if self._may_pair() and not all(map(_keeps_every_weight, result.applied)):
            if paired := self._paired_by_run(result.diagnosis, may_differ=False):
                return paired
        if not self._needs_proof(result):
            return result
        steps, comparison = self._search(result.applied, Search.MEND)
        if not comparison.fix:
            return self._apply_comparison(result, comparison)
        has_all_steps = len(steps) == len(result.applied)
        options = replace(self.options, dtype=None, extend_positions=None) if has_all_steps else self.options
        return self._apply_search(result.diagnosis, steps, comparison, options)

    def _fixed_by_names(self) -> Repair:
        if self.is_source_named:
            self._take_eps_from_source()
        result = apply_fixes(self.checkpoint, self.target, self.options)
        has_folds = any(isinstance(edit, FoldNorm) for edit in result.edits)
        if has_folds and not self.is_source_named and self._take_eps_from_source():
            return apply_fixes(self.checkpoint, self.target, self.options)
        return result

    def _take_eps_from_source(self) -> bool:
        """Tells the checks the eps of the source model's BatchNorm layers, and returns whether there are any."""
        if isinstance(self.source, Architecture):
            self.options = replace(self.options, source_eps=self.source.norm_eps)
        return bool(self.options.source_eps)

    def _has_own_target(self) -> bool:
        """Returns whether the target is a folder's own model, for which bringing names up to date is no conversion."""
        return bool(self.target) and not self.revision.target_request and not self.is_source_named

    def _may_pair(self) -> bool:
        return bool(self.target and self.target.build) and not self._has_own_target()

    def _needs_proof(self, result: Repair) -> bool:
        if self.is_source_named:
            return True
        return not self._has_own_target() and _converts([*self.revision.edits, *result.edits])

    def _paired_by_run(self, diagnosis: Diagnosis, *, may_differ: bool) -> Repair | None:
        """Returns the repair in which a run has paired the layers that names could not, if the run succeeds."""
        assert self.target
        steps = list(takewhile(_keeps_every_weight, diagnosis.steps))
        if not all(is_accepted(step, self.options) for step in steps):
            return None
        checkpoint = apply_edits(self.checkpoint, edits_of(steps))
        if not could_fill_the_gaps(checkpoint.weights.shapes, self.target, is_eager=self.is_source_named):
            return None
        steps, comparison = self._search(steps, Search.PAIR_LEFTOVERS)
        is_worth_telling = comparison.verdict == "same" or (may_differ and comparison.verdict == "different")
        if not comparison.fix or not is_worth_telling:
            return None
        return self._apply_search(diagnosis, steps, comparison, self.options)

    def _search(self, steps: list[Finding], extent: Search) -> tuple[list[Finding], OutputComparison]:
        """Searches from the steps on, and returns the steps that the result builds on, with that result.

        Names can mislead further than the search can mend. If it fails, a second one pairs all layers without them.
        """
        comparison = self._compare(steps, extent)
        has_failed = comparison.verdict == "different" or (extent is not Search.MEND and comparison.verdict != "same")
        if has_failed and comparison.layers and _converts(edits_of(steps)):
            unconverted = list(takewhile(lambda step: all(map(keeps_the_model, edits_of([step]))), steps))
            afresh = self._compare(unconverted, Search.PAIR_ALL)
            if afresh.fix and afresh.verdict == "same":
                return unconverted, afresh
            self.last_run = comparison
        return steps, comparison

    def _compare(self, steps: Iterable[Finding], extent: Search) -> OutputComparison:
        if isinstance(self.source, OutputComparison):
            self.last_run = self.source
        else:
            self.last_run = run_both(self.revision, edits_of(steps), self.source, self.probe, extent)
        return self.last_run

    def _apply_search(
        self, first: Diagnosis, steps: list[Finding], comparison: OutputComparison, options: Options
    ) -> Repair:
        """Applies the steps, the changes that the search found, and any fixes that are left. Then proves the result."""
        found = _search_finding(comparison)
        if not is_accepted(found, options):
            raise Refusal([found, *comparison.findings, *steps])
        self._require_acceptance(comparison, [*steps, found])
        steps = [*steps, found]
        rest = apply_fixes(apply_edits(self.checkpoint, edits_of(steps)), self.target, replace(options, deep=False))
        earlier = [finding for finding in first.findings if finding in steps or finding.severity != "error"]
        earlier = [finding for finding in earlier if not finding.withdrawn_by_run]  # The last diagnosis has these.
        codes = {finding.code for finding in earlier if finding.severity != "error"}
        later = [finding for finding in rest.diagnosis.findings if finding.code not in codes]
        diagnosis = replace(first, findings=()).with_findings([*earlier, found, *later])
        edits = (*edits_of(steps), *rest.edits)
        result = replace(rest, diagnosis=diagnosis, applied=[*steps, *rest.applied], edits=edits)
        # The search worked on copies, so the weights that will be written get a run of their own.
        return self._apply_comparison(result, self._compare(result.applied, Search.NONE))

    def _apply_comparison(self, result: Repair, comparison: OutputComparison) -> Repair:
        self._require_acceptance(comparison, [f for f in result.diagnosis.findings if not f.withdrawn_by_run])
        result = settle_guesses(result, comparison)
        diagnosis = result.diagnosis.with_findings(comparison.findings)
        return replace(result, diagnosis=diagnosis, applied=[*result.applied, *comparison.findings], outputs=comparison)

    def _require_acceptance(self, comparison: OutputComparison, others: Iterable[Finding]) -> None:
        """Refuses outputs that differ unless their code is accepted by name, since "all" must not accept them."""
        if any(finding.code not in self.options.accept for finding in comparison.findings):
            raise Refusal([*comparison.findings, *others])


def _converts(edits: Sequence[Edit]) -> bool:
    return any(edit.effect is Effect.CONVERTS for edit in edits)


def _keeps_every_weight(step: Finding) -> bool:
    """Returns whether a fix neither drops nor makes up a weight. A dequantization keeps them, though it is lossy."""
    effects = {edit.effect for edit in edits_of([step])}
    return step.is_safe_to_fix or effects.isdisjoint({Effect.DISCARDS, Effect.INVENTS})


def _search_finding(comparison: OutputComparison) -> Finding:
    assert comparison.fix
    outcome = "the outputs agree" if comparison.verdict == "same" else "more layers agree, though not all of them"
    return Finding(
        "renamed-keys",
        "error",
        f"A run beside {comparison.source} shows where the weights belong",
        f"Names and shapes did not show it. With these changes, {outcome}.",
        fix=comparison.fix,
        topic=Topic.KEYS,
        is_faithful=True,
        moves_tensors=True,
    )
