"""Turns a document and the export form into the engine's plan."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from ....engine.base.findings import Refusal
from ....engine.base.outcomes import outcome_of
from ....engine.checks.context import Options
from ....engine.edits.whole import Extract, Resolve
from ....engine.export.destination import Destination
from ....engine.probe.client import Probe
from ....engine.tasks import plan as planning
from ....engine.tasks.fixing.fixes import Repair
from ....engine.tasks.repair.offers import OfferedExport, Trial
from ....engine.tasks.revision import Input, Revision
from ....widgets.dialogs.export_dialog import ExportChoice
from ..state.document import Document
from ..state.history import DocumentRevision
from .file_actions import destination_for


@dataclass(frozen=True)
class ExportPlan:
    """Holds all that a worker needs of a document, which itself belongs to the GUI thread."""

    revisions: Mapping[str, DocumentRevision]  # A file's revision has no name, and a pipeline's parts have theirs.
    given: Input
    options: Options
    where: Destination
    probe: Probe

    def try_out(self, ticks: Mapping[str, bool]) -> Trial:
        export = outcome_of(self._planned)
        return Trial(export, [], []) if isinstance(export, Refusal) else export.try_out(ticks)

    def run(self, ticks: Mapping[str, bool]) -> Repair:
        return self._planned().run(ticks)

    def _planned(self) -> OfferedExport:
        plan = planning.plan_for(self.given, self.options, self.probe)
        if isinstance(plan, planning.PipelinePlan):
            edited = {name: part for name, part in self.revisions.items() if part.edits or part.target_request}
            plan = replace(plan, edited=edited)
        declined = {code for revision in self.revisions.values() for code in revision.declined}
        return OfferedExport(plan, self.where, declined)


def plan_for(document: Document, choice: ExportChoice, protected: tuple[Path, ...], probe: Probe) -> ExportPlan:
    options = Options(weights_only=choice.weights_only, dtype=choice.dtype, keep_objects=choice.keep_objects)
    where = destination_for(choice, protected)
    if document.pipeline:
        parts = {part.path.name: part.revision for part in document.parts if part.is_readable}
        return ExportPlan(parts, Input.of(document.path), options, where, probe)
    revision = _as_chosen(document.revision, choice)
    return ExportPlan({"": document.revision}, Input(document.path, lambda: revision), options, where, probe)


def _as_chosen(revision: Revision, choice: ExportChoice) -> Revision:
    if choice.keep_objects:  # The form says that this export copies the file without the pending changes.
        return Revision(revision.source, tuple(edit for edit in revision.edits if isinstance(edit, Resolve)))
    if choice.weights is not None:
        return replace(revision, edits=(*revision.edits, Extract(choice.weights)))
    return revision
