"""A card for each finding: what is wrong, why, the error that it causes, and its fixes."""

from collections.abc import Callable, Sequence
from functools import partial

from PySide6.QtCore import Signal
from PySide6.QtWidgets import QFrame, QPushButton, QScrollArea, QSizePolicy, QWidget

from ...engine.base.findings import Finding
from ...engine.base.wording import printable
from ..common.controls import STRETCH, button, column, label, literal, named, row
from ..common.marks import Mark

MOST_CARDS = 60


class Card(QFrame):
    def __init__(self, finding: Finding, actions: Sequence[QPushButton]) -> None:
        super().__init__()
        self.finding, self.buttons = finding, actions
        self.setStyleSheet("Card { background: palette(base); border: 1px solid palette(mid); border-radius: 6px }")
        self.setAccessibleName(f"{finding.severity}: {finding.title}")
        texts = [label(printable(finding.title[:300]), bold=True)]
        if finding.detail:
            texts.append(label(printable(finding.detail[:1500])))
        if finding.symptom:
            texts.append(label(printable(finding.symptom[:400]), scale=0.92, code=True))
            texts[-1].setStyleSheet("color: palette(placeholder-text)")
        for action in actions:
            action.setSizePolicy(QSizePolicy.Policy.Minimum, QSizePolicy.Policy.Fixed)
        words = column(*texts)
        words.setSpacing(3)
        line = row(Mark(finding.severity, 1.15), words, column(*actions, STRETCH))
        line.setStretch(1, 1)
        column(line, on=self, margin=10)


class FindingsView(QScrollArea):
    fix_chosen = Signal(object, object)  # the finding, and its fix; None to review all that it has

    def __init__(self) -> None:
        super().__init__()
        self.setWidgetResizable(True)
        self.setFrameShape(QFrame.Shape.NoFrame)
        self.setAccessibleName("Findings")
        self.cards: list[Card] = []

    def show_findings(
        self,
        findings: Sequence[Finding],
        fixable: bool = True,
        extra: Callable[[Finding], list[QPushButton]] | None = None,
    ) -> None:
        self.cards = [
            Card(finding, [*(self._actions(finding) if fixable else ()), *(extra(finding) if extra else ())])
            for finding in findings[:MOST_CARDS]
        ]
        rest = [label(f"… and {len(findings) - MOST_CARDS} more.")] if len(findings) > MOST_CARDS else []
        column(*self.cards, *rest, STRETCH, on=(page := QWidget()), margin=8)
        if old := self.takeWidget():
            old.deleteLater()  # one of its buttons may be in the middle of a click
        self.setWidget(page)

    def _actions(self, finding: Finding) -> list[QPushButton]:
        fix = finding.fix if finding.is_safe_to_fix else None
        if not finding.fix and not finding.choices:
            return []
        text = literal(fix.title[:40]) if fix else "Review…" if finding.fix else "Choose…"
        if not finding.fix and len(finding.choices) == 1:
            text = f"{literal(finding.choices[0].title[:40])}…"
        return [named(button(text, partial(self.fix_chosen.emit, finding, fix)), f"{text}: {finding.title}")]
