"""One export, as a worker sees it: a dry run for the preview, and the real thing."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

from ....engine.base.findings import Finding, Refusal, Topic
from ....engine.base.frameworks import MINDSPORE
from ....engine.base.outcomes import outcome_of
from ....engine.checks.context import Options
from ....engine.edits.whole import Extract
from ....engine.export.destination import Destination
from ....engine.probe.client import Probe
from ....engine.tasks.fixing.fixes import Repair
from ....engine.tasks.repair.pipeline import repair_pipeline
from ....engine.tasks.repair.single import repair
from ....engine.tasks.revision import Revision
from ....widgets.dialogs.export_dialog import ExportChoice
from ..state.document import Document
from ..state.history import DocumentRevision
from .file_actions import destination_for


class Trial(NamedTuple):
    result: Repair | Refusal
    offers: list[Finding]  # the fixes that may be ticked
    accepted: list[str]  # the codes of those that are


@dataclass(frozen=True)
class ExportPlan:
    revisions: Mapping[str, DocumentRevision]  # the file's under no name, or those of a pipeline's parts
    choice: ExportChoice
    repair: Callable[[Options, Destination, bool], Repair]
    protected: tuple[Path, ...]

    def try_out(self, ticks: Mapping[str, bool]) -> Trial:
        result = outcome_of(partial(self._repair, [], dry_run=True))
        found = result.findings if isinstance(result, Refusal) else result.diagnosis.findings
        offers = [finding for finding in found if self._is_optional(finding)]
        accepted = [offer.code for offer in offers if ticks.get(offer.code, self._is_conversion(offer))]
        if accepted:
            result = outcome_of(partial(self._repair, accepted, dry_run=True))
        return Trial(result, offers, accepted)

    def run(self, ticks: Mapping[str, bool]) -> Repair:
        accepted = [code for code, is_ticked in ticks.items() if is_ticked]
        if self._changes_framework:
            accepted += self.try_out(ticks).accepted
        return self._repair(accepted, dry_run=False)

    @property
    def _changes_framework(self) -> bool:
        """With no model to give the names."""
        revision = self.revisions.get("")
        if not revision or revision.target:
            return False
        return (self.choice.to == MINDSPORE.format) != (revision.source.framework is MINDSPORE)

    def _is_conversion(self, finding: Finding) -> bool:
        """The one fix that is ticked unasked, since it is what the other framework's format was chosen for."""
        return self._changes_framework and finding.topic is Topic.KEYS

    def _is_optional(self, finding: Finding) -> bool:
        if not finding.fix or finding.is_safe_to_fix or finding.is_requested:
            return False
        is_declined = any(finding.code in revision.declined for revision in self.revisions.values())
        return finding.severity == "warning" or is_declined

    def _repair(self, accepted: list[str], dry_run: bool) -> Repair:
        choice = self.choice
        options = Options(
            accept=accepted, weights_only=choice.weights_only, dtype=choice.dtype, keep_objects=choice.keep_objects
        )
        where = destination_for(choice, self.protected)
        return self.repair(options, replace(where, verify=False) if dry_run else where, dry_run)


def plan_for(document: Document, choice: ExportChoice, protected: tuple[Path, ...], probe: Probe) -> ExportPlan:
    """Takes from the document, which belongs to the GUI thread, all that the worker needs."""
    if document.pipeline:
        folder = document.path
        parts = {part.path.name: part.revision for part in document.parts if part.is_readable}
        edited: dict[str, Revision] = {name: part for name, part in parts.items() if part.edits or part.target_request}

        def whole(options: Options, where: Destination, dry_run: bool) -> Repair:
            return repair_pipeline(folder, options, where, probe, edited, dry_run)

        return ExportPlan(parts, choice, whole, protected)

    revision = document.revision
    if choice.keep_objects:
        revision = replace(revision, target=None)
    elif choice.weights is not None:
        revision = replace(revision, edits=(*revision.edits, Extract(choice.weights)))

    def single(options: Options, where: Destination, dry_run: bool) -> Repair:
        given = replace(revision, source_model=None) if dry_run else revision  # a preview runs no model
        return repair(given, options, where, probe, dry_run=dry_run)

    return ExportPlan({"": document.revision}, choice, single, protected)
