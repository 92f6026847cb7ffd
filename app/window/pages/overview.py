"""The Overview page says what a file is. A file without problems opens on it."""

from collections.abc import Sequence
from functools import partial

from ....engine.base.findings import Refusal
from ....engine.base.wording import counted
from ....engine.core.checkpoint import Checkpoint
from ....engine.tasks.overview.overview import Overview, overview_of
from ....widgets.common.controls import Action
from ....widgets.common.tree import Node
from ....widgets.views.overview.overview_view import OverviewView
from ....widgets.views.overview.structure_tree import structure_nodes
from ..actions.export_purposes import INFERENCE
from ..state.document import Document
from ..state.jobs import Job
from .check_list import checks_of
from .details import DetailsPage
from .diagnosis import DiagnosisPage
from .page import Page, PageContext
from .tensors import TensorsPage


class OverviewPage(Page):
    title = "Overview"
    icon = "overview"
    is_about_one_file = True
    view: OverviewView

    def __init__(self, context: PageContext) -> None:
        super().__init__(context)
        self.view = OverviewView()
        self._job: Job | None = None
        self.view.weights_wanted.connect(lambda: self.actions.exports.export(purpose=INFERENCE.title))
        self.view.settings_wanted.connect(lambda: self.find(DetailsPage).show())
        self.view.tensor_wanted.connect(lambda name: self.find(TensorsPage).show_tensor(name))

    def is_available(self, document: Document) -> bool:
        return document.has_tensors and document.is_readable

    def fill(self, document: Document) -> None:
        """Describes the file as it is on disk, so the pending changes do not alter this page."""
        source = document.revision.source
        if self.is_new("source", source):
            self._start(source)
        checks = checks_of(document, self)
        if self.is_new("checks", (document, [(check.state, check.text) for check in checks])):
            self.view.checks.show_checks(checks)

    def other_step(self, document: Document) -> Action | None:
        if problems := document.problems:
            return Action(f"See {counted(len(problems), 'problem')}", self.find(DiagnosisPage).show)
        return None

    def _start(self, source: Checkpoint) -> None:
        def failed(refusal: Refusal | None) -> None:
            if self._job is job:
                reason = refusal.findings[0].summary if refusal else "Press F5 to try again."
                self.view.show_message("The file could not be described", reason)

        self.view.show_message("Reading the file…")
        self.workspace.jobs.cancel("overview")
        job = self._job = self.workspace.jobs.start("overview", partial(_describe, source), self._show, failed)

    def _show(self, described: tuple[Overview, Sequence[Node]]) -> None:
        self.view.show_overview(*described)


def _describe(source: Checkpoint) -> tuple[Overview, Sequence[Node]]:
    overview = overview_of(source)
    return overview, structure_nodes(overview)
