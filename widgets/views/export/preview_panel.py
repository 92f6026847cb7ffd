"""Shows, before an export, what will be written, what will change and what will be left out."""

from collections.abc import Mapping, Sequence
from dataclasses import field
from functools import partial

from PySide6.QtCore import Qt, Signal
from PySide6.QtWidgets import QCheckBox, QPushButton, QScrollArea, QWidget

from ....engine.base.findings import Finding
from ....engine.base.frozen import frozen
from ....engine.base.wording import in_bytes, printable
from ...common.cards import Item, check_line, figure_row
from ...common.controls import STRETCH, Action, button, heading, label, literal, panel, refill, row, tooltip
from ...common.marks import State
from .exported_view import LeftOutGroup, left_out_row

MOST_LINES = 40
LONGEST_LINE = 600
Line = tuple[State, str]


@frozen()
class Preview:
    obstacles: Sequence[Finding] = ()
    ways_on: Sequence[Action] = ()  # These remove the obstacles, outside the dialog.
    warnings: Sequence[Line] = ()
    sizes: Mapping[str, int] = field(default_factory=dict)
    changes: Sequence[Line] = ()
    left_out: Sequence[LeftOutGroup] = ()
    offers: Sequence[Finding] = ()  # The export applies the fixes of these only if they are ticked.
    accepted: Sequence[str] = ()  # These are the codes of the ticked ones.
    summary: str = ""


class PreviewPanel(QScrollArea):
    ticked = Signal(str, bool)
    way_on_taken = Signal(object)

    def __init__(self) -> None:
        super().__init__(widgetResizable=True)
        self.setAccessibleName("Preview")
        self.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.setFocusPolicy(Qt.FocusPolicy.TabFocus)  # The arrow keys then scroll it.
        self.offers: dict[str, QCheckBox] = {}
        self.ways_on: dict[str, QPushButton] = {}

    def show_preview(self, preview: Preview) -> None:
        had_focus = [code for code, box in self.offers.items() if box.hasFocus()]
        items = self._blocked(preview) if preview.obstacles else self._written(preview)
        refill(self, panel(*items, STRETCH))
        for code in self.offers.keys() & had_focus:
            self.offers[code].setFocus()

    def _blocked(self, preview: Preview) -> list[Item]:
        self.ways_on = {
            action.text: button(literal(action.text), partial(self.way_on_taken.emit, action))
            for action in preview.ways_on
        }
        reasons = [
            check_line("error", finding.heading[:LONGEST_LINE], finding.detail[:LONGEST_LINE])
            for finding in preview.obstacles[:MOST_LINES]
        ]
        ways_on = row(*self.ways_on.values(), STRETCH)
        return [_section("Cannot be exported yet"), *reasons, ways_on, *self._offers(preview)]

    def _written(self, preview: Preview) -> list[Item]:
        self.ways_on = {}
        items: list[Item] = _lines(preview.warnings)
        items += [_section("Written"), *(figure_row(name, in_bytes(size)) for name, size in preview.sizes.items())]
        items += [_section("Changes"), *_lines(preview.changes)]
        if not preview.changes and not preview.accepted:
            items.append(label("None", muted=True))
        items += [*self._offers(preview), _section("Left out")]
        items += [left_out_row(group) for group in preview.left_out[:MOST_LINES]]
        if not preview.left_out:
            items.append(label("Nothing", muted=True))
        return items

    def _offers(self, preview: Preview) -> list[Item]:
        self.offers = {}
        items: list[Item] = []
        for code, finding in {offer.code: offer for offer in preview.offers}.items():
            assert finding.fix
            box = QCheckBox(literal(printable(finding.fix.title[:60])))
            box.setAccessibleDescription(printable(finding.heading))
            box.setToolTip(tooltip("\n".join([finding.summary, *finding.fix.evidence[:20]])))
            box.setChecked(code in preview.accepted)
            box.toggled.connect(partial(self.ticked.emit, code))
            self.offers[code] = box
            items.append(box)
            if finding not in preview.obstacles:
                reason = label(printable(finding.heading[:LONGEST_LINE]), muted=True)  # A tick box cannot wrap.
                reason.setIndent(24)
                items.append(reason)
        return items


def _section(title: str) -> QWidget:
    made = heading(title)
    made.setContentsMargins(0, 8, 0, 0)
    return made


def _lines(lines: Sequence[Line]) -> list[Item]:
    shown: list[Item] = [check_line(state, text[:LONGEST_LINE]) for state, text in lines[:MOST_LINES]]
    if len(lines) > MOST_LINES:
        shown.append(label(f"… and {len(lines) - MOST_LINES:,} more", muted=True))
    return shown
