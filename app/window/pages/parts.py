"""The Parts page lists the files of a model folder, or the parts of a pipeline."""

from ....widgets.views.diagnosis.parts_view import PartNote, PartsView
from ..state.document import Document
from .page import Page, PageContext


class PartsPage(Page):
    title = "Parts"
    icon = "parts"
    is_about_one_file = True
    view: PartsView

    def __init__(self, context: PageContext) -> None:
        super().__init__(context)
        self.view = PartsView()
        self.view.mode_chosen.connect(lambda mode: self.document.load(mode))
        self.view.opened.connect(lambda name: self.workspace.open([self.document.path / name], remember=False))

    def is_available(self, document: Document) -> bool:
        return bool(document.pipeline or (document.source and document.source.package))

    def fill(self, document: Document) -> None:
        if document.pipeline:
            notes = {part.path.name: PartNote(part.facts, part.standing.headline) for part in document.parts}
            self.view.show_pipeline(document.pipeline, notes)
            self.forget()
        elif document.snapshot and self.is_new("package", document.snapshot):
            self.view.show_package(document.snapshot.revision.source)
