"""Lists the arguments that a model is built with, each with its value and its source. A guess comes first."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

from PySide6.QtCore import Qt, Signal
from PySide6.QtWidgets import QBoxLayout, QFrame, QLineEdit, QPushButton, QSizePolicy, QWidget

from ....engine.base.wording import printable
from ...common.cards import divider, link
from ...common.controls import STRETCH, Action, ShortLabel, button, code_font, column, label, literal, named, row
from ...common.marks import Glyph, Mark

MOST_ARGUMENTS = 60
MOST_CHOICES = 9
# These widths are in characters.
LEAST_NAME_WIDTH = 12
MOST_NAME_WIDTH = 22
VALUE_WIDTH = 14
SOURCE_WIDTH = 21
ADVICE = "A wrong value loads without an error, but gives wrong answers. Click the right one if you know it."


class Choice(NamedTuple):
    value: str
    score: str = ""  # A test of the value gave this.


class ArgumentRow(NamedTuple):
    name: str
    value: str  # It is empty until a build has found it.
    source: str
    icon: str
    evidence: str = ""
    file: Path | None = None  # The value was read here.
    line: int = 0
    is_guess: bool = False
    choices: tuple[Choice, ...] = ()
    note: str = ""  # This says what a test of the choices found.


class ArgumentTable(QWidget):
    value_set = Signal(str, str)  # An empty text takes the user's value back.
    settle_wanted = Signal(str, bool)  # It carries the argument, and whether to test it on the user's data.
    file_wanted = Signal(object, int)

    def __init__(self, arguments: Sequence[ArgumentRow], *, can_settle: bool) -> None:
        super().__init__()
        self.arguments = sorted(arguments, key=lambda argument: not (argument.is_guess or argument.choices))
        self.fields: dict[str, QLineEdit] = {}
        self.choices: dict[tuple[str, str], QPushButton] = {}  # by argument and value
        self._can_settle = can_settle
        self._character = self.fontMetrics().horizontalAdvance("0")
        longest = max(len(argument.name) for argument in arguments)
        self._name_width = min(max(longest, LEAST_NAME_WIDTH), MOST_NAME_WIDTH)
        titles = [label(text, wrap=False, muted=True) for text in ("Argument", "Value", "Where it came from")]
        lines: list[QWidget | QBoxLayout] = [self._line(*titles), divider()]
        for argument in self.arguments[:MOST_ARGUMENTS]:
            if argument.is_guess or argument.choices:
                lines.append(self._guess(argument))
            else:
                lines += [self._plain(argument), divider()]
        if len(arguments) > MOST_ARGUMENTS:
            lines.append(label(f"… and {len(arguments) - MOST_ARGUMENTS} more", muted=True))
        column(*lines, on=self, margin=0).setSpacing(4)

    def _set_width(self, widget: QWidget, characters: int) -> None:
        widget.setSizePolicy(QSizePolicy.Policy.Fixed, QSizePolicy.Policy.Fixed)
        widget.setFixedWidth(self._character * characters)

    def _line(self, name: QWidget, value: QWidget, *rest: QWidget) -> QBoxLayout:
        self._set_width(name, self._name_width)
        self._set_width(value, VALUE_WIDTH)
        line = row(name, value, *rest)
        line.setStretch(line.count() - 1, 1)
        line.setSpacing(8)
        line.setContentsMargins(8, 0, 8, 0)
        return line

    def _plain(self, argument: ArgumentRow) -> QBoxLayout:
        source = self._source(argument)
        self._set_width(source, SOURCE_WIDTH)
        evidence = ShortLabel(printable(argument.evidence), muted=True)
        return self._line(_name(argument), self._field(argument), Glyph(argument.icon, scale=1.1), source, evidence)

    def _source(self, argument: ArgumentRow) -> QWidget:
        if not argument.file:
            return ShortLabel(printable(argument.source))
        text = self.fontMetrics().elidedText(
            printable(argument.source), Qt.TextElideMode.ElideMiddle, self._character * (SOURCE_WIDTH - 1)
        )
        opener = button(literal(text), partial(self.file_wanted.emit, argument.file, argument.line), kind="link")
        opener.setStyleSheet("text-align: left; padding-left: 0")
        return named(opener, f"Read {argument.source}, for {argument.name}")

    def _guess(self, argument: ArgumentRow) -> QFrame:
        """Returns the amber box of a guess. A settled one keeps its choices, so that the user can change their mind."""
        mark = Mark("unproved", 1.1) if argument.is_guess else Glyph(argument.icon, scale=1.1)
        source = label(argument.source, bold=argument.is_guess, wrap=False)
        evidence = ShortLabel(printable(argument.evidence), muted=not argument.is_guess)
        lines = [self._line(_name(argument), self._field(argument), mark, source, evidence)]
        if argument.choices:
            lines.append(self._choices(argument))
        if argument.note or argument.is_guess:
            lines.append(self._indented(label(), label(printable(argument.note or ADVICE), muted=True)))
        if argument.is_guess and self._can_settle and len(argument.choices) > 1:
            lines.append(self._indented(label("Find out", wrap=False, muted=True), self._tests(argument)))
        frame = QFrame()
        frame.setObjectName("guess" if argument.is_guess else "well")
        layout = column(*lines, on=frame)
        layout.setContentsMargins(0, 8, 0, 8)
        return frame

    def _choices(self, argument: ArgumentRow) -> QBoxLayout:
        chips = row(*(self._chip(argument, choice) for choice in _nearest_choices(argument)))
        chips.setSpacing(5)
        chips.addStretch(1)
        return self._indented(label("Could be", wrap=False, muted=True), chips)

    def _tests(self, argument: ArgumentRow) -> QBoxLayout:
        tests = {"Test each on my data…": True, "Test each without data": False}
        actions = [Action(text, partial(self.settle_wanted.emit, argument.name, data)) for text, data in tests.items()]
        return row(*(link(action, argument.name) for action in actions), STRETCH)

    def _indented(self, title: QWidget, content: QWidget | QBoxLayout) -> QBoxLayout:
        self._set_width(title, self._name_width)
        line = row(title, content)
        line.setStretch(1, 1)
        line.setSpacing(8)
        line.setContentsMargins(8, 0, 8, 0)
        return line

    def _chip(self, argument: ArgumentRow, choice: Choice) -> QPushButton:
        text = "\n".join(filter(None, [printable(choice.value[:16]), choice.score]))
        chip = button(literal(text), partial(self.value_set.emit, argument.name, choice.value), kind="chip")
        chip.setCheckable(True)
        chip.setChecked(choice.value == argument.value)
        self.choices[argument.name, choice.value] = named(chip, f"{argument.name} is {choice.value}")
        return chip

    def _field(self, argument: ArgumentRow) -> QLineEdit:
        field = named(QLineEdit(printable(argument.value)), f"Value of {argument.name}")
        field.setFont(code_font())
        field.setCursorPosition(0)
        field.setPlaceholderText("?")

        def finished() -> None:
            if field.isModified():
                field.setModified(False)
                self.value_set.emit(argument.name, field.text().strip())

        field.editingFinished.connect(finished)
        self.fields[argument.name] = field
        return field


def _nearest_choices(argument: ArgumentRow) -> Sequence[Choice]:
    """Returns as many choices as fit on a line, around the present value. Any other can be typed."""
    values = [choice.value for choice in argument.choices]
    place = values.index(argument.value) if argument.value in values else 0
    first = max(min(place - MOST_CHOICES // 2, len(values) - MOST_CHOICES), 0)
    return argument.choices[first : first + MOST_CHOICES]


def _name(argument: ArgumentRow) -> QWidget:
    name = ShortLabel(printable(argument.name))
    font = code_font()
    font.setBold(argument.is_guess)
    name.setFont(font)
    return name
