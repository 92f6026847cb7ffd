"""The header says where the file stands, names the model that it is judged against, and offers the next step."""

from PySide6.QtCore import Qt, Signal
from PySide6.QtWidgets import QFrame

from ....engine.base.wording import printable
from ...common.controls import ShortLabel, button, column, heading, literal, named, panel, row, tooltip
from ...common.marks import Mark, State
from ..diagnosis.findings_view import button_text

WIDEST_MODEL = 30  # A model's name is cut to so many characters.


class Header(QFrame):
    model_wanted = Signal()
    next_wanted = Signal()
    other_wanted = Signal()

    def __init__(self) -> None:
        super().__init__()
        self.setObjectName("header")
        self.mark = Mark("unchecked", 2)
        self.headline = ShortLabel(scale=1.45)
        self.detail = ShortLabel(muted=True)
        self.model = named(button("", self.model_wanted.emit, icon_name="down"), "Model")
        self.model.setLayoutDirection(Qt.LayoutDirection.RightToLeft)  # This puts the arrow after the text.
        self.next = button("", self.next_wanted.emit, kind="primary")
        self.other = button("Another step", self.other_wanted.emit)
        self._model_box = panel(heading("Model"), self.model)
        words = column(self.headline, self.detail)
        for layout in (words, self._model_box.layout()):
            assert layout
            layout.setSpacing(3)
        line = row(self.mark, words, self._model_box, self.other, self.next)
        line.setStretch(1, 1)
        line.setSpacing(14)
        for step in (self.other, self.next):
            line.setAlignment(step, Qt.AlignmentFlag.AlignBottom)
        line.setContentsMargins(22, 10, 20, 12)
        self.setLayout(line)
        self.setMinimumHeight(line.sizeHint().height())  # The page does not jump when the model's button is hidden.

    def show_standing(self, state: State, headline: str, detail: str) -> None:
        self.mark.set_state(state)
        self.headline.setText(printable(headline))
        self.detail.setText(printable(detail))

    def show_model(self, name: str, *, visible: bool) -> None:
        self._model_box.setVisible(visible)
        text = printable(name or "Choose")
        room = self.fontMetrics().horizontalAdvance("0" * WIDEST_MODEL)
        self.model.setText(literal(self.fontMetrics().elidedText(text, Qt.TextElideMode.ElideRight, room)))
        self.model.setToolTip(tooltip(f"{name or 'The model that should load this file'} (Ctrl+K)"))
        self.model.setAccessibleDescription(text)

    def show_next(self, text: str) -> None:
        self.next.setText(literal(printable(button_text(text))))

    def show_other(self, text: str) -> None:
        """Shows a plain button beside the filled one, or hides it if the text is empty."""
        self.other.setVisible(bool(text))
        if text:
            self.other.setText(literal(printable(button_text(text))))
