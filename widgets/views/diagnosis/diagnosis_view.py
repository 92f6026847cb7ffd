"""Shows the findings and what has been done about them, beside the list of what was checked."""

from collections.abc import Callable, Sequence

from PySide6.QtGui import QResizeEvent
from PySide6.QtWidgets import QBoxLayout, QWidget

from ....engine.base.findings import Finding
from ...common.cards import GAP, Slot
from ...common.controls import STRETCH, Action, card, column, heading, label, panel, refill, row, scrolling
from ..overview.checks_card import Check, ChecksCard
from .findings_view import Card, ChangeCard, FindingsView

SIDE_WIDTH = 21  # The list of checks is so many lines of text wide.
NARROW = 52  # On a page of fewer lines' width, the checks go under the findings.


class DiagnosisView(QWidget):
    def __init__(self) -> None:
        super().__init__()
        self.cards: list[Card] = []
        self.fixed: list[ChangeCard] = []
        self.checks = ChecksCard()
        self._findings = Slot(spacing=10)
        self._columns = row(self._findings, column(self.checks, STRETCH))
        self._columns.setSpacing(GAP)
        self._columns.setStretch(0, 1)
        area = scrolling("Diagnosis")
        refill(area, panel(self._columns, STRETCH))
        column(area, on=self, margin=0)

    def show_findings(
        self,
        findings: Sequence[Finding],
        actions: Callable[[Finding], Sequence[Action]],
        fixed: Sequence[Action],
        empty: str,
    ) -> None:
        """Shows a card for each finding, or the text `empty`. Each action in `fixed` names a fix and undoes it."""
        view = FindingsView(findings, actions)
        self.cards = view.cards
        self.fixed = [ChangeCard(*action) for action in fixed]
        items: list[QWidget] = [view] if findings else [card(label(empty, muted=True))]
        if fixed:
            items += [heading("Fixed when you export"), *self.fixed]
        self._findings.fill(*items, STRETCH)

    def show_checks(self, checks: Sequence[Check]) -> None:
        self.checks.show_checks(checks)
        self.checks.setVisible(bool(checks))

    def resizeEvent(self, event: QResizeEvent) -> None:
        line = self.fontMetrics().height()
        if self.width() < NARROW * line:
            self._columns.setDirection(QBoxLayout.Direction.TopToBottom)
            self.checks.setMinimumWidth(0)
            self.checks.setMaximumWidth(self.width())
        else:
            self._columns.setDirection(QBoxLayout.Direction.LeftToRight)
            self.checks.setFixedWidth(SIDE_WIDTH * line)
