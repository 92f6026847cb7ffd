"""The Keys page shows the file's names beside the model's, and lets the user pair them."""

from dataclasses import replace

from ....widgets.common.controls import Action
from ....widgets.views.keys.keys_view import KeysView
from ..state.document import Document
from ..state.standing import DocumentStatus
from .page import Page, PageContext


class KeysPage(Page):
    title = "Keys"
    icon = "keys"
    is_about_one_file = True
    view: KeysView

    def __init__(self, context: PageContext) -> None:
        super().__init__(context)
        self.view = KeysView(self.workspace.jobs.replace)
        self.view.edited.connect(self.actions.fixes.edit_keys)
        self.view.table.keys.ticked.connect(self.changed)
        self.view.difference.source_wanted.connect(lambda: self.actions.outputs.pick_source(self.document))
        self.view.difference.run_wanted.connect(self._run_both)
        self.actions.fixes.keys_wanted.connect(self._show_table)

    def is_available(self, document: Document) -> bool:
        return document.has_tensors

    def fill(self, document: Document) -> None:
        if document.snapshot and self.is_new("keys", document.snapshot):
            self.view.show_keys(document.snapshot.keys, document.rejected_pairs)
        outputs = self.actions.outputs
        revision = document.revision
        self.view.difference.setVisible(outputs.can_run(document))
        source = revision.source_model.spec if revision.source_model else ""
        self.view.show_comparison(document.comparison, source, outputs.is_running)
        if self.is_new("input", (document, revision.model_input)):
            self.view.difference.input.setText(revision.model_input or "")

    def status(self, document: Document) -> DocumentStatus | None:
        standing = document.standing
        if standing.state == "error" and document.snapshot and document.snapshot.keys.review:
            return replace(standing, detail="Untick a wrong pair, or choose another layer for it")
        return None

    def next_step(self, document: Document) -> Action | None:
        if document.is_busy:
            return None
        return self.actions.fixes.next_step(document, on_keys_page=True)

    def _run_both(self, search: bool) -> None:
        self.actions.outputs.set_input(self.document, self.view.difference.input.text())
        self.actions.outputs.run(self.document, search)

    def _show_table(self) -> None:
        self.show()
        self.view.table.setFocus()
