"""Runs the source model beside the target: to prove a conversion, or to find what it lacks."""

from functools import partial

from PySide6.QtWidgets import QWidget

from ....engine.base.findings import Finding
from ....engine.checks.context import Options
from ....engine.targets.resolving import TargetRequest
from ....engine.tasks.convert.conversion import compare_outputs
from ....engine.tasks.fixing.run_results import OutputComparison
from ....widgets.dialogs.review_dialog import ReviewDialog
from ..state.document import Document
from ..state.history import Change
from ..state.workspace import Workspace
from .target_actions import TargetActions

LANE = "outputs"


class OutputActions:
    def __init__(self, window: QWidget, workspace: Workspace, targets: TargetActions) -> None:
        self.window = window
        self.workspace = workspace
        self.targets = targets

    @property
    def is_running(self) -> bool:
        return self.workspace.jobs.is_running(LANE)

    def can_run(self, document: Document) -> bool:
        """A checkpoint or an error as the target is only a list of keys."""
        return document.target is not None and document.target.build is not None

    def pick_source(self, document: Document) -> None:
        def chosen(request: TargetRequest | None) -> None:
            document.revise("Choose the source model", source_model=request)

        self.targets.ask(document, "The model that the weights were made for", document.revision.source_model, chosen)

    def set_input(self, document: Document, text: str) -> None:
        model_input = text.strip() or None
        if model_input != document.revision.model_input:
            document.revise("Choose the input", model_input=model_input)

    def run(self, document: Document, search: bool) -> None:
        document.when_settled(partial(self._start, document, search))

    def _start(self, document: Document, search: bool) -> None:
        work = partial(compare_outputs, options=Options(), probe=self.workspace.probe, search=search)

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
                document.note_comparison(comparison)  # which describes the weights after the fix

        document.changed.emit()
        dialog = ReviewDialog(self.window, finding, ())
        dialog.accepted.connect(apply)
        dialog.open()
