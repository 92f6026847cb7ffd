"""Small pieces that every view is made of. Text from a file is never taken for markup."""

import html
import threading
from collections.abc import Callable
from typing import Any, Protocol, TypeVar

from PySide6.QtCore import QSize, Qt
from PySide6.QtGui import QFontDatabase
from PySide6.QtWidgets import (
    QBoxLayout,
    QDialog,
    QDialogButtonBox,
    QFileDialog,
    QHBoxLayout,
    QLabel,
    QLayout,
    QLineEdit,
    QPlainTextEdit,
    QPushButton,
    QSizePolicy,
    QVBoxLayout,
    QWidget,
)

T = TypeVar("T")
W = TypeVar("W", bound=QWidget)
STRETCH = None


class Background(Protocol):
    """Runs `work` off the GUI thread, in place of whatever the same lane was doing."""

    def __call__(self, lane: str, work: Callable[[], T], done: Callable[[T], object]) -> object: ...


def free_elsewhere(*values: object) -> None:
    """Holds on to what the GUI thread is about to drop, since freeing a large index takes a tenth of a second."""
    timer = threading.Timer(0.5, lambda *_: None, values)
    timer.daemon = True
    timer.start()


def label(text: str = "", *, scale: float = 1, bold: bool = False, wrap: bool = True, code: bool = False) -> QLabel:
    made = QLabel()
    made.setTextFormat(Qt.TextFormat.PlainText)
    made.setText(text)
    made.setWordWrap(wrap)
    if wrap:
        made.setTextInteractionFlags(Qt.TextInteractionFlag.TextSelectableByMouse)
        made.setMinimumWidth(1)  # so that one long name cannot widen the window
    size = made.font().pointSizeF()
    font = QFontDatabase.systemFont(QFontDatabase.SystemFont.FixedFont) if code else made.font()
    font.setPointSizeF(size * scale)
    font.setBold(bold)
    made.setFont(font)
    return made


def literal(text: str) -> str:
    """For buttons, menus and tabs, where & marks a shortcut."""
    return text.replace("&", "&&")


def tooltip(text: str) -> str:
    return f'<p style="white-space:pre-wrap">{html.escape(text[:2000])}</p>'


def button(text: str, action: Callable[[], object], tip: str = "") -> QPushButton:
    made = QPushButton(text)
    made.setAutoDefault(False)
    made.setSizePolicy(QSizePolicy.Policy.Fixed, QSizePolicy.Policy.Fixed)
    made.clicked.connect(lambda: action())
    made.setToolTip(tip and tooltip(tip))
    return made


def named(widget: W, name: str) -> W:
    widget.setAccessibleName(name)
    return widget


def field(name: str, hint: str = "", text: str = "") -> QLineEdit:
    return named(QLineEdit(text, placeholderText=hint or name, clearButtonEnabled=True), name)


def text_box(name: str, text: str = "", editable: bool = False) -> QPlainTextEdit:
    box = named(QPlainTextEdit(readOnly=not editable, tabChangesFocus=True), name)
    box.setPlainText(text)
    box.setFont(label(code=True).font())
    return box


def row(*items: QWidget | QLayout | None) -> QBoxLayout:
    return _filled(QHBoxLayout(), items)


def column(*items: QWidget | QLayout | None, on: QWidget | None = None, margin: int | None = None) -> QBoxLayout:
    layout = _filled(QVBoxLayout(on) if on else QVBoxLayout(), items)
    if margin is not None:
        layout.setContentsMargins(margin, margin, margin, margin)
    return layout


def panel(*items: QWidget | QLayout | None) -> QWidget:
    column(*items, on=(made := QWidget()), margin=0)
    return made


def _filled(layout: QBoxLayout, items: tuple[QWidget | QLayout | None, ...]) -> QBoxLayout:
    for item in items:
        if item is STRETCH:
            layout.addStretch(1)
        elif isinstance(item, QLayout):
            layout.addLayout(item)
        else:
            layout.addWidget(item)
    return layout


def size_within_screen(window: QWidget, width: int, height: int) -> None:
    """With room left for the title bar."""
    window.resize(QSize(width, height).boundedTo(window.screen().availableSize() - QSize(10, 40)))


class Dialog(QDialog):
    """Shown with `open`, so that the window and its jobs keep running."""

    def __init__(self, parent: QWidget, title: str, action: str | None = None, width: int = 640) -> None:
        super().__init__(parent)
        self.setWindowTitle(title)
        self.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
        self.setMinimumWidth(width)
        self.buttons = QDialogButtonBox()
        self.buttons.rejected.connect(self.reject)
        self.buttons.accepted.connect(self.accept)
        self.dismiss = self.buttons.addButton("Cancel" if action else "Close", QDialogButtonBox.ButtonRole.RejectRole)
        self.confirm = (
            self.buttons.addButton(action, QDialogButtonBox.ButtonRole.AcceptRole) if action else self.dismiss
        )

    def lay_out(self, *items: QWidget | QLayout | None) -> QBoxLayout:
        layout = column(*items, self.buttons, on=self)
        layout.setSpacing(10)
        self.confirm.setDefault(True)
        return layout

    def add_button(self, text: str, action: Callable[[], object]) -> None:
        self.buttons.addButton(button(text, action), QDialogButtonBox.ButtonRole.ActionRole)


def choose_path(parent: QWidget, title: str, chosen: Callable[[str], Any], kind: str = "open", start: str = "") -> None:
    """`kind` is open, many, folder or save. `chosen` is called for each path."""
    dialog = QFileDialog(parent, title, start)
    dialog.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
    modes = QFileDialog.FileMode
    dialog.setFileMode(
        {"many": modes.ExistingFiles, "folder": modes.Directory, "open": modes.ExistingFile}.get(kind, modes.AnyFile)
    )
    if kind == "save":
        dialog.setAcceptMode(QFileDialog.AcceptMode.AcceptSave)
        dialog.setDefaultSuffix(start.rpartition(".")[2])
    dialog.filesSelected.connect(lambda paths: [chosen(path) for path in paths])
    dialog.open()


def path_row(edit: QLineEdit, title: str, kind: str = "open") -> QBoxLayout:
    browse = button("Browse…", lambda: choose_path(edit, title, edit.setText, kind, edit.text()))
    return row(edit, named(browse, f"Browse: {title}"))
