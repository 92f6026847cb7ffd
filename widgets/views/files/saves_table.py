"""Lists the saves in a card, with filters above them and the jobs that take several below."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from PySide6.QtCore import QRect, QRectF, Qt, Signal
from PySide6.QtGui import QPainter
from PySide6.QtWidgets import QTableView

from ....engine.base.wording import figure, in_bytes, printable
from ....engine.core.names import natural_order
from ....engine.stats.training import lower_is_better
from ....engine.tasks.training.review import Review
from ....engine.tasks.training.saves import Health, Save
from ...common.cards import Section, Tabs
from ...common.controls import ShortLabel, button, row
from ...common.icons import paint_icon
from ...common.marks import STATES, State, paint_pill
from ...common.row_table import Column, RowTable
from ...common.theme import tone
from .file_names import Stretch, paint_name, split_names

JOBS = {"compare": "Compare", "average": "Average…", "evaluate": "Evaluate…", "repair": "Repair…"}
_WORST_FIRST = list(Health)


class SavesTable(Section):
    job_wanted = Signal(str)  # It carries a key of JOBS.

    def __init__(self) -> None:
        self.filters = Tabs("Which files are listed")
        super().__init__("Saves", corner=[self.filters])
        self.review = Review((), (), {}, {})
        self.table = RowTable("Saves", lambda save: save.path, "In order")
        self.table.setSelectionMode(QTableView.SelectionMode.ExtendedSelection)
        self.hint = ShortLabel(muted=True, scale=0.9)
        self.jobs = {job: button(title, partial(self.job_wanted.emit, job), kind="link") for job, title in JOBS.items()}
        footer = row(self.table.sort, self.hint, *self.jobs.values())
        footer.setStretch(1, 1)
        self.body.addWidget(self.table, 1)
        self.body.addLayout(footer)
        self._lists: list[list[Save]] = [[]]
        self._names: dict[Path, str] = {}
        self._stretches: dict[str, list[Stretch]] = {}
        self.filters.chosen.connect(lambda place: self.table.show_rows(self._lists[place]))
        self.table.moved.connect(self._follow_selection)

    def chosen(self) -> list[Path]:
        """Returns the selected files, or all that are listed if none is selected."""
        return [save.path for save in self.table.selected() or self.table.shown]

    def show_review(self, review: Review, metric: str | None) -> None:
        self.review = review
        if review.names != self._names:
            self._names = review.names
            self._stretches = split_names(review.names.values())
        # The newest save of a run comes first, since that is where a user starts to look.
        in_runs = [save for run in review.runs for save in (run.saves[::-1] if run.clock else run.saves)]
        saves = [*in_runs, *(save for save in review.saves if save not in review.run_of)]
        lists = {
            "All": saves,
            "Good": [save for save in saves if save.health.is_good],
            "Unusable": [save for save in saves if save.health.is_bad],
            "Copies": [save for save in saves if review.original_of(save)],
        }
        self._lists = list(lists.values())
        self.filters.set_texts([f"{name} ({len(listed):,})" for name, listed in lists.items()])
        self.table.show_rows(self._lists[self.filters.currentIndex()], self._columns(metric))

    def note_of(self, save: Save) -> tuple[str, str]:
        """Returns the text and the colour of a save's badge."""
        run = self.review.run_of.get(save)
        if run and (original := self.review.original_of(save)):
            return f"Same as {run.moment(original)}", "muted"
        roles = self.review.roles_of(save) if run and run.clock else []
        if "best" in roles:
            return ("★ Best, last good" if "last-good" in roles else "★ Best"), "accent"
        if "last-good" in roles:
            return "Last good", "info"
        return ("First NaN", "error") if "first-broken" in roles else ("", "muted")

    def _columns(self, metric: str | None) -> list[Column]:
        saves = self.review.saves

        def name(save: Save) -> str:
            return self.review.names[save.path]

        columns = [Column("File", name, lambda save: natural_order(name(save)), paint=self._paint_name, tip=_path)]
        if any(save.training.epoch is not None for save in saves):
            columns.append(_numbers("Epoch", lambda save: save.training.epoch))
        if any(save.training.step is not None for save in saves):
            columns.append(_numbers("Step", lambda save: save.training.step))
        if metric:
            is_score = not lower_is_better(metric)
            columns.append(_numbers(metric, lambda save: save.training.metrics.get(metric), largest_first=is_score))
        columns.append(Column("Size", _size, lambda save: save.size, 8, is_number=True, largest_first=True))
        longest = max((len(save.health.value) for save in saves), default=0)
        columns.append(Column("State", _state, _gravity, max(longest, 6) + 3, paint=_paint_state, tip=_reason))
        if longest := max((len(self.note_of(save)[0]) for save in saves), default=0):
            width = min(longest, 24) + 2
            columns.append(
                Column("Note", self._note, lambda save: self._note(save) or None, width, paint=self._paint_note)
            )
        return columns

    def _note(self, save: Save) -> str:
        return self.note_of(save)[0]

    def _paint_name(self, painter: QPainter, area: QRect, save: Save) -> None:
        paint_name(painter, area, self._stretches[self.review.names[save.path]])

    def _paint_note(self, painter: QPainter, area: QRect, save: Save) -> None:
        text, colour = self.note_of(save)
        if text:
            paint_pill(painter, area, printable(text), colour)

    def _follow_selection(self) -> None:
        selected = len(self.table.selected())
        self.jobs["average"].setEnabled((selected or len(self.table.shown)) > 1)
        self.hint.setText(f"{selected:,} selected" if selected > 1 else "Double-click one to open it")


def _numbers(title: str, value: Callable[[Save], float | None], *, largest_first: bool = False) -> Column:
    width = min(max(len(title) + 2, 7), 18)
    return Column(title, lambda save: figure(value(save)), value, width, is_number=True, largest_first=largest_first)


def _path(save: Save) -> str:
    return str(save.path)


def _size(save: Save) -> str:
    return in_bytes(save.size) if save.size else ""


def _state(save: Save) -> str:
    return save.health.value


def _gravity(save: Save) -> int:
    return _WORST_FIRST.index(save.health)


def _reason(save: Save) -> str:
    return save.reason


def _paint_state(painter: QPainter, area: QRect, save: Save) -> None:
    marks: dict[Health, State] = {Health.GOOD: "sound", Health.FIXABLE: "warning", Health.UNCHECKED: "unchecked"}
    side = painter.fontMetrics().height()
    box = QRectF(area.left(), area.center().y() - side / 2 + 1, side, side)
    paint_icon(painter, box, *STATES[marks.get(save.health, "error")])
    painter.setPen(tone("error" if save.health.is_bad else "text"))
    painter.drawText(area.adjusted(side + 5, 0, 0, 0), Qt.AlignmentFlag.AlignVCenter, save.health.value)
