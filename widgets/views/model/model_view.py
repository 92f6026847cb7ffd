"""Shows the classes that may load the file, how one of them is built, and the Python that builds it."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

from PySide6.QtCore import Qt, Signal
from PySide6.QtWidgets import QComboBox, QFrame, QProgressBar, QPushButton, QScrollBar, QWidget

from ....engine.base.findings import Finding
from ....engine.base.frozen import frozen
from ....engine.base.wording import printable
from ...common.cards import Item, Section, Slot, check_line, divider, side_by_side, stacked
from ...common.controls import (
    STRETCH,
    Action,
    ShortLabel,
    Tile,
    button,
    card,
    column,
    label,
    literal,
    named,
    panel,
    row,
    scrolling,
)
from ...common.marks import Glyph, Mark, Pill, State
from ..diagnosis.findings_view import FindingsView
from .argument_table import ArgumentRow, ArgumentTable

MOST_MODELS = 4  # The picker lists the others.


class ModelRow(NamedTuple):
    name: str
    place: str  # its file, or its library
    fit: str
    share: float  # of the checkpoint's names that it has
    badge: str = ""


class Environment(NamedTuple):
    options: tuple[tuple[str, str], ...]  # Each has a name and the path of its interpreter.
    current: str
    note: str = ""
    checks: tuple[tuple[State, str], ...] = ()  # Each has a state and its text.


class Notice(NamedTuple):
    state: State
    title: str
    text: str
    can_read_code: bool = False


@frozen()
class ModelSheet:
    """All that the page shows. Two equal sheets look the same, so the page is redrawn only when it differs."""

    title: str
    models: tuple[ModelRow, ...]
    selected: int | None
    summary: str
    environment: Environment
    arguments: tuple[ArgumentRow, ...] | None = None  # None where no model is selected
    no_arguments: str = "It takes no arguments."
    is_editable: bool = True
    can_settle: bool = False
    can_take_settings: bool = False
    problems: tuple[Finding, ...] = ()
    notice: Notice | None = None
    has_code: bool = False


class ModelView(QWidget):
    model_chosen = Signal(int)
    environment_chosen = Signal(str)
    other_environment_wanted = Signal()
    other_model_wanted = Signal()
    folder_wanted = Signal()
    code_wanted = Signal()
    value_set = Signal(str, str)
    settle_wanted = Signal(str, bool)
    settings_wanted = Signal()
    file_wanted = Signal(object, int)

    def __init__(self) -> None:
        super().__init__()
        self.sheet: ModelSheet | None = None
        self.tiles: list[Tile] = []
        self.buttons: dict[str, QPushButton] = {}  # by their text
        self.table: ArgumentTable | None = None
        self.problems: FindingsView | None = None
        self.environment = QComboBox()
        self._scroll_bar: QScrollBar | None = None
        self._content = Slot()
        column(self._content, on=self, margin=0)

    def show_sheet(self, sheet: ModelSheet, actions: Callable[[Finding], Sequence[Action]]) -> None:
        self.sheet = sheet
        self.buttons = {}
        self.table = None
        if not sheet.arguments:
            self._scroll_bar = None
        self.problems = FindingsView(sheet.problems, actions) if sheet.problems else None
        left = [(self._models_card(sheet), 1), (self._environment_card(sheet.environment), 0)]
        main = self._invitation() if sheet.arguments is None else self._arguments_card(sheet, sheet.arguments)
        right: list[tuple[QWidget, int]] = [(self.problems, 0)] if self.problems else []
        right.append((main, 1))
        if sheet.notice:
            right.append((self._notice_card(sheet.notice), 0))
        self._content.fill(side_by_side((stacked(*left), 5), (stacked(*right), 11)))

    def _button(self, text: str, action: Callable[[], object], icon_name: str = "") -> QPushButton:
        """Returns a framed button if it has an icon, and otherwise a link."""
        made = button(literal(text), action, kind="plain" if icon_name else "link", icon_name=icon_name)
        self.buttons[text] = named(made, text)
        return made

    def _models_card(self, sheet: ModelSheet) -> QFrame:
        self.tiles = []
        for place, model in enumerate(sheet.models[:MOST_MODELS]):
            tile = _model_tile(model, is_selected=place == sheet.selected)
            tile.clicked.connect(partial(self._choose, place))
            self.tiles.append(tile)
        other = "Choose another class or a library's model…" if sheet.has_code else "Search the libraries' models…"
        links = [self._button(other, self.other_model_wanted.emit)]
        if sheet.arguments is not None:
            text = "Search another folder…" if sheet.has_code else "Find it in my own code…"
            links.append(self._button(text, self.folder_wanted.emit))
        for link in links:
            link.setStyleSheet("padding-left: 0; padding-right: 0")
        summary = [label(printable(sheet.summary), muted=True)] if sheet.summary else []
        if not self.tiles:
            return Section(sheet.title, *summary, *links, STRETCH)
        return Section(sheet.title, *self.tiles, STRETCH, divider(), *summary, *links)

    def _choose(self, place: int) -> None:
        for other, tile in enumerate(self.tiles):
            tile.setChecked(other == place)
        self.model_chosen.emit(place)

    def _environment_card(self, environment: Environment) -> QFrame:
        self.environment = named(QComboBox(), "Python environment")
        self.environment.setSizeAdjustPolicy(QComboBox.SizeAdjustPolicy.AdjustToMinimumContentsLengthWithIcon)
        for name, path in environment.options:
            self.environment.addItem(printable(name), path)
        self.environment.addItem("Another…", None)
        self.environment.setCurrentIndex(max(self.environment.findData(environment.current), 0))
        self.environment.activated.connect(partial(self._choose_environment, self.environment.currentIndex()))
        lines: list[Item] = [label(printable(environment.note), muted=True)] if environment.note else []
        lines += [check_line(state, text) for state, text in environment.checks]
        return Section("Python environment", self.environment, *lines)

    def _choose_environment(self, before: int, place: int) -> None:
        path = self.environment.itemData(place)
        if path is None:
            self.environment.setCurrentIndex(before)
            self.other_environment_wanted.emit()
        elif place != before:
            self.environment_chosen.emit(path)

    def _arguments_card(self, sheet: ModelSheet, arguments: Sequence[ArgumentRow]) -> QFrame:
        title = "How it is built"
        if not arguments:
            return Section(title, label(printable(sheet.no_arguments), muted=True), STRETCH)
        self.table = ArgumentTable(arguments, can_settle=sheet.can_settle)
        for field in self.table.fields.values():
            field.setReadOnly(not sheet.is_editable)
        self.table.value_set.connect(self.value_set)
        self.table.settle_wanted.connect(self.settle_wanted)
        self.table.file_wanted.connect(self.file_wanted)
        corner = [self._button("Take values from a settings file…", self.settings_wanted.emit)]
        # The table scrolls by itself, so that the notice about running code stays in view.
        area = scrolling("Arguments")
        area.setWidget(panel(self.table, STRETCH))
        bar = area.verticalScrollBar()
        position = self._scroll_bar.value() if self._scroll_bar else 0
        bar.rangeChanged.connect(lambda: bar.setValue(position), Qt.ConnectionType.SingleShotConnection)
        self._scroll_bar = bar
        return Section(title, area, corner=corner if sheet.can_take_settings else ())

    def _invitation(self) -> QFrame:
        title = label("Drop the folder with your model's code here", scale=1.3, bold=True)
        text = label(
            "A cloned repository, one .py file or a notebook will do. The model and its arguments are found by "
            "reading the code. None of it runs until you agree.",
            muted=True,
        )
        for line in (title, text):
            line.setAlignment(Qt.AlignmentFlag.AlignCenter)
        choose = self._button("Choose a folder…", self.folder_wanted.emit, "folder")
        frame = QFrame()
        frame.setObjectName("drop")
        icon = row(STRETCH, Glyph("code", "accent", 3), STRETCH)
        column(STRETCH, icon, title, text, row(STRETCH, choose, STRETCH), STRETCH, on=frame, margin=60).setSpacing(12)
        return frame

    def _notice_card(self, notice: Notice) -> QFrame:
        words = column(label(printable(notice.title), bold=True), label(printable(notice.text), muted=True))
        mark = Mark(notice.state, 1.3)
        line = row(mark, words)
        line.setAlignment(mark, Qt.AlignmentFlag.AlignTop)
        line.setStretch(1, 1)
        line.setSpacing(10)
        if notice.can_read_code:
            line.addWidget(self._button("Read the code", self.code_wanted.emit, "code"))
        return card(line)


def _model_tile(model: ModelRow, *, is_selected: bool) -> Tile:
    title = row(ShortLabel(printable(model.name), bold=True))
    title.setStretch(0, 1)
    if model.badge:
        title.addWidget(Pill(model.badge, "accent"))
    place = ShortLabel(printable(model.place), scale=0.92, muted=True)
    place.elide = Qt.TextElideMode.ElideMiddle
    bar = named(QProgressBar(textVisible=False, maximum=1000, value=round(model.share * 1000)), model.fit)
    bar.setProperty("quiet", not is_selected)
    words = column(title, place, label(printable(model.fit[:120]), muted=not is_selected), bar)
    words.setSpacing(3)
    tile = Tile(f"{model.name} in {model.place}", words)
    tile.setAccessibleDescription(model.fit)
    tile.setCheckable(True)
    tile.setChecked(is_selected)
    return tile
