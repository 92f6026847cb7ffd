"""Exports the document in view. The export replays the revision on screen, as `fix --recipe` would."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple
from weakref import WeakKeyDictionary

from PySide6.QtCore import QObject, Signal
from PySide6.QtWidgets import QWidget

from ....engine.base.findings import Finding, Refusal, Topic, errors_in, obstacles
from ....engine.base.frozen import frozen
from ....engine.formats.pickles.models import is_pickled_model
from ....engine.tasks.fixing.fixes import Repair
from ....widgets.common.controls import Action
from ....widgets.dialogs.export_dialog import ExportChoice
from ....widgets.dialogs.export_preview import Purpose, PurposeExportDialog
from ....widgets.views.export.preview_panel import Preview
from ..state.document import Document
from ..state.history import Change, DocumentRevision
from ..state.standing import DocumentStatus
from ..state.workspace import Workspace
from .export_outcome import Exported, outcome_of
from .export_plan import changes_beyond_objects, plan_for
from .export_preview import preview_of
from .export_purposes import FOLDER, INFERENCE, RESUMING, WHOLE_FILE, Offer, offer_for


@frozen(eq=False)
class Attempt:
    """The last export of a document: what was asked for, and how it ended."""

    ending: Exported | Refusal
    revisions: Sequence[DocumentRevision] = ()
    choice: ExportChoice | None = None  # An average of several files has none.
    ticks: Mapping[str, bool] | None = None
    purposes: Sequence[Purpose] = ()


class _Entered(NamedTuple):
    """The form as the user left it, and the first offer at that time."""

    first: Purpose
    purpose: Purpose | None
    choice: ExportChoice


class ExportActions(QObject):
    ended = Signal(object)  # It carries the document whose export was written or refused.
    model_wanted = Signal()
    diagnosis_wanted = Signal()

    def __init__(self, window: QWidget, workspace: Workspace, beside: Callable[[Document, str], Path]) -> None:
        super().__init__(window)
        self.window = window
        self.workspace = workspace
        self.beside = beside
        self.attempts: WeakKeyDictionary[Document, Attempt] = WeakKeyDictionary()
        self.written: WeakKeyDictionary[Document, Path] = WeakKeyDictionary()
        self._entered: WeakKeyDictionary[Document, _Entered] = WeakKeyDictionary()
        self._writing: list[list[DocumentRevision]] = []  # Each running export has an entry.

    def is_exporting(self, document: Document) -> bool:
        """Says whether the document is being exported as it is now, and not as it was before a later change."""
        revisions = revisions_of(document)
        return bool(revisions) and any(set(revisions) <= set(written) for written in self._writing)

    def export(self, document: Document | None = None, purpose: str = "") -> None:
        """Opens the export dialog. `purpose` is the title of the card that it opens on."""
        document = document or self.workspace.current
        if document and document.can_export:
            self.workspace.select(document)
            _when_all_settled([document, *document.parts], partial(self._find_offer, document, purpose))

    def step_for_pickled_model(self, document: Document) -> Action | None:
        """Returns the first offer for a pickled model, which is to keep it a model and not to flatten it to weights."""
        if not document.snapshot or document.changes or not is_pickled_model(document.revision.source):
            return None
        if obstacles(finding for finding in document.findings if finding.topic not in (Topic.OBJECTS, Topic.LOADER)):
            return None
        return Action("Export a working model…", self.export)

    def show_result(self, result: Repair) -> None:
        """Shows the export of several files, such as an average, on the page of the document in view."""
        document = self.workspace.current
        if document:
            done = partial(self._note_attempt, document)
            self.workspace.jobs.start("export", lambda: Attempt(Exported.of(result)), done)

    def retry(self, document: Document, attempt: Attempt, accepting: str = "") -> None:
        """Starts a refused export again. `accepting` is the code of a finding that the user now accepts."""
        assert attempt.choice
        ticks = {**(attempt.ticks or {}), **({accepting: True} if accepting else {})}
        document.when_settled(partial(self._start, document, attempt.choice, ticks, attempt.purposes))

    def _find_offer(self, document: Document, purpose: str) -> None:
        ask = partial(self._ask, document, purpose)
        if document.pipeline:
            ask(Offer([FOLDER], FOLDER))
        elif document.snapshot:
            fixed = document.snapshot.diagnosis.fixed
            document.start("dialog", partial(offer_for, fixed=fixed), ask)

    def _ask(self, document: Document, wanted: str, offer: Offer) -> None:
        is_open = any(form.isVisible() for form in self.window.findChildren(PurposeExportDialog))
        if document is not self.workspace.current or is_open:
            return
        sets: list[str] = []
        if document.snapshot:
            fixed = document.snapshot.diagnosis.fixed
            sets = list(dict.fromkeys(weights.name for weights in (fixed.weights, *fixed.weight_sets)))
        dialog = PurposeExportDialog(self.window, self.beside(document, ""), offer.purposes, sets)
        self._fill(dialog, document, offer)
        if wanted in dialog.tiles:
            dialog.use(next(purpose for purpose in offer.purposes if purpose.title == wanted))

        def finished() -> None:
            self.workspace.jobs.cancel("preview")
            self._entered[document] = _Entered(offer.first, dialog.purpose, dialog.choice)

        def chosen(choice: ExportChoice) -> None:
            usual = {"verify": str(choice.verify)}
            if (habit := _habit_name(offer.first)) and dialog.purpose and _habit_name(dialog.purpose):
                usual[habit] = _habit_name(dialog.purpose)
            self.workspace.settings.save_form("export", usual)
            self._start(document, choice, dict(dialog.ticks), offer.purposes)

        dialog.edited.connect(partial(self._preview, document, dialog))
        dialog.finished.connect(finished)
        dialog.chosen.connect(chosen)
        dialog.open()

    def _fill(self, dialog: PurposeExportDialog, document: Document, offer: Offer) -> None:
        """Fills the form in as it was left for this file, or else as files of its kind were last exported."""
        entered = self._entered.get(document)
        if entered and entered.first == offer.first:
            title = entered.purpose.title if entered.purpose else None
            dialog.restore(next((one for one in offer.purposes if one.title == title), None), entered.choice)
            return
        usual = self.workspace.settings.form("export")
        habit = usual.get(_habit_name(offer.first))
        dialog.use(next((one for one in offer.purposes if habit and _habit_name(one) == habit), offer.first))
        dialog.verify.setChecked(usual.get("verify") != str(False))

    def _preview(self, document: Document, dialog: PurposeExportDialog) -> None:
        if not dialog.isVisible():
            return
        purpose = dialog.purpose
        if purpose and purpose.needs and not dialog.choice.shard_size:
            lack = Finding("no-model", "error", "The model is needed for this", purpose.needs)
            self.workspace.jobs.cancel("preview")
            dialog.show_preview(Preview([lack], [Action("Choose the model…", self.model_wanted.emit)]))
            return
        ticks = dict(dialog.ticks)
        diagnosed = {finding.code for finding in errors_in(document.findings)}
        plan = plan_for(document, dialog.choice, self.workspace.protected)

        def show(preview: Preview) -> None:
            ways_on = []
            if any(finding.code in diagnosed for finding in preview.obstacles):
                ways_on.append(Action("Go to the diagnosis", self.diagnosis_wanted.emit))
            if any(finding.doubts_target for finding in preview.obstacles):
                ways_on.append(Action("Check the model…", self.model_wanted.emit))
            dialog.show_preview(replace(preview, ways_on=ways_on))

        self.workspace.jobs.replace("preview", lambda: preview_of(plan.try_out(ticks), plan.revisions), show)

    def _start(
        self, document: Document, choice: ExportChoice, ticks: Mapping[str, bool], purposes: Sequence[Purpose]
    ) -> None:
        if not choice.keep_objects:
            for member in (document, *document.parts):
                _list_safe_fixes(member, ticks)
        plan = plan_for(document, choice, self.workspace.protected)
        revisions = revisions_of(document)

        def end(ending: Exported | Refusal | None) -> None:
            self._writing.remove(revisions)
            if isinstance(ending, Exported):
                self.written[document] = choice.out
                if revisions == revisions_of(document):
                    _mark_exported(document, ending)
            if ending:
                self._note_attempt(document, Attempt(ending, revisions, choice, ticks, purposes))
            self.workspace.changed.emit()

        self.workspace.jobs.start("export", lambda: Exported.of(plan.run(ticks), revisions), end, end)
        self._writing.append(revisions)
        self.workspace.changed.emit()

    def _note_attempt(self, document: Document, attempt: Attempt) -> None:
        if document in self.workspace.documents:
            self.attempts[document] = attempt
            self.ended.emit(document)
        elif isinstance(attempt.ending, Refusal):  # Its document has been closed, so it has no page.
            self.workspace.jobs.refused.emit(attempt.ending)


def revisions_of(document: Document) -> list[DocumentRevision]:
    return [member.revision for member in (document, *document.parts) if member.is_readable]


def _habit_name(purpose: Purpose) -> str:
    """Returns the name under which the settings remember a purpose. A change of kind is never taken for a habit."""
    if purpose.title in (RESUMING.title, WHOLE_FILE.title):
        return RESUMING.title
    return INFERENCE.title if purpose == INFERENCE else ""


def _mark_exported(document: Document, exported: Exported) -> None:
    result = exported.result
    if result.diagnosis.options.keep_objects and changes_beyond_objects(document.revision):
        return
    outcome = outcome_of(exported)
    for member in (document, *document.parts):
        member.mark_exported(DocumentStatus(outcome.state, outcome.headline, outcome.place))
    if result.outputs:
        document.note_comparison(result.outputs)


def _when_all_settled(documents: Sequence[Document], action: Callable[[], object]) -> None:
    for document in documents:
        action = partial(document.when_settled, action)
    action()


def _list_safe_fixes(document: Document, ticks: Mapping[str, bool]) -> None:
    """Adds the fixes that the export is about to apply to the list of changes, so that it says what was written."""
    if document.snapshot and document.is_diagnosed:
        declined = document.revision.declined
        safe = document.snapshot.safe
        before = document.snapshot.diagnosis.before
        wanted = [finding for finding in safe if finding.code not in declined or ticks.get(finding.code)]
        document.add_changes([Change.of(one) for one in wanted if all(step in wanted for step in before(one))])
