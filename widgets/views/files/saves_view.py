"""Shows a training run on one page: its curve, its saves, what to do next, and what takes its space."""

import math
from collections.abc import Sequence
from itertools import groupby
from typing import NamedTuple

from PySide6.QtCore import QSignalBlocker, Signal
from PySide6.QtGui import QGuiApplication
from PySide6.QtWidgets import QComboBox, QWidget

from ....engine.base.wording import counted, in_bytes, printable
from ....engine.tasks.training.review import Review, TrainingRun
from ....engine.tasks.training.saves import Save
from ....engine.tasks.training.slimming import Treatment, treatments_of
from ...common.cards import Item, Section, Share, Slot, divider, share_list, side_by_side, stacked, wide_button
from ...common.controls import STRETCH, Action, button, label, named, text_box
from ...common.curve import Band, Curve, CurveChart, Marker
from .saves_table import SavesTable

SIDE_WIDTH = 37  # This is the width of the cards at the right, in characters.


class Advice(NamedTuple):
    title: str
    text: str
    action: Action


class SavesView(QWidget):
    metric_chosen = Signal(str)
    run_chosen = Signal(int)
    slim_wanted = Signal()

    def __init__(self) -> None:
        super().__init__()
        self.runs = named(QComboBox(), "Run")
        self.metrics = named(QComboBox(), "Metric that decides the best save")
        for box in (self.runs, self.metrics):
            box.setSizeAdjustPolicy(QComboBox.SizeAdjustPolicy.AdjustToContents)
            box.setMaximumWidth(self.fontMetrics().horizontalAdvance("0" * 34))
        self.chart = CurveChart("The metric at each save")
        self.no_chart = label("These saves record no metric, so none can be called the best.", muted=True)
        self.curve_card = Section("", self.chart, self.no_chart, corner=[self.runs, self.metrics])
        self.lines = text_box("The lines that resume the training")
        self.copy = button("Copy", lambda: QGuiApplication.clipboard().setText(self.lines.toPlainText()), kind="link")
        back = button("Back to the curve", lambda: self.show_lines(""), kind="link")
        self.lines_card = Section("Add these lines to your script", self.lines, corner=[self.copy, back])
        self.saves = SavesTable()
        self.advice = Slot()
        self.space = Slot(8)
        self.side = QWidget()
        self.side.setFixedWidth(self.fontMetrics().horizontalAdvance("0" * SIDE_WIDTH))
        advice_card = Section("What to do next", self.advice)
        self.side.setLayout(stacked((advice_card, 0), (Section("Space", self.space, STRETCH), 1)))
        self._left = stacked((self.curve_card, 35), (self.lines_card, 35), (self.saves, 65))
        self.setLayout(side_by_side((self._left, 1), (self.side, 0)))
        self.lines_card.hide()
        self.side.hide()
        self.curve_card.hide()
        self._plotted: list[Save] = []
        self._metric_names: list[str] = []
        self.metrics.activated.connect(lambda place: self.metric_chosen.emit(self._metric_names[place]))
        self.runs.activated.connect(self.run_chosen)
        self.chart.clicked.connect(lambda place: self.saves.table.go_to(self._plotted[place].path))

    def show_review(self, review: Review, runs: Sequence[TrainingRun], run: TrainingRun | None) -> None:
        """Shows `run`, which is one of the `runs` that have a clock. Without one, only the table is shown."""
        recorded = (name for save in review.saves for name in save.training.metrics)
        self.saves.set_title("Saves" if run else "Files")
        self.saves.show_review(review, next(iter(run.metrics if run else recorded), None))
        self.side.setVisible(run is not None)
        self.curve_card.setVisible(run is not None and self.lines_card.isHidden())
        if not run:
            self.lines_card.hide()
            return
        self._metric_names = sorted(run.metrics)
        _fill(self.runs, [one.name for one in runs], runs.index(run))
        _fill(self.metrics, self._metric_names, self._metric_names.index(run.metrics[0]) if run.metrics else -1)
        self.curve_card.set_title(f"{run.metrics[0][:40]} at each save" if run.metrics else "No curve")
        self.chart.setVisible(bool(run.metrics))
        self.no_chart.setVisible(not run.metrics)
        self._left.setStretch(0, 35 if run.metrics else 0)
        self._plotted = run.timeline
        self.chart.show_curve(_curve_of(run))

    def show_advice(self, advice: Sequence[Advice]) -> None:
        items: list[Item] = []
        for title, text, action in advice:
            items += [label(printable(title), bold=True), label(printable(text), muted=True)]
            items += [wide_button(action), divider()]
        self.advice.fill(*items[:-1])

    def show_space(self, review: Review) -> None:
        total = sum(save.size for save in review.saves)
        shares = _shares_of(review)
        kept = shares[0].size
        note = f"This writes the {in_bytes(kept)} to a new folder. Nothing is deleted: that is left to you."
        items: list[Item] = [share_list(in_bytes(total), f"{in_bytes(total - kept)} could be freed", shares)]
        if 0 < kept < total:
            items += [
                wide_button(Action("Make slim copies…", self.slim_wanted.emit)),
                label(note, scale=0.9, muted=True),
            ]
        self.space.fill(*items)

    def show_waiting(self, text: str) -> None:
        self.advice.fill(label(text, muted=True))
        self.space.fill(label("This is known once every save has been checked.", muted=True))

    def show_lines(self, lines: str) -> None:
        """Shows the lines in place of the curve. Without any, the curve comes back."""
        self.lines.setPlainText(lines)
        self.lines_card.setVisible(bool(lines))
        self.curve_card.setVisible(not lines)
        (self.copy if lines else self.saves.table).setFocus()


def _fill(box: QComboBox, texts: Sequence[str], place: int) -> None:
    shown = [printable(text) for text in texts]
    with QSignalBlocker(box):
        if shown != [box.itemText(number) for number in range(box.count())]:
            box.clear()
            box.addItems(shown)
        box.setCurrentIndex(place)
    box.setVisible(len(texts) > 1)


def _curve_of(run: TrainingRun) -> Curve:
    if not run.metrics or not run.clock:
        return Curve(())

    def point(save: Save) -> tuple[float, float]:
        """A broken save's score would flatten the rest of the curve, so its place is shaded instead."""
        score = math.nan if save.health.has_nan else save.training.metrics.get(run.metrics[0], math.nan)
        return run.positions[save], score

    markers = []
    if run.is_checked and run.best:
        markers.append(Marker(*point(run.best), f"Best: {run.moment(run.best)}", "accent", "star"))
    if run.is_checked and run.last_good and run.last_good not in (run.best, run.timeline[-1]):
        markers.append(Marker(*point(run.last_good), f"Last good: {run.moment(run.last_good)}", "info"))
    bands = []
    for has_nan, stretch in groupby(run.timeline, lambda save: save.health.has_nan):
        if has_nan:
            saves = list(stretch)
            bands.append(Band(run.positions[saves[0]], run.positions[saves[-1]], f"NaN from {run.moment(saves[0])}"))
    return Curve([point(save) for save in run.timeline], run.clock.value.capitalize(), markers, bands)


def _shares_of(review: Review) -> list[Share]:
    """Divides the bytes by what slim copies would do with them. What they would keep comes first."""
    treatments = treatments_of(review)
    whole, slim, copies, bad = ([save for save in treatments if treatments[save] is one] for one in Treatment)
    state = sum(save.training_state for save in slim)
    kept = sum(save.size for save in (*whole, *slim)) - state
    kept_note = counted(len(whole), "whole save") + (f" and {len(slim):,} slim" if slim else "")
    parts = [
        ("Worth keeping", kept, kept_note, "accent"),
        ("Old training state", state, f"The optimizer in {counted(len(slim), 'save')}", "neutral"),
        ("Ruined saves", sum(save.size for save in bad), _names(review, bad), "error_soft"),
        ("Copies of a good save", sum(save.size for save in copies), _names(review, copies), "faint"),
    ]
    shares = [Share(name, size, in_bytes(size), note, colour) for name, size, note, colour in parts]
    return [shares[0], *(share for share in shares[1:] if share.size)]


def _names(review: Review, saves: Sequence[Save]) -> str:
    if len(saves) > 2:
        return counted(len(saves), "file")
    return " and ".join(review.names[save.path] for save in saves)
