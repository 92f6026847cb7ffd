"""Shows the manual's page about the window, from the copy that the package carries."""

from importlib import resources

from PySide6.QtGui import QKeySequence, QShortcut, QTextCursor
from PySide6.QtWidgets import QTextBrowser, QWidget

from ..common.controls import Dialog, field, named, size_within_screen


def help_text() -> str:
    return (resources.files("checkpoint_doctor.resources") / "help.md").read_text("utf-8")


class HelpDialog(Dialog):
    def __init__(self, parent: QWidget) -> None:
        super().__init__(parent, "Help")
        self.search = field("Search the help", "Search (Ctrl+F); Return finds the next")
        self.text = named(QTextBrowser(openLinks=False), "Help")
        self.text.setMarkdown(help_text())
        self.lay_out(self.search, self.text)
        self.confirm.setDefault(False)
        self.search.returnPressed.connect(self._find)
        QShortcut(QKeySequence.StandardKey.Find, self, self.search.setFocus)
        size_within_screen(self, 860, 640)
        self.text.setFocus()

    def _find(self) -> None:
        if not self.text.find(self.search.text()):
            self.text.moveCursor(QTextCursor.MoveOperation.Start)
            self.text.find(self.search.text())
