"""Shows the end of an export: what is confirmed and what is not, what was left out, and the program that uses it."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from PySide6.QtCore import Qt, Signal
from PySide6.QtWidgets import QBoxLayout, QFrame, QGridLayout, QSizePolicy, QWidget

from ....engine.base.findings import Finding
from ....engine.base.frozen import frozen
from ....engine.base.wording import in_bytes, printable
from ...common.cards import GAP, Item, Section, Slot, check_line, divider, figure_row, link
from ...common.controls import STRETCH, Action, ShortLabel, Tile, button, card, column, label, row
from ...common.marks import Glyph, State
from ..diagnosis.findings_view import FindingsView
from .program_box import ProgramBox

MOST_CLAIMS = 12
LONGEST_DETAIL = 600


class Claim(NamedTuple):
    """One thing that is known about an export, or that is not."""

    state: State
    title: str
    detail: str = ""
    action: Action | None = None  # It settles the question.


class LeftOutGroup(NamedTuple):
    title: str
    size: int | None  # Settings and files have no size here, as they hold no tensors.
    reason: str = ""


class OtherForm(NamedTuple):
    title: str
    text: str
    icon: str
    export: Callable[[], object]


@frozen()
class Outcome:
    state: State
    headline: str
    place: str
    confirmed: Sequence[Claim]
    unconfirmed: Sequence[Claim]
    left_out: Sequence[LeftOutGroup]
    sizes: str  # The sizes before and after.
    left_out_note: str
    listing: str  # Every name that is left out or untrained.
    program: str
    program_note: str
    notes: Sequence[str] = ()  # These say what to know when using the export.


class ExportedView(QWidget):
    copy_wanted = Signal()
    save_wanted = Signal()
    listing_wanted = Signal()

    def __init__(self) -> None:
        super().__init__()
        self.outcome: Outcome | None = None
        self.refusal: FindingsView | None = None
        self.forms: dict[str, Tile] = {}
        self.program = ProgramBox("The program that uses the export")
        self.copy = button("Copy", self.copy_wanted.emit, icon_name="copy")
        self.save = button("Save…", self.save_wanted.emit, icon_name="file")
        self._program_note = ShortLabel(muted=True)
        self._confirmed = Slot()
        self._unconfirmed = Slot()
        self._left_out = Slot()
        self._forms = Slot()
        self._reasons = Slot()
        self._notes = Slot()
        title = row(label("Use it", scale=1.25, bold=True, wrap=False), self._program_note, self.copy, self.save)
        title.setStretch(1, 1)
        title.setSpacing(8)
        self._program_card = card(title, self.program, self._notes)
        self._result = QWidget()
        self._grid = QGridLayout(self._result)
        self._grid.setContentsMargins(0, 0, 0, 0)
        self._grid.setSpacing(GAP)
        for place, (slot, share) in enumerate([(self._confirmed, 13), (self._unconfirmed, 13), (self._left_out, 10)]):
            slot.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Preferred)  # The shares alone decide.
            self._grid.addWidget(slot, 0, place)
            self._grid.setColumnStretch(place, share)
        self._grid.addWidget(self._forms, 1, 2)
        self._grid.addWidget(self._program_card, 1, 0, 1, 2)
        self._grid.setRowStretch(1, 1)
        column(self._result, self._reasons, on=self, margin=0)

    def show_outcome(self, outcome: Outcome, forms: Sequence[OtherForm], forms_note: str) -> None:
        self.outcome = outcome
        self.refusal = None
        self._confirmed.fill(_claims_card("Confirmed", outcome.confirmed, "Nothing was confirmed."))
        self._unconfirmed.fill(_claims_card("Not confirmed", outcome.unconfirmed, "Nothing is in doubt."))
        self._left_out.fill(self._left_out_card(outcome))
        self._forms.fill(self._forms_card(forms, forms_note))
        self._forms.setVisible(bool(forms))
        self._grid.addWidget(self._program_card, 1, 0, 1, 2 if forms else 3)
        self._program_note.setText(outcome.program_note)
        self.program.show_program(outcome.program)
        self._notes.fill(*(check_line("info", note[:LONGEST_DETAIL]) for note in outcome.notes))
        self._notes.setVisible(bool(outcome.notes))
        self._reasons.hide()
        self._result.show()

    def show_refusal(self, findings: Sequence[Finding], actions: Callable[[Finding], Sequence[Action]]) -> None:
        self.outcome = None
        self.refusal = FindingsView(findings, actions)
        self._reasons.fill(self.refusal, STRETCH)
        self._result.hide()
        self._reasons.show()

    def _left_out_card(self, outcome: Outcome) -> QFrame:
        lines: list[Item] = [left_out_row(group) for group in outcome.left_out]
        if not lines:
            lines.append(label("Nothing was left out.", muted=True))
        if outcome.left_out_note:
            lines += [divider(), label(printable(outcome.left_out_note), muted=True)]
        if outcome.listing:
            every_name = link(Action("List every name…", self.listing_wanted.emit))
            every_name.setStyleSheet("padding: 0")
            lines.append(every_name)
        sizes = label(outcome.sizes, scale=0.92, wrap=False, muted=True)
        made = Section("Left out", *lines, STRETCH, corner=[sizes])
        made.body.setSpacing(8)
        return made

    def _forms_card(self, forms: Sequence[OtherForm], note: str) -> QFrame:
        self.forms = {form.title: _form_tile(form) for form in forms}
        title = label("Also export it as", scale=1.25, bold=True, wrap=False)
        return card(title, *self.forms.values(), STRETCH, label(printable(note), scale=0.92, muted=True))


def left_out_row(group: LeftOutGroup) -> QBoxLayout:
    line = column(figure_row(group.title, "" if group.size is None else in_bytes(group.size), muted=False))
    line.setSpacing(1)
    if group.reason:
        line.addWidget(label(printable(group.reason[:LONGEST_DETAIL]), scale=0.9, muted=True))
    return line


def _claims_card(title: str, claims: Sequence[Claim], if_empty: str) -> QFrame:
    lines: list[Item] = [
        check_line(claim.state, claim.title[:300], claim.detail[:LONGEST_DETAIL], claim.action)
        for claim in claims[:MOST_CLAIMS]
    ]
    if len(claims) > MOST_CLAIMS:
        lines.append(label(f"… and {len(claims) - MOST_CLAIMS} more", muted=True))
    made = Section(title, *(lines or [label(if_empty, muted=True)]), STRETCH)
    made.body.setSpacing(10)
    return made


def _form_tile(form: OtherForm) -> Tile:
    icon = Glyph(form.icon, "accent", 1.3)
    title = row(label(form.title, bold=True, wrap=False), STRETCH, Glyph("right"))
    words = column(title, label(printable(form.text), scale=0.92, muted=True))
    words.setSpacing(2)
    content = row(icon, words)
    content.setAlignment(icon, Qt.AlignmentFlag.AlignTop)
    content.setSpacing(10)
    tile = Tile(f"{form.title}: {form.text}", content)
    tile.clicked.connect(lambda: form.export())
    return tile
