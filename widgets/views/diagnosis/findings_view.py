"""Shows a card for each finding: what is wrong, why, the error that it causes, and what can be done."""

from collections.abc import Callable, Sequence

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QFrame, QPushButton, QSizePolicy, QWidget

from ....engine.base.findings import Finding
from ....engine.base.wording import printable
from ...common.controls import STRETCH, Action, ShortLabel, button, column, label, literal, named, row
from ...common.marks import Mark, Pill

MOST_CARDS = 60
LONGEST_BUTTON = 36  # A button's text is cut to so many characters.
COST_TONES = {"lossless": "accent", "lossy": "warning", "needs training": "warning"}


def button_text(text: str) -> str:
    return text if len(text) <= LONGEST_BUTTON else text[: LONGEST_BUTTON - 1] + "…"


class Card(QFrame):
    """A finding's card. Its first action is a button, and the others are links."""

    def __init__(self, finding: Finding, actions: Sequence[Action] = ()) -> None:
        super().__init__()
        self.finding = finding
        self.setObjectName("card")
        self.setAccessibleName(f"{finding.severity}: {finding.heading}")
        title = row(label(printable(finding.heading[:300]), bold=True))
        title.setStretch(0, 1)
        if finding.withdrawn_by_run:
            title.addWidget(Pill("A guess", "warning"))
        elif finding.fix and actions and actions[0].text.startswith((finding.fix.title, "Review")):
            # The badge stands beside the first button, so it is shown only if that button is the fix.
            title.addWidget(Pill(finding.fix.cost.capitalize(), COST_TONES[finding.fix.cost]))
        words = column(title)
        words.setSpacing(5)
        if finding.detail:
            words.addWidget(label(printable(finding.detail[:1500]), muted=True))
        if finding.symptom:
            symptom = f"The error that you would see: {finding.symptom[:400]}"
            words.addWidget(label(printable(symptom), scale=0.88, code=True, muted=True))
        words.addStretch()
        self.buttons = [self._button(action, is_first=action is actions[0]) for action in actions]
        mark = Mark(finding.severity, 1.3)
        line = row(mark, words, column(*self.buttons, STRETCH))
        line.setAlignment(mark, Qt.AlignmentFlag.AlignTop)
        line.setStretch(1, 1)
        line.setSpacing(12)
        column(line, on=self, margin=14)
        self.setSizePolicy(QSizePolicy.Policy.Preferred, QSizePolicy.Policy.Maximum)

    def _button(self, action: Action, is_first: bool) -> QPushButton:
        text = literal(printable(button_text(action.text)))
        made = button(text, action.run, kind="plain" if is_first else "link")
        made.setMinimumWidth(self.fontMetrics().height() * 11)
        made.setSizePolicy(QSizePolicy.Policy.Minimum, QSizePolicy.Policy.Fixed)
        return named(made, f"{action.text}: {self.finding.heading}")


class ChangeCard(QFrame):
    """The card of a finding whose fix is in the list of changes."""

    def __init__(self, text: str, undo: Callable[[], object]) -> None:
        super().__init__()
        self.setObjectName("card")
        self.undo = named(button("Undo", undo, kind="link"), f"Undo: {text}")
        line = row(Mark("pending", 1.2), ShortLabel(printable(text[:300])), self.undo)
        line.setSpacing(12)
        line.setContentsMargins(14, 6, 10, 6)
        self.setLayout(line)


class FindingsView(QWidget):
    def __init__(
        self, findings: Sequence[Finding], actions: Callable[[Finding], Sequence[Action]] | None = None
    ) -> None:
        super().__init__()
        self.cards = [Card(finding, actions(finding) if actions else ()) for finding in findings[:MOST_CARDS]]
        layout = column(*self.cards, on=self, margin=0)
        layout.setSpacing(10)
        if len(findings) > MOST_CARDS:
            layout.addWidget(label(f"… and {len(findings) - MOST_CARDS} more.", muted=True))
