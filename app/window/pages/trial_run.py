"""The Test run page feeds the model one input, and shows what each layer gives."""

from ....engine.base.findings import obstacles
from ....engine.base.verdict import worst
from ....widgets.common.controls import Action
from ....widgets.views.test_run.run_view import RunView
from ..actions.run_actions import RunActions
from ..state.document import Document
from ..state.standing import DocumentStatus
from .page import Page, PageContext


class TrialRunPage(Page):
    title = "Test run"
    icon = "run"
    is_about_one_file = True
    view: RunView

    def __init__(self, context: PageContext) -> None:
        super().__init__(context)
        self.view = RunView()
        self.runs = RunActions(self.workspace, self.view)
        self.view.model_wanted.connect(self.actions.targets.pick)
        self.view.png_made.connect(self.actions.files.save_picture)

    def is_available(self, document: Document) -> bool:
        """Needs a model that can be built. A checkpoint or a pasted error as the target is only a list of keys."""
        return document.has_tensors and self.actions.outputs.can_run(document)

    def fill(self, document: Document) -> None:
        """Does nothing, because `RunActions` keeps the view up to date."""

    def status(self, document: Document) -> DocumentStatus | None:
        """Heads the page with what the run found, since "No problems found" speaks only of the file."""
        run = self.runs.result_of(document)
        severity = worst(run.findings) if run else None
        if not run or not severity or document.standing.state == "error":
            return None
        finding = next(finding for finding in run.findings if finding.severity == severity)
        return DocumentStatus(severity, "The test run found a problem", finding.title)

    def next_step(self, document: Document) -> Action | None:
        """Offers the run itself, unless it has been made or the file has an error that would stop it."""
        if document.is_busy or self.runs.result_of(document) or obstacles(document.findings):
            return None
        return Action("Run the model", self.view.start.click)

    def start(self) -> None:
        self.show()
        self.runs.start()
