"""The Details page shows everything that the file stores beside its weights."""

from ....widgets.views.details.details_view import DetailsView
from ..state.document import Document
from .page import Page, PageContext


class DetailsPage(Page):
    title = "Details"
    icon = "info"
    is_about_one_file = True
    view: DetailsView

    def __init__(self, context: PageContext) -> None:
        super().__init__(context)
        self.view = DetailsView(self.workspace.jobs.replace)
        self.view.edited.connect(lambda title, edits: self.document.apply([(title, edits)]))
        self.view.png_made.connect(self.actions.files.save_picture)

    def is_available(self, document: Document) -> bool:
        return document.snapshot is not None and document.is_readable

    def fill(self, document: Document) -> None:
        if document.snapshot and self.is_new("details", document.snapshot):
            self.view.show_details(document.snapshot.checkpoint)
