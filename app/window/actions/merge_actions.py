"""Offers the merge when an adapter is dropped on its base, the base on the adapter, or both at once."""

from collections.abc import Sequence
from functools import partial

from PySide6.QtWidgets import QWidget

from ....engine.base.findings import Finding, Refusal
from ....engine.tasks.fixing.merge_offer import alpha_to_suggest, offer_merge
from ....engine.tasks.revision import Revision
from ....widgets.dialogs.merge_dialog import MergeDialog
from ..state.document import Document
from ..state.history import Change
from ..state.workspace import Workspace


class MergeActions:
    def __init__(self, window: QWidget, workspace: Workspace) -> None:
        self.window = window
        self.workspace = workspace
        workspace.opened.connect(self._on_opened)

    def _on_opened(self, documents: Sequence[Document], before: Document | None) -> None:
        pair = [before, *documents] if before and len(documents) == 1 else documents
        if len(pair) == 2:
            first, second = pair
            first.when_settled(lambda: second.when_settled(partial(self._offer, first, second)))

    def _offer(self, first: Document, second: Document) -> None:
        if not (first.is_readable and second.is_readable) or first.is_adapter == second.is_adapter:
            return
        adapter, base = (first, second) if first.is_adapter else (second, first)
        ask = partial(self._ask, adapter, base)
        # An adapter that cannot be read says why in its own diagnosis.
        adapter.start("engine", lambda revision: alpha_to_suggest(revision.source), ask, lambda _: None)

    def _ask(self, adapter: Document, base: Document, rank: int | None) -> None:
        if base not in self.workspace.documents:
            return
        dialog = MergeDialog(self.window, self.workspace.name_of(adapter), self.workspace.name_of(base), rank)
        factors = adapter.revision.source

        def refused(refusal: Refusal | None) -> None:
            if refusal:
                dialog.show_obstacles(refusal.findings)

        def preview() -> None:
            self.workspace.jobs.cancel("preview")
            strength = dialog.strength.value()
            alpha = dialog.given_alpha

            def work(revision: Revision) -> list[Finding]:
                return offer_merge(revision.replay(), factors, strength, alpha)

            if dialog.needs_alpha and alpha is None:
                dialog.ask_for_alpha()
            else:
                base.start("preview", work, dialog.show_offer, refused)

        def merge() -> None:
            assert dialog.fix
            title = f"Merge {self.workspace.name_of(adapter)} at strength {dialog.strength.value():g}"
            base.add_changes([Change(title, dialog.fix.edits, dialog.fix.cost)])
            if not adapter.changes:
                self.workspace.close(adapter)
            self.workspace.select(base)

        dialog.edited.connect(preview)
        dialog.finished.connect(lambda: self.workspace.jobs.cancel("preview"))
        dialog.accepted.connect(merge)
        dialog.open()
        preview()
