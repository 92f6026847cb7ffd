"""Turns a document and the export form into the engine's plan."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path

from ....engine.base.findings import Refusal, Topic, errors_in
from ....engine.base.frozen import frozen
from ....engine.base.outcomes import outcome_of
from ....engine.checks.context import Options
from ....engine.edits.whole import Extract, Resolve
from ....engine.export.destination import Destination
from ....engine.probe.client import Probe
from ....engine.tasks import plan as planning
from ....engine.tasks.fixing.fixes import Repair
from ....engine.tasks.repair.offers import OfferedExport, Trial
from ....engine.tasks.request import parse_size
from ....engine.tasks.revision import Input, Revision
from ....widgets.dialogs.export_dialog import ExportChoice
from ..state.document import Document
from ..state.history import Change, DocumentRevision


@frozen()
class ExportPlan:
    """Holds all that a worker needs of a document, which itself belongs to the GUI thread."""

    revisions: Mapping[str, DocumentRevision]  # A file's revision has no name, and a pipeline's parts have theirs.
    given: Input
    options: Options
    choice: ExportChoice
    protected: tuple[Path, ...]
    probe: Probe
    has_damage: bool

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
        return OfferedExport(plan, destination_for(self.choice, self.protected), declined, self.has_damage)


def plan_for(document: Document, choice: ExportChoice, protected: tuple[Path, ...]) -> ExportPlan:
    options = Options(weights_only=choice.weights_only, dtype=choice.dtype, keep_objects=choice.keep_objects)
    has_damage = bool(errors_in(document.known_value_findings))
    if document.pipeline:
        revisions = {part.path.name: part.revision for part in document.parts if part.is_readable}
        given = Input.of(document.path)
    else:
        revisions = {"": document.revision}
        given = Input(document.path, partial(_as_chosen, document.revision, choice))
    return ExportPlan(revisions, given, options, choice, protected, document.probe(), has_damage)


def destination_for(choice: ExportChoice, protected: tuple[Path, ...]) -> Destination:
    return Destination(
        choice.out,
        to=choice.to,
        shard_size=parse_size(choice.shard_size) if choice.shard_size else None,
        overwrite=choice.overwrite,
        verify=choice.verify,
        protected=protected,
        as_folder=choice.as_folder,
        nest=choice.nest,
    )


def changes_beyond_objects(revision: DocumentRevision) -> list[Change]:
    """Returns the pending changes that an export which keeps the file's objects does not carry out."""
    mended = (Topic.OBJECTS, Topic.LOADER, Topic.DEVICE, Topic.PACKING)
    return [change for change in revision.changes if not (change.finding and change.finding.topic in mended)]


def _as_chosen(revision: Revision, choice: ExportChoice) -> Revision:
    if choice.keep_objects:  # The preview says which of the pending changes this export cannot take.
        resolved = tuple(edit for edit in revision.edits if isinstance(edit, Resolve))
        if revision.target and revision.target.found:  # The classes are pointed to that code.
            return Revision(revision.source, resolved, revision.target, revision.target_request)
        return Revision(revision.source, resolved)
    if choice.model_input:
        revision = replace(revision, model_input=choice.model_input)
    if choice.weights is not None:
        return replace(revision, edits=(*revision.edits, Extract(choice.weights)))
    return revision
