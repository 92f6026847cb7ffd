"""Tries an export out for a preview, and finds the fixes that the user may tick for it."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from ...base.findings import Finding, Refusal, Topic
from ...base.frameworks import MINDSPORE
from ...base.frozen import frozen
from ...base.outcomes import outcome_of
from ...edits.guesses import GUESS_CODES
from ...export.destination import Destination
from ..fixing.fixes import Repair
from ..plan import Plan, WeightsPlan
from .carrying_out import carry_out


class Trial(NamedTuple):
    result: Repair | Refusal
    offers: list[Finding]  # The user may tick the fixes of these findings.
    accepted: list[str]  # These are the codes of the ticked ones.


@frozen()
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
        options = self.plan.options
        return replace(self.plan, options=replace(options, accept=[*options.accept, *codes]))

    @property
    def _changes_framework(self) -> bool:
        """Says whether the format is another framework's than that of the chosen model, or else of the source."""
        if not isinstance(self.plan, WeightsPlan):
            return False
        revision = self.plan.revision
        is_for_mindspore = self.where.to == MINDSPORE.format
        if revision.target:
            return is_for_mindspore and revision.target.framework is not MINDSPORE
        return is_for_mindspore != (revision.source.framework is MINDSPORE)

    def _is_conversion(self, finding: Finding) -> bool:
        """Says whether the fix converts names by convention. It is ticked unasked, as the format was chosen for it."""
        needs_review = not finding.fix or bool(finding.fix.pairs)
        return self._changes_framework and finding.topic is Topic.KEYS and finding.is_faithful and not needs_review

    def _is_optional(self, finding: Finding) -> bool:
        if not finding.fix or finding.is_safe_to_fix or finding.is_requested:
            return False
        if finding.severity == "warning" or finding.code in self.declined or self._is_conversion(finding):
            return True
        return not finding.fix.edits  # It only asks for consent.
