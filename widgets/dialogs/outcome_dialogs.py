"""Holds the small dialogs that interrupt the user: a refusal's reasons, a question, a text, or an error of our own."""

from collections.abc import Callable, Sequence
from pathlib import Path

from PySide6.QtCore import QUrl
from PySide6.QtGui import QDesktopServices, QGuiApplication
from PySide6.QtWidgets import QWidget

from ...engine.base.findings import Finding, obstacles
from ...engine.base.wording import printable
from ..common.controls import (
    STRETCH,
    Action,
    Dialog,
    label,
    panel,
    refill,
    scrolling,
    size_within_screen,
    text_box,
)
from ..views.diagnosis.findings_view import FindingsView
from ..views.export.program_box import ProgramBox


def show_in_folder(path: Path) -> None:
    QDesktopServices.openUrl(QUrl.fromLocalFile(str(path.absolute().parent)))


def _copy(text: str) -> None:
    QGuiApplication.clipboard().setText(text)


class TextDialog(Dialog):
    """Shows a text that is too long for its page, such as a list of names or a file of code."""

    def __init__(self, parent: QWidget, title: str, text: str, line: int = 1) -> None:
        super().__init__(parent, printable(title))
        self.text = ProgramBox(title)
        self.text.show_program(text)
        self.add_button("&Copy", lambda: _copy(text), "copy")
        self.lay_out(self.text)
        size_within_screen(self, 900, 600)
        self.text.go_to_line(line)


class RefusalDialog(Dialog):
    def __init__(
        self, parent: QWidget, findings: Sequence[Finding], actions: Callable[[Finding], Sequence[Action]] | None = None
    ) -> None:
        super().__init__(parent, "That could not be done")
        self.findings = FindingsView(obstacles(findings) or findings, actions)
        if self.findings.cards and self.findings.cards[0].buttons:  # The filled button is the way on.
            self.findings.cards[0].buttons[0].setProperty("kind", "primary")
            self.confirm.setProperty("kind", "plain")
        area = scrolling("Reasons")
        refill(area, panel(self.findings, STRETCH))
        for card in self.findings.cards:
            for action in card.buttons:
                action.clicked.connect(self.accept)
        self.lay_out(area)
        size_within_screen(self, 720, min(self.findings.heightForWidth(680) + 100, 560))
        self.confirm.setFocus()


class QuestionDialog(Dialog):
    """Asks before something is lost. Both Return and Escape keep it."""

    def __init__(self, parent: QWidget, title: str, text: str, action: str) -> None:
        super().__init__(parent, title, action, 480)
        self.lay_out(label(title, scale=1.25, bold=True), label(printable(text)))
        self.confirm.setProperty("kind", "plain")
        self.dismiss.setProperty("kind", "primary")
        self.dismiss.setDefault(True)
        self.dismiss.setFocus()


class CrashDialog(Dialog):
    def __init__(self, parent: QWidget, details: str) -> None:
        super().__init__(parent, "An unexpected error", width=720)
        self.details = text_box("Details", details)
        self.add_button("Copy &details", lambda: _copy(details), "copy")
        apology = label("Checkpoint Doctor met an error of its own. Your files have not been changed.")
        self.lay_out(apology, self.details)
