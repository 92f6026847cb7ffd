"""The Diagnosis page: the findings and what has been done about them, beside an overview of the file."""

from collections.abc import Callable, Sequence

from PySide6.QtGui import QResizeEvent
from PySide6.QtWidgets import QBoxLayout, QWidget

from ....engine.base.findings import Finding
from ...common.controls import STRETCH, Action, card, column, heading, label, panel, refill, row, scrolling
from .file_summary import Check, Overview, checks_card, file_card
from .findings_view import Card, ChangeCard, FindingsView

SIDE_WIDTH = 19  # lines of text
NARROW = 52  # below so many, the overview goes under the findings


class DiagnosisView(QWidget):
    def __init__(self) -> None:
        super().__init__()
        self.cards: list[Card] = []
        self.fixed: list[ChangeCard] = []
        self.checks: Sequence[Check] = ()
        self._main = panel()
        self._side = panel()
        self._columns = row(self._main, self._side)
        self._columns.setSpacing(16)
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
        """Each of `fixed` names a fix, and undoes it. `empty` is said where there is nothing else to show."""
        view = FindingsView(findings, actions)
        self.cards = view.cards
        self.fixed = [ChangeCard(*action) for action in fixed]
        items: list[QWidget] = [view] if findings else [card(label(empty, muted=True))]
        if fixed:
            items += [heading("Fixed in the list of changes"), *self.fixed]
        _replace(self._main, items)

    def show_overview(self, overview: Overview | None, checks: Sequence[Check]) -> None:
        self.checks = checks
        _replace(self._side, [file_card(overview), checks_card(checks)] if overview else [])
        self._side.setVisible(overview is not None)

    def resizeEvent(self, event: QResizeEvent) -> None:
        line = self.fontMetrics().height()
        if self.width() < NARROW * line:
            self._columns.setDirection(QBoxLayout.Direction.TopToBottom)
            self._side.setMinimumWidth(0)
            self._side.setMaximumWidth(self.width())
        else:
            self._columns.setDirection(QBoxLayout.Direction.LeftToRight)
            self._side.setFixedWidth(SIDE_WIDTH * line)


def _replace(holder: QWidget, items: Sequence[QWidget]) -> None:
    layout = holder.layout()
    assert layout
    if item := layout.takeAt(0):
        old = item.widget()
        assert old
        old.hide()
        old.deleteLater()  # one of its buttons may be in the middle of a click
    content = QWidget()
    column(*items, STRETCH, on=content, margin=0).setSpacing(10)
    layout.addWidget(content)
    content.show()  # at once, or one frame would be blank
