"""The Diagnosis page shows each finding with what can be done about it."""

from functools import partial

from ....engine.base.findings import Finding
from ....engine.base.wording import short_list
from ....widgets.common.controls import Action
from ....widgets.views.diagnosis.diagnosis_view import DiagnosisView
from ..state.document import Document
from .check_list import checks_of
from .page import Page, PageContext


class DiagnosisPage(Page):
    title = "Diagnosis"
    icon = "diagnosis"
    is_about_one_file = True
    view: DiagnosisView

    def __init__(self, context: PageContext) -> None:
        super().__init__(context)
        self.view = DiagnosisView()

    def is_available(self, document: Document) -> bool:
        return True

    def fill(self, document: Document) -> None:
        snapshot = document.snapshot
        findings = document.findings
        empty = "Nothing is left to fix." if document.changes else "The checks found nothing wrong."
        if not document.is_diagnosed and document.pipeline is None:
            empty = document.standing.headline
        if self.is_new("findings", (document, snapshot, *findings, *document.changes, empty)):
            fixed = [
                Action(f"{change.finding.title}: {change.title}", partial(document.remove_change, change))
                for change in document.changes
                if change.finding
            ]
            cards = [*findings, *_suggestion(document)]
            self.view.show_findings(cards, partial(self.actions.fixes.actions_for, document), fixed, empty)
        checks = checks_of(document, self) if snapshot and document.is_readable else []
        if self.is_new("checks", (document, [(check.state, check.text) for check in checks])):
            self.view.show_checks(checks)

    def forget(self) -> None:
        super().forget()
        if not self.workspace.current:  # The cards' buttons would keep the closed file's index, and free it in a stall.
            self.view.show_findings([], lambda _: [], [], "")


def _suggestion(document: Document) -> list[Finding]:
    """Offers the model that the file resembles. Nothing is judged against that model until the user chooses it."""
    if not document.snapshot or document.target or document.is_busy:
        return []
    best = [candidate for candidate in document.snapshot.diagnosis.candidates if candidate.rank == 1]
    if not best:
        return []
    detail = "Choose it to check every key."
    if len(best) > 1:
        detail += f" These have the same layout: {short_list([candidate.arch for candidate in best[1:]])}."
    return [Finding("detected", "info", f"Looks like {best[0].label}", detail, doubts_target=True)]
