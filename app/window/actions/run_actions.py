"""Runs the model for the Test run page. A result is shown only beside the weights and the model that gave it."""

from dataclasses import dataclass, replace

from ....engine.base.findings import Refusal, errors_in
from ....engine.checks.context import Options
from ....engine.tasks.fixing.run_results import RunResult
from ....engine.tasks.revision import Revision
from ....engine.tasks.run.run_model import run_model
from ....widgets.views.test_run.run_view import RunView
from ..state.document import Document
from ..state.workspace import Workspace
from .evaluate_actions import computes_the_same


@dataclass(eq=False)
class Run:
    revision: Revision
    fixes: list[str]  # These are the titles of the safe fixes, which a run applies by itself.
    outcome: RunResult | Refusal | None = None  # It is None while the model runs.


class RunActions:
    def __init__(self, workspace: Workspace, view: RunView) -> None:
        self.workspace = workspace
        self.view = view
        self._runs: dict[Document, Run] = {}
        self._shown: object = None
        view.run_wanted.connect(self.start)
        workspace.changed.connect(self.refresh)
        self.refresh()

    def start(self, model_input: str = "") -> None:
        document = self.workspace.current
        if not document or not document.source:
            return
        earlier = self._current_run(document)
        if earlier and earlier.outcome is None:  # The button stays enabled, so that it keeps the focus.
            return
        revision = replace(document.revision, model_input=model_input or document.revision.model_input)
        safe = document.snapshot.safe if document.snapshot and document.is_diagnosed else []
        run = Run(revision, [error.fix.title for error in errors_in(safe) if error.fix])
        self._runs[document] = run

        def ended(outcome: RunResult | Refusal | None) -> None:
            run.outcome = outcome
            if outcome is None and self._runs.get(document) is run:  # The user or a change cancelled it.
                del self._runs[document]
            self.workspace.changed.emit()

        probe = document.probe()
        document.start("run", lambda _: run_model(run.revision, Options(), probe), ended, ended)
        self.refresh()

    def result_of(self, document: Document) -> RunResult | None:
        """Returns None unless the document was run as it is now."""
        run = self._current_run(document)
        return run.outcome if run and isinstance(run.outcome, RunResult) else None

    def refresh(self) -> None:
        self._runs = {document: run for document, run in self._runs.items() if document in self.workspace.documents}
        document = self.workspace.current
        if not document:
            return
        run = self._current_run(document)
        self.view.set_has_model(document.target is not None)
        if run:
            content = run.outcome or "Running…"
        elif document in self._runs:
            content = "The weights or the model have changed since the last run"
        else:
            content = "Not run yet"
        if content is self._shown:
            return
        self._shown = content
        if run and isinstance(content, RunResult):
            self.view.show_result(content, run.fixes)
        elif isinstance(content, Refusal):
            self.view.show_failure(content.findings)
        elif isinstance(content, str):
            self.view.show_waiting(content)

    def _current_run(self, document: Document) -> Run | None:
        run = self._runs.get(document)
        return run if run and document.source and computes_the_same(run.revision, document.revision) else None
