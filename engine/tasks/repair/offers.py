"""Tries an export out for a preview, and finds the fixes that the user may tick for it."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

from ...base.findings import Finding, Refusal, Topic
from ...base.frameworks import MINDSPORE
from ...base.outcomes import outcome_of
from ...checks.context import Options
from ...edits.guesses import GUESS_CODES
from ...edits.whole import Resolve
from ...export.destination import Destination
from ...export.writers.registry import WRITERS
from ..fixing.fixes import Repair, apply_fixes
from ..plan import Plan, WeightsPlan
from .carrying_out import carry_out


class Trial(NamedTuple):
    result: Repair | Refusal
    offers: list[Finding]  # The user may tick the fixes of these findings.
    accepted: list[str]  # These are the codes of the ticked ones.


@dataclass(frozen=True)
class OfferedExport:
    """An export whose optional fixes are ticked by code. A code that is absent from `ticks` has its default."""

    plan: Plan
    where: Destination
    declined: Collection[str] = ()  # The user has taken back the safe fixes of these codes.
    has_damage: bool = False  # Only then does a preview read the values, to see whether the damage is exported.

    def try_out(self, ticks: Mapping[str, bool]) -> Trial:
        result = outcome_of(partial(self._preview, []))
        found = result.findings if isinstance(result, Refusal) else result.diagnosis.findings
        offers = [finding for finding in found if self._is_optional(finding)]
        accepted = [offer.code for offer in offers if ticks.get(offer.code, self._is_conversion(offer))]
        if accepted:
            result = outcome_of(partial(self._preview, accepted))
        return Trial(result, offers, accepted)

    def run(self, ticks: Mapping[str, bool]) -> Repair:
        accepted = [code for code, is_ticked in ticks.items() if is_ticked]
        if self._changes_framework:
            accepted += self.try_out(ticks).accepted
        return carry_out(self._accepting(accepted), self.where)

    def _preview(self, accepted: list[str]) -> Repair:
        """Makes a dry run that starts no model, since a preview follows every click."""
        plan = self._accepting(accepted)
        plan = replace(plan, options=replace(plan.options, quick=not self.has_damage))
        if isinstance(plan, WeightsPlan) and plan.revision.source_model:
            # The real export runs the source model, which confirms or refutes these guesses.
            options = replace(plan.options, accept=[*plan.options.accept, *GUESS_CODES])
            plan = replace(plan, revision=replace(plan.revision, source_model=None), options=options)
        return carry_out(plan, replace(self.where, verify=False), dry_run=True)

    def _accepting(self, codes: list[str]) -> Plan:
        options = replace(self.plan.options, accept=[*self.plan.options.accept, *codes])
        plan = replace(self.plan, options=options)
        return _without_target(plan) if isinstance(plan, WeightsPlan) and self._leaves_the_target else plan

    @property
    def _leaves_the_target(self) -> bool:
        """Says whether the export's format belongs to another framework than the chosen model does."""
        if not isinstance(self.plan, WeightsPlan) or not self.plan.revision.target or not self.where.to:
            return False
        framework = WRITERS[self.where.to].framework
        return framework not in (None, self.plan.revision.target.framework, self.plan.revision.source.framework)

    @property
    def _changes_framework(self) -> bool:
        """Says whether the export is for another framework, with no model chosen that would give the names."""
        if not isinstance(self.plan, WeightsPlan) or (self.plan.revision.target and not self._leaves_the_target):
            return False
        return (self.where.to == MINDSPORE.format) != (self.plan.revision.source.framework is MINDSPORE)

    def _is_conversion(self, finding: Finding) -> bool:
        """Says whether the fix converts the names.

        Only that one is ticked unasked, since the format was chosen for it.
        """
        return self._changes_framework and finding.topic is Topic.KEYS

    def _is_optional(self, finding: Finding) -> bool:
        if not finding.fix or finding.is_safe_to_fix or finding.is_requested:
            return False
        only_asks_consent = all(isinstance(edit, Resolve) for edit in finding.fix.edits) and not finding.loses_tensors
        return finding.severity == "warning" or finding.code in self.declined or only_asks_consent


def _without_target(plan: WeightsPlan) -> WeightsPlan:
    """Fits the weights to the target and then drops it, so that their names are converted to the other framework's."""
    revision = plan.revision
    fitted = apply_fixes(revision.replay(), revision.target, Options(accept=plan.options.accept))
    edits = (*revision.edits, *fitted.edits)
    return replace(plan, revision=replace(revision, edits=edits, target=None, target_request=None, source_model=None))
