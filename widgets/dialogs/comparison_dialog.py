"""What changed between two checkpoints, as a table and a plot across layers."""

from collections.abc import Sequence

import numpy as np
from PySide6.QtCore import Qt, Signal
from PySide6.QtWidgets import QSplitter, QWidget

from ...engine.base.wording import figure, printable
from ...engine.stats.profile import outliers
from ...engine.tasks.inspect.diff import Comparison, Outcome
from ..common.controls import Dialog, label, size_within_screen
from ..common.tree import Node, Tree, TreeModel, folded
from ..views.tensors.profile_panel import ProfilePanel
from ..views.tensors.tensor_rows import rows_to

FIGURES = {"relative norm": "relative", "largest difference": "largest", "cosine": "cosine"}
COLUMNS = ("Tensor", "Difference", "Largest", "Relative norm", "Cosine")


def comparison_nodes(result: Comparison) -> Sequence[Node]:
    """A node's label is the tensor's name, and its value the other cells."""
    nodes = [
        Node(pair.name, [pair.outcome.name.lower(), *map(figure, (pair.largest, pair.relative, pair.cosine))])
        for pair in result.pairs
        if pair.outcome is not Outcome.IDENTICAL
    ]
    return folded(nodes)


def _cell(node: Node, place: int) -> str:
    cells = [node.label, *node.value]
    return cells[place] if place < len(cells) else ""


class ComparisonDialog(Dialog):
    png_made = Signal(object)

    def __init__(self, parent: QWidget, title: str, result: Comparison, nodes: Sequence[Node]) -> None:
        super().__init__(parent, "Compare", width=820)
        self.comparison = result
        self.tree = Tree("Differences", TreeModel(COLUMNS, _cell), [44, 18, 12, 15])
        self.tree.show_nodes(nodes)
        self.profile = ProfilePanel(tuple(FIGURES))
        self.profile.figure_changed.connect(self._plot)
        self.profile.chosen.connect(lambda name: self.tree.go_to(rows_to(nodes, name, by_label=True)))
        splitter = QSplitter(Qt.Orientation.Vertical)
        splitter.addWidget(self.tree)
        splitter.addWidget(self.profile)
        splitter.setSizes([500, 500])
        counts = " · ".join(f"{len(result.having(outcome)):,} {outcome.name.lower()}" for outcome in Outcome)
        self.add_button("Save plot…", lambda: self.png_made.emit(self.profile.plot.png()))
        layout = self.lay_out(label(printable(title), scale=1.2, bold=True), label(counts, muted=True), splitter)
        layout.setStretch(2, 1)
        size_within_screen(self, 900, 600)
        self._plot()

    def _plot(self) -> None:
        changes = self.comparison.having(Outcome.CHANGED)
        names = [change.name for change in changes]
        values = np.array([getattr(change, FIGURES[self.profile.figure.currentText()]) for change in changes], float)
        broken = np.array([change.non_finite > 0 for change in changes], bool)
        self.profile.show_profile((names, values, broken | outliers(names, values)))
