"""The Tensors page lists each tensor with its statistics, and draws its values."""

from PySide6.QtCore import QTimer

from ....widgets.views.tensors.tensors_view import TensorsView
from ..state.document import Document
from .page import Page, PageContext


class TensorsPage(Page):
    title = "Tensors"
    icon = "tensors"
    is_about_one_file = True
    view: TensorsView

    def __init__(self, context: PageContext) -> None:
        super().__init__(context)
        self.view = TensorsView(self.workspace.jobs.replace)
        self.view.splitter.restoreState(self.workspace.settings.layout("inspector"))
        self.view.looking_at.connect(self._read_first)
        self.view.csv_wanted.connect(self.actions.files.save_table)
        self.view.png_made.connect(self.actions.files.save_picture)
        self.actions.fixes.problems_wanted.connect(self._show_problems)
        self._ticker = QTimer(self, interval=250)
        self._ticker.timeout.connect(self._show_progress)

    def is_available(self, document: Document) -> bool:
        return document.has_tensors

    def fill(self, document: Document) -> None:
        if document.snapshot and self.is_new("tensors", document.snapshot):
            self.view.show_tensors(document.snapshot.tensors)
        is_read = document.value_findings is not None
        if self.is_new("progress", is_read):
            self.view.show_progress(is_read)
        if document.is_scanning and not self._ticker.isActive():
            self._ticker.start()

    def show_tensor(self, name: str) -> None:
        self.show()
        self.view.show_tensor(name)

    def save_layout(self) -> None:
        self.workspace.settings.save_layout("inspector", self.view.splitter.saveState())

    def _show_progress(self) -> None:
        """Shows the statistics that have arrived since the last tick."""
        document = self.workspace.current
        if document and document.is_scanning and self.view.isVisible():
            self.view.show_progress(False)
        else:
            self._ticker.stop()

    def _show_problems(self) -> None:
        self.show()
        self.view.show_problems()

    def _read_first(self, names: list[str]) -> None:
        if self.workspace.current:
            self.document.values.measured.urgent = names
