"""The Results page shows how the last job on several files ended: scores, repairs or slim copies."""

from ....widgets.common.controls import Action
from ....widgets.views.files.results_view import Results, ResultsView
from ..state.document import Document
from ..state.standing import DocumentStatus
from .page import Page, PageContext


class ResultsPage(Page):
    title = "Results"
    icon = "good"
    shows_model = False
    view: ResultsView

    def __init__(self, context: PageContext) -> None:
        super().__init__(context)
        self.view = ResultsView()
        self.results: Results | None = None
        self.actions.groups.ended.connect(self._take)
        self.workspace.changed.connect(self._drop_if_closed)

    def is_available(self, document: Document) -> bool:
        return self.results is not None

    def fill(self, document: Document) -> None:
        if self.results and self.is_new("results", self.results):
            self.view.show_results(self.results)

    def status(self, document: Document) -> DocumentStatus | None:
        results = self.results
        return DocumentStatus(results.state, results.headline, results.detail) if results else None

    def next_step(self, document: Document) -> Action | None:
        return self.results.actions[0] if self.results else None

    def other_step(self, document: Document) -> Action | None:
        return next(iter(self.results.actions[1:]), None) if self.results else None

    def _take(self, results: Results) -> None:
        self.results = results
        self.title = results.title
        self.show()

    def _drop_if_closed(self) -> None:
        if not self.workspace.listed:
            self.results = None
