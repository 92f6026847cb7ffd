"""Runs the original model beside the target, to prove a conversion or to find what it lacks."""

from functools import partial

from PySide6.QtWidgets import QWidget

from ....engine.base.findings import Finding
from ....engine.checks.context import Options
from ....engine.checks.diagnosis import diagnose
from ....engine.core.candidates import Candidate
from ....engine.targets.resolving import TargetRequest
from ....engine.tasks.convert.conversion import compare_outputs
from ....engine.tasks.convert.source_model import known_source
from ....engine.tasks.fixing.run_results import OutputComparison
from ....engine.tasks.revision import Revision
from ....widgets.common.lanes import Lane
from ....widgets.dialogs.review_dialog import ReviewDialog
from ..state.document import Document
from ..state.history import Change
from ..state.workspace import Workspace
from .target_actions import TargetActions, request_for

LANE: Lane = "outputs"


class OutputActions:
    def __init__(self, window: QWidget, workspace: Workspace, targets: TargetActions) -> None:
        self.window = window
        self.workspace = workspace
        self.targets = targets

    @property
    def is_running(self) -> bool:
        return self.workspace.jobs.is_running(LANE)

    def can_run(self, document: Document) -> bool:
        """Says whether the target has code. Another checkpoint or a pasted error is only a list of keys."""
        return document.target is not None and document.target.build is not None

    def pick_source(self, document: Document) -> None:
        def chosen(request: TargetRequest | None) -> None:
            document.revise("Choose the original model", source_model=request)

        def ask(candidates: list[Candidate]) -> None:
            title = "Choose the original model, which the weights were made for"
            self.targets.ask(title, candidates, document.revision.source_model, chosen)

        document.when_settled(partial(document.start, "dialog", _candidates_as_saved, ask))

    def set_input(self, document: Document, text: str) -> None:
        model_input = text.strip() or None
        if model_input != document.revision.model_input:
            document.revise("Choose the input", model_input=model_input)

    def run(self, document: Document, search: bool) -> None:
        """Compares the outputs. Where no original model is chosen, it takes the one that the diagnosis named."""

        def start_with(candidates: list[Candidate]) -> None:
            if candidates:
                document.revise("Choose the original model", source_model=request_for(document, candidates[0]))
            document.when_settled(partial(self._start, document, search=search))

        def start() -> None:
            if document.revision.source_model:
                self._start(document, search=search)
            else:
                document.start(LANE, _unless_known, start_with)

        document.when_settled(start)

    def _start(self, document: Document, *, search: bool) -> None:
        work = partial(compare_outputs, options=Options(), probe=document.probe(), search=search)

        def failed(refusal: object) -> None:
            if refusal:
                self.workspace.jobs.refused.emit(refusal)
            document.changed.emit()

        self.workspace.jobs.cancel(LANE)
        document.start(LANE, work, partial(self._show, document), failed)
        document.changed.emit()

    def _show(self, document: Document, comparison: OutputComparison) -> None:
        fix = comparison.fix
        if not fix:
            document.note_comparison(comparison)
            return
        title = f"A run beside {comparison.source} shows where the weights belong"
        finding = Finding("renamed-keys", "error", title, f"With these changes: {comparison.text}", fix=fix)
        revision = document.revision

        def apply() -> None:
            if document.revision is revision:
                document.add_changes([Change.of(finding)])
                document.note_comparison(comparison)  # It describes the weights after the fix.

        if fix.safety == "safe":  # The run has only confirmed a guess.
            document.add_changes([Change(fix.title, fix.edits)])
            document.note_comparison(comparison)
            return
        document.changed.emit()
        dialog = ReviewDialog(self.window, finding, ())
        dialog.accepted.connect(apply)
        dialog.open()


def _candidates_as_saved(revision: Revision) -> list[Candidate]:
    """Returns the models that the diagnosis named when the file was opened, before any of its keys were renamed."""
    return list(diagnose(revision.source, None, Options(quick=True)).candidates)


def _unless_known(revision: Revision) -> list[Candidate]:
    """Returns those of them that involve no guess, unless the engine can tell the original model by itself."""
    if known_source(revision):
        return []
    return [candidate for candidate in _candidates_as_saved(revision) if candidate.rank == 1 and not candidate.guesses]
