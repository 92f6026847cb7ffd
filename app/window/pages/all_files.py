"""The All files page lists the open files, and starts the jobs that take several of them."""

from collections.abc import Sequence

from ....widgets.views.files.all_files_view import AllFilesView
from ..state.document import Document
from .page import Page, PageContext

MANY = 3  # When so many files are opened at once, the window opens on their table.


class AllFilesPage(Page):
    title = "All files"
    icon = "files"
    view: AllFilesView

    def __init__(self, context: PageContext) -> None:
        super().__init__(context)
        self.view = AllFilesView()
        self.view.opened.connect(lambda place: self.workspace.visit(self.workspace.documents[place]))
        self.view.job_wanted.connect(lambda job: self.actions.groups.run(job, self.view.selected()))

    def is_available(self, document: Document) -> bool:
        return sum(not other.whole for other in self.workspace.documents) > 1

    def opens_first(self, documents: Sequence[Document]) -> bool:
        return len(documents) >= MANY

    def fill(self, document: Document) -> None:
        self.view.show_files(self.workspace.rows())
