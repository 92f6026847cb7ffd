"""Shows a Python program in colour, with each guessed line on an amber ground."""

import keyword
import re

from PySide6.QtCore import QEvent
from PySide6.QtGui import QSyntaxHighlighter, QTextCursor, QTextFormat
from PySide6.QtWidgets import QPlainTextEdit, QTextEdit

from ...common.controls import code_font
from ...common.theme import tint, tone

# Each group is named for the theme's colour that it is drawn in.
_TOKEN = re.compile(
    r"(?P<muted>#.*)"
    r"""|(?P<good>"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*')"""
    rf"|(?P<info>\b(?:{'|'.join(keyword.kwlist)})\b)"
)


def _is_guess(line: str) -> bool:
    comments = [token.group() for token in _TOKEN.finditer(line) if token.lastgroup == "muted"]
    return any("a guess" in comment.lower() for comment in comments)


class _Highlighter(QSyntaxHighlighter):
    def highlightBlock(self, text: str) -> None:
        for token in _TOKEN.finditer(text):
            colour = "warning" if token.lastgroup == "muted" and _is_guess(text) else token.lastgroup
            self.setFormat(token.start(), len(token.group()), tone(colour))


class ProgramBox(QPlainTextEdit):
    def __init__(self, name: str) -> None:
        super().__init__(readOnly=True, tabChangesFocus=True)
        self._highlighter = _Highlighter(self.document())
        self.setAccessibleName(name)
        self.setFont(code_font())
        self.setLineWrapMode(QPlainTextEdit.LineWrapMode.NoWrap)

    def show_program(self, program: str) -> None:
        self.setPlainText(program)
        self._mark_guesses()

    def go_to_line(self, number: int) -> None:
        self.setTextCursor(QTextCursor(self.document().findBlockByNumber(max(number - 1, 0))))
        self.centerCursor()

    def changeEvent(self, event: QEvent) -> None:
        if event.type() == QEvent.Type.StyleChange:  # The theme has changed.
            self._highlighter.rehighlight()
            self._mark_guesses()
        super().changeEvent(event)

    def _mark_guesses(self) -> None:
        marks = []
        block = self.document().firstBlock()
        while block.isValid():
            if _is_guess(block.text()):
                mark = QTextEdit.ExtraSelection()
                mark.cursor = QTextCursor(block)
                mark.format.setBackground(tint("warning"))
                mark.format.setProperty(QTextFormat.Property.FullWidthSelection, True)
                marks.append(mark)
            block = block.next()
        self.setExtraSelections(marks)
