"""Provides the small pieces that every view is made of. Text from a file is never taken for markup."""

import html
import threading
from collections.abc import Callable
from typing import Any, Literal, NamedTuple, Protocol, TypeVar

from PySide6.QtCore import QEvent, QSize, Qt
from PySide6.QtGui import QFont, QFontDatabase, QKeyEvent, QPainter, QPaintEvent
from PySide6.QtWidgets import (
    QApplication,
    QBoxLayout,
    QDialog,
    QDialogButtonBox,
    QFileDialog,
    QFrame,
    QHBoxLayout,
    QLabel,
    QLayout,
    QLineEdit,
    QPlainTextEdit,
    QPushButton,
    QScrollArea,
    QSizePolicy,
    QVBoxLayout,
    QWidget,
)

from .icons import icon
from .lanes import Lane

ButtonKind = Literal["plain", "primary", "link", "inline", "flat", "chip", "tile"]
PathKind = Literal["open", "many", "folder", "save"]
T = TypeVar("T")
W = TypeVar("W", bound=QWidget)
STRETCH = None


class Action(NamedTuple):
    """The text of a button, and what the button does."""

    text: str
    run: Callable[[], object]


class Background(Protocol):
    """Runs `work` off the GUI thread, in place of whatever the same lane was doing."""

    def __call__(self, lane: Lane, work: Callable[[], T], done: Callable[[T], object]) -> object: ...


def free_elsewhere(*values: object) -> None:
    """Has another thread free these values, because freeing a large index would stall the window."""
    timer = threading.Timer(0.5, lambda *_: None, values)
    timer.daemon = True
    timer.start()


def label(
    text: str = "", *, scale: float = 1, bold: bool = False, wrap: bool = True, code: bool = False, muted: bool = False
) -> QLabel:
    made = QLabel()
    made.setTextFormat(Qt.TextFormat.PlainText)
    made.setText(text)
    made.setWordWrap(wrap)
    made.setProperty("muted", muted)
    if wrap:
        made.setTextInteractionFlags(Qt.TextInteractionFlag.TextSelectableByMouse)
        made.setMinimumWidth(1)  # One long name then cannot widen the window.
    font = code_font() if code else made.font()
    font.setPointSizeF(made.font().pointSizeF() * scale)
    font.setBold(bold)
    made.setFont(font)
    return made


def code_font() -> QFont:
    font = QFontDatabase.systemFont(QFontDatabase.SystemFont.FixedFont)
    font.setPointSizeF(QApplication.font().pointSizeF())
    return font


def heading(text: str) -> QLabel:
    """Returns the small title of a section."""
    return label(text.upper(), scale=0.82, bold=True, wrap=False, muted=True)


class ShortLabel(QLabel):
    """A label of one line that is shortened to the room it has. Its tooltip is the whole text."""

    def __init__(self, text: str = "", *, scale: float = 1, bold: bool = False, muted: bool = False) -> None:
        super().__init__()
        self.setTextFormat(Qt.TextFormat.PlainText)
        self.setFont(label(scale=scale, bold=bold).font())
        self.setProperty("muted", muted)
        self.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Fixed)
        self.elide = Qt.TextElideMode.ElideRight
        self.setText(text)

    def setText(self, text: str) -> None:
        super().setText(text)
        self.setToolTip(tooltip(text) if text else "")

    def paintEvent(self, event: QPaintEvent) -> None:
        shown = self.fontMetrics().elidedText(self.text(), self.elide, self.width())
        with QPainter(self) as painter:
            painter.drawText(self.rect(), self.alignment(), shown)


def literal(text: str) -> str:
    """Escapes text for a button, a menu or a tab, where & marks a shortcut."""
    return text.replace("&", "&&")


def tooltip(text: str) -> str:
    return f'<p style="white-space:pre-wrap">{html.escape(text[:2000])}</p>'


class Button(QPushButton):
    """A button whose icon follows the theme, and which Return presses outside a dialog too."""

    def __init__(self, text: str, kind: ButtonKind = "plain", icon_name: str = "") -> None:
        super().__init__(text)
        self.icon_name = icon_name
        self.setProperty("kind", kind)
        self.setAutoDefault(False)
        self.setSizePolicy(QSizePolicy.Policy.Fixed, QSizePolicy.Policy.Fixed)
        self._draw_icon()

    def changeEvent(self, event: QEvent) -> None:
        if event.type() == QEvent.Type.StyleChange:
            self._draw_icon()
        super().changeEvent(event)

    def keyPressEvent(self, event: QKeyEvent) -> None:
        if event.key() in (Qt.Key.Key_Return, Qt.Key.Key_Enter) and not self.isCheckable():
            self.click()
        else:
            super().keyPressEvent(event)

    def _draw_icon(self) -> None:
        if self.icon_name:
            self.setIcon(icon(self.icon_name))


class Tile(Button):
    """A large button that holds other widgets."""

    def __init__(self, name: str, content: QLayout) -> None:
        super().__init__("", "tile")
        self.setAccessibleName(name)
        self.content = column(content, on=self)
        self.content.setContentsMargins(12, 9, 12, 9)
        policy = QSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Preferred)
        policy.setHeightForWidth(self.content.hasHeightForWidth())
        self.setSizePolicy(policy)
        for child in self.findChildren(QWidget):
            child.setAttribute(Qt.WidgetAttribute.WA_TransparentForMouseEvents)

    def sizeHint(self) -> QSize:
        return self.content.sizeHint()

    def minimumSizeHint(self) -> QSize:
        return self.content.minimumSize()


def button(
    text: str, action: Callable[[], object], tip: str = "", *, kind: ButtonKind = "plain", icon_name: str = ""
) -> QPushButton:
    made = Button(text, kind, icon_name)
    made.clicked.connect(lambda: action())
    if tip:
        made.setToolTip(tooltip(tip))
    return made


def named(widget: W, name: str) -> W:
    widget.setAccessibleName(name)
    return widget


def field(name: str, hint: str = "", text: str = "") -> QLineEdit:
    return named(QLineEdit(text, placeholderText=hint or name, clearButtonEnabled=True), name)


def text_box(name: str, text: str = "", editable: bool = False) -> QPlainTextEdit:
    box = named(QPlainTextEdit(readOnly=not editable, tabChangesFocus=True), name)
    box.setPlainText(text)
    box.setFont(code_font())
    return box


def row(*items: QWidget | QLayout | None) -> QBoxLayout:
    return _filled(QHBoxLayout(), items)


def column(*items: QWidget | QLayout | None, on: QWidget | None = None, margin: int | None = None) -> QBoxLayout:
    layout = _filled(QVBoxLayout(on) if on else QVBoxLayout(), items)
    if margin is not None:
        layout.setContentsMargins(margin, margin, margin, margin)
    return layout


def panel(*items: QWidget | QLayout | None) -> QWidget:
    made = QWidget()
    column(*items, on=made, margin=0)
    return made


def card(*items: QWidget | QLayout | None) -> QFrame:
    made = QFrame()
    made.setObjectName("card")
    column(*items, on=made, margin=14)
    return made


def scrolling(name: str) -> QScrollArea:
    """Returns a scrolling area for content that `refill` replaces."""
    area = named(QScrollArea(widgetResizable=True), name)
    area.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
    area.setFocusPolicy(Qt.FocusPolicy.TabFocus)  # With the focus, it scrolls by the arrow keys.
    return area


def refill(area: QScrollArea, content: QWidget) -> None:
    position = area.verticalScrollBar().value()
    if old := area.widget():
        area.takeWidget()
        old.setParent(area)
        old.deleteLater()  # One of its buttons may be in the middle of a click.
    area.setWidget(content)
    area.verticalScrollBar().setValue(position)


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
    """Resizes a window, but leaves room on the screen for its title bar."""
    window.resize(QSize(width, height).boundedTo(window.screen().availableSize() - QSize(10, 40)))


class Dialog(QDialog):
    """A dialog that is shown with `open`, so that the window and its jobs keep running."""

    def __init__(self, parent: QWidget, title: str, action: str | None = None, width: int = 640) -> None:
        super().__init__(parent)
        self.setWindowTitle(title)
        self.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
        self.setMinimumWidth(width)
        self.buttons = QDialogButtonBox()
        self.buttons.rejected.connect(self.reject)
        self.buttons.accepted.connect(self.accept)
        roles = QDialogButtonBox.ButtonRole
        self.confirm = Button(action or "Close", "primary")
        self.dismiss = Button("Cancel") if action else self.confirm
        self.buttons.addButton(self.dismiss, roles.RejectRole)
        if action:
            self.buttons.addButton(self.confirm, roles.AcceptRole)

    def lay_out(self, *items: QWidget | QLayout | None) -> QBoxLayout:
        layout = column(*items, self.buttons, on=self, margin=20)
        layout.setSpacing(10)
        self.confirm.setDefault(True)
        return layout

    def add_button(self, text: str, action: Callable[[], object], icon_name: str = "") -> QPushButton:
        made = button(text, action, icon_name=icon_name)
        # A button of this role stands apart, at the left.
        self.buttons.addButton(made, QDialogButtonBox.ButtonRole.ResetRole)
        return made


def choose_path(
    parent: QWidget, title: str, chosen: Callable[[str], Any], kind: PathKind = "open", start: str = ""
) -> None:
    """Asks for one path, and passes it to `chosen`."""
    choose_paths(parent, title, lambda paths: chosen(paths[0]), kind, start)


def choose_paths(parent: QWidget, title: str, chosen: Callable[[list[str]], Any], kind: PathKind, start: str) -> None:
    """Asks for paths, and passes them to `chosen`."""
    dialog = QFileDialog(parent, title, start)
    dialog.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
    modes = QFileDialog.FileMode
    dialog.setFileMode(
        {"many": modes.ExistingFiles, "folder": modes.Directory, "open": modes.ExistingFile}.get(kind, modes.AnyFile)
    )
    if kind == "save":
        dialog.setAcceptMode(QFileDialog.AcceptMode.AcceptSave)
        dialog.setDefaultSuffix(start.rpartition(".")[2])
    dialog.filesSelected.connect(chosen)
    dialog.open()


def path_row(edit: QLineEdit, title: str, kind: PathKind = "open") -> QBoxLayout:
    browse = button("Browse…", lambda: choose_path(edit, title, edit.setText, kind, edit.text()))
    return row(edit, named(browse, f"Browse: {title}"))
