"""Shows how the last export ended: its proof and its program, or why it was refused."""

from functools import partial
from pathlib import Path

from PySide6.QtGui import QGuiApplication

from ....engine.base.findings import Finding, Fix, Refusal, obstacles
from ....engine.base.wording import short_list
from ....engine.export.staging import write_whole
from ....engine.stats.inspection import TOLERABLE
from ....engine.tasks.run.evaluate import is_classifier
from ....widgets.common.controls import Action, choose_path
from ....widgets.dialogs.outcome_dialogs import TextDialog, show_in_folder
from ....widgets.dialogs.review_dialog import ReviewDialog
from ....widgets.views.export.exported_view import ExportedView, OtherForm
from ..actions.export_actions import Attempt, revisions_of
from ..actions.export_outcome import Exported, NextChecks, outcome_of
from ..state.document import Document
from ..state.history import Change
from ..state.standing import DocumentStatus
from .diagnosis import DiagnosisPage
from .page import Page, PageContext

MOST_FORMS = 3
_ICONS: dict[str | None, str] = {"onnx": "parts", "pt2": "run", "code": "code"}


class LastExportPage(Page):
    title = "Last export"
    icon = "export"
    shows_model = False
    view: ExportedView

    def __init__(self, context: PageContext) -> None:
        super().__init__(context)
        self.view = ExportedView()
        self.exports = self.actions.exports
        self._copied: Attempt | None = None
        self.view.copy_wanted.connect(self._copy)
        self.view.save_wanted.connect(self._save)
        self.view.listing_wanted.connect(self._list_names)
        self.workspace.exported.connect(self.exports.show_result)
        self.exports.ended.connect(self._show_ending)
        self.exports.diagnosis_wanted.connect(lambda: self.find(DiagnosisPage).show())

    @property
    def attempt(self) -> Attempt:
        return self.exports.attempts[self.document]

    def is_available(self, document: Document) -> bool:
        return document in self.exports.attempts

    def fill(self, document: Document) -> None:
        attempt = self.attempt
        is_current = self._is_current(document)
        accuracy = self.actions.groups.accuracy(document) if is_current else None
        if not self.is_new("ending", (attempt, is_current, accuracy)):
            return
        ending = attempt.ending
        if isinstance(ending, Refusal):
            self.view.show_refusal(obstacles(ending.findings) or ending.findings, partial(self._ways_on, document))
            return
        checks = self._next_checks(document, accuracy) if is_current else NextChecks()
        forms = self._other_forms(document)
        note = "Each is run, and checked against this model." if document.target else ""
        if ending.guesses:
            note += f" The guess for {short_list([guess.name for guess in ending.guesses])} goes into it."
        self.view.show_outcome(outcome_of(ending, checks), forms, note)

    def status(self, document: Document) -> DocumentStatus | None:
        outcome = self.view.outcome
        if not outcome:
            return DocumentStatus("error", "The export was stopped", "Nothing was written, and your file is as it was")
        if self.attempt.choice and not self._is_current(document):
            return DocumentStatus("pending", "This export was made before your latest changes", outcome.place)
        return DocumentStatus(outcome.state, outcome.headline, outcome.place)

    def next_step(self, document: Document) -> Action | None:
        if self.view.refusal:
            return self._ways_on(document, self.view.refusal.cards[0].finding)[0]
        if self.attempt.choice and not self._is_current(document):
            return Action("Export again…", self.exports.export)
        return Action("Copied" if self._copied is self.attempt else "Copy the program", self._copy)

    def other_step(self, document: Document) -> Action | None:
        ending = self.attempt.ending
        return Action("Show in folder", partial(show_in_folder, ending.path)) if isinstance(ending, Exported) else None

    def _is_current(self, document: Document) -> bool:
        return list(self.attempt.revisions) == revisions_of(document)

    def _show_ending(self, document: Document) -> None:
        self.workspace.select(document)
        self.show()

    def _next_checks(self, document: Document, accuracy: float | None) -> NextChecks:
        if document.pipeline:
            return NextChecks()
        target = document.target
        measure = None
        if target and is_classifier(target):
            measure = Action("Measure…", partial(self.actions.groups.run_on, "evaluate", [document.path]))
        return NextChecks(
            choose_model=Action("Choose it…", self.exports.model_wanted.emit),
            settle_guess=Action("Settle it…", self.exports.model_wanted.emit),
            choose_original=Action("Choose the original…", lambda: self.actions.outputs.pick_source(self.document)),
            measure=measure,
            accuracy=accuracy,
        )

    def _other_forms(self, document: Document) -> list[OtherForm]:
        choice = self.attempt.choice
        forms = []
        for purpose in self.attempt.purposes:
            is_this_one = choice and (purpose.format, purpose.nest) == (choice.to, choice.nest)
            if not purpose.is_preset and not is_this_one:
                icon = _ICONS.get(purpose.format, "file")
                export = partial(self.exports.export, purpose=purpose.title)
                forms.append(OtherForm(purpose.title, purpose.needs or purpose.summary, icon, export))
        return forms[:MOST_FORMS]

    def _ways_on(self, document: Document, finding: Finding) -> list[Action]:
        """Returns what can be done about a finding that only the real export could make. The likeliest comes first."""
        change = Action("Change the export…", self.exports.export)
        fix = finding.fix or (finding.choices[0] if finding.code in TOLERABLE else None)
        if not fix or not self._is_current(document):
            actions = self.actions.recovery.actions_for(finding)
            return actions if change.text in [action.text for action in actions] else [*actions[:1], change]
        if finding.moves_tensors and fix.edits and not document.pipeline:
            return [Action("Review and export…", partial(self._review, document, finding)), change]
        retry = partial(self.exports.retry, document, self.attempt, accepting=finding.code)
        return [change, Action(fix.title, retry)] if finding.code in TOLERABLE else [Action(fix.title, retry), change]

    def _review(self, document: Document, finding: Finding) -> None:
        attempt = self.attempt

        def apply(fix: Fix) -> None:
            document.add_changes([Change.of(finding, fix)])
            self.exports.retry(document, attempt)

        dialog = ReviewDialog(self.window, finding, ())
        dialog.approved.connect(apply)
        dialog.open()

    def _copy(self) -> None:
        QGuiApplication.clipboard().setText(self.view.program.toPlainText())
        self._copied = self.attempt
        self.changed.emit()

    def _save(self) -> None:
        ending = self.attempt.ending
        assert isinstance(ending, Exported)
        program = f"{ending.export.snippet.rstrip()}\n".encode()
        protected = (*self.workspace.protected, *ending.export.files)

        def chosen(path: str) -> None:
            self.workspace.jobs.start("export", partial(write_whole, Path(path), program, protected), lambda _: None)

        suggested = ending.path.with_name(f"use_{ending.path.stem.replace('-', '_')}.py")
        choose_path(self.window, "Save the program", chosen, "save", str(suggested))

    def _list_names(self) -> None:
        assert self.view.outcome
        TextDialog(self.window, "Left out or untrained", self.view.outcome.listing).open()
