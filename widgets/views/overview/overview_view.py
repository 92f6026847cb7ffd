"""Shows what a file is: one sentence, its structure, what takes its space, how it was trained and what was checked."""

import math
from collections.abc import Sequence
from itertools import islice

from PySide6.QtCore import QModelIndex, Signal
from PySide6.QtWidgets import QComboBox, QFrame, QWidget

from ....engine.base.wording import figure, in_bytes, printable
from ....engine.tasks.overview import records
from ....engine.tasks.overview.identity import Port
from ....engine.tasks.overview.overview import Overview
from ....engine.tasks.overview.space import AVERAGE, OPTIMIZER, REMAINDER, WEIGHTS
from ...common.cards import Section, Share, Slot, figure_row, share_list, side_by_side, stacked, wide_button
from ...common.controls import STRETCH, Action, button, card, column, heading, label, named, row
from ...common.curve import Curve, CurveChart, Marker
from ...common.marks import Glyph
from ...common.tree import Node
from .checks_card import ChecksCard
from .structure_tree import StructureTree

MOST_FIGURES = 6
MOST_DRAWN = 2000  # A longer curve is thinned to about so many points.
SIDE_WIDTH = 21  # The cards at the right are so many lines of text wide.
_COLOURS = {WEIGHTS: "accent", AVERAGE: "accent_soft", OPTIMIZER: "neutral", REMAINDER: "line"}
_OTHER_COLOURS = ("info", "muted", "warning", "error_soft", "outline")


class OverviewView(QWidget):
    weights_wanted = Signal()
    settings_wanted = Signal()
    tensor_wanted = Signal(str)

    def __init__(self) -> None:
        super().__init__()
        self.overview: Overview | None = None
        self.sentence = label(scale=1.25, bold=True)
        self.facts = label(muted=True)
        self._ports = Slot()
        words = column(heading("What it is"), self.sentence, self.facts)
        words.setSpacing(4)
        identity = card(side_by_side((words, 1), (self._ports, 0)))

        self.tree = StructureTree()
        self.tree.activated.connect(self._activate)
        self.unfold = button("Unfold all", self._toggle_folding, kind="link")
        structure = Section("Structure", self.tree, corner=[self.unfold])
        self._shares = Slot()
        self.slim = wide_button(Action("Export the weights alone…", self.weights_wanted.emit))
        space = Section("What takes the space", self._shares, STRETCH, self.slim)

        self.chart = CurveChart("Training curve")
        self.curve_choice = named(QComboBox(), "Metric")
        self.curve_choice.setSizeAdjustPolicy(QComboBox.SizeAdjustPolicy.AdjustToContents)
        self.curve_choice.activated.connect(self._show_curve)
        self._figures = Slot(spacing=8)
        self.training = Section("Training", self.chart, self._figures, corner=[self.curve_choice])
        self._settings = Slot(spacing=8)
        self.all_settings = button("Show all", self.settings_wanted.emit, kind="link")
        self.settings = Section("Stored settings", self._settings, STRETCH, corner=[self.all_settings])
        self.checks = ChecksCard()

        self._records = QWidget()
        self._records.setLayout(side_by_side((self.training, 7), (self.settings, 4)))
        for side in (space, self.checks):
            side.setFixedWidth(SIDE_WIDTH * self.fontMetrics().height())
        left = stacked((structure, 1), (self._records, 0))
        right = stacked((space, 1), (self.checks, 0))
        self.setLayout(stacked((identity, 0), (side_by_side((left, 1), (right, 0)), 1)))
        self.show_message("")

    def show_message(self, text: str, detail: str = "") -> None:
        """Empties the page, and says why."""
        self.overview = None
        self.sentence.setText(text)
        self.facts.setText(printable(detail))
        self.tree.show_blocks(())
        self._ports.fill()
        self._shares.fill()
        self.slim.hide()
        self._records.hide()

    def show_overview(self, overview: Overview, nodes: Sequence[Node]) -> None:
        self.overview = overview
        self.sentence.setText(printable(overview.identity.sentence))
        self.facts.setText(printable(overview.facts))
        self.tree.show_blocks(nodes)
        self.unfold.setText("Unfold all")
        self._show_ports(overview.identity.takes, overview.identity.gives)
        self._show_space(overview)
        self._show_training(overview)
        self._show_settings(overview)
        self.settings.setVisible(bool(overview.settings))
        self._records.setVisible(not self.training.isHidden() or not self.settings.isHidden())

    def _show_ports(self, takes: Port | None, gives: Port | None) -> None:
        wells = [_well("Takes", takes)] if takes else []
        if gives:
            wells += [Glyph("arrow", scale=1.2), _well("Gives", gives)]
        self._ports.fill(row(*wells))

    def _show_space(self, overview: Overview) -> None:
        total = sum(overview.space.values())
        weights = overview.space.get(WEIGHTS, 0)
        others = iter(_OTHER_COLOURS * 2)
        shares = [
            Share(use.name, size, in_bytes(size), use.note, _COLOURS.get(use) or next(others))
            for use, size in overview.space.items()
        ]
        remark = ""
        if total > overview.size:
            remark = f"{in_bytes(total)} once loaded"
        elif weights:
            remark = (
                "all of it is the model" if weights == total else f"{weights / overview.size * 100:.0f} % is the model"
            )
        self._shares.fill(share_list(in_bytes(overview.size), remark, shares))
        self.slim.setVisible(0 < weights < total - overview.space.get(REMAINDER, 0))

    def _show_training(self, overview: Overview) -> None:
        """Draws a stored curve. A file without one may still hold its last scores."""
        self.curve_choice.clear()
        self.curve_choice.addItems([printable(curve.name) for curve in overview.curves])
        self.curve_choice.setVisible(bool(overview.curves))
        self.chart.setVisible(bool(overview.curves))
        self._figures.setVisible(not overview.curves)
        scores = list(overview.training.metrics.items())[:MOST_FIGURES]
        self._figures.fill(*(figure_row(name, figure(value)) for name, value in scores), STRETCH)
        self.training.setVisible(bool(overview.curves or scores))
        if overview.curves:
            self._show_curve(0)

    def _show_settings(self, overview: Overview) -> None:
        """Lists the first settings, in two columns where the card has the whole row."""
        count = 2 if self.training.isHidden() else 1
        entries = list(islice(overview.settings.items(), count * MOST_FIGURES))
        columns = [column(*(figure_row(*entry) for entry in entries[start::count]), STRETCH) for start in range(count)]
        for lines in columns:
            lines.setSpacing(8)
        layout = side_by_side(*((lines, 1) for lines in columns))
        layout.setSpacing(40)
        self._settings.fill(layout)

    def _show_curve(self, place: int) -> None:
        assert self.overview
        self.chart.show_curve(_drawable(self.overview.curves[place]))

    def _toggle_folding(self) -> None:
        if self.unfold.text() == "Fold":
            self.tree.open_largest()
            self.unfold.setText("Unfold all")
        else:
            self.tree.unfold()
            self.unfold.setText("Fold")

    def _activate(self, index: QModelIndex) -> None:
        """Opens or closes a block. A tensor is shown on the Tensors page."""
        first = index.siblingAtColumn(0)
        node = self.tree.rows.node(first)
        if node.children:
            self.tree.setExpanded(first, not self.tree.isExpanded(first))
        else:
            self.tensor_wanted.emit(node.value.block.key)


def _well(title: str, port: Port) -> QWidget:
    well = QFrame()
    well.setObjectName("well")
    line = row(label(port.what, wrap=False), label(port.size, wrap=False, muted=True))
    line.setSpacing(14)
    column(heading(title), line, on=well, margin=10)
    return well


def _drawable(curve: records.Curve) -> Curve:
    step = max(len(curve.points) // MOST_DRAWN, 1)
    x, y = curve.points[-1]
    last = [Marker(x, y, f"Last: {figure(y)}")] if math.isfinite(y) else []
    return Curve([*curve.points[:-1:step], (x, y)], curve.axis, last)
