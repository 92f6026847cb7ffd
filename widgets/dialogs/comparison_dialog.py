"""What changed between two checkpoints, as a table and a plot across layers."""

from collections.abc import Sequence

import numpy as np
from PySide6.QtCore import Qt, Signal
from PySide6.QtWidgets import QSplitter, QWidget

from ...engine.base.wording import figure, printable, shape_text
from ...engine.stats.profile import outliers
from ...engine.tasks.compare import Comparison
from ..common.controls import Dialog, label, size_within_screen
from ..common.tree import Node, Tree, TreeModel, folded
from ..views.profile_panel import ProfilePanel
from ..views.tensor_rows import rows_to

FIGURES = {"relative norm": "relative", "largest difference": "max_abs", "cosine": "cosine"}


class _Row(str):
    """A tensor's name, with the cells that go with it."""

    cells: Sequence[str] = ()


def comparison_nodes(result: Comparison) -> Sequence[Node]:
    rows = [
        *((name, [state]) for state in ("added", "removed", "unreadable") for name in getattr(result, state)),
        *((e["name"], [f"{shape_text(e['from'])} → {shape_text(e['to'])}"]) for e in result.reshaped),
        *((e["name"], [f"{e['from']} → {e['to']}"]) for e in result.retyped),
        *(
            (
                c.name,
                ["NaN or infinity" if c.non_finite else "changed", *map(figure, (c.max_abs, c.relative, c.cosine))],
            )
            for c in result.changed
        ),
    ]
    nodes = []
    for name, cells in rows:
        nodes.append(Node(name, value := _Row(name)))
        value.cells = [name, *cells, "", "", ""]
    return folded(nodes)


class ComparisonDialog(Dialog):
    png_made = Signal(object)

    def __init__(self, parent: QWidget, title: str, result: Comparison, nodes: Sequence[Node]) -> None:
        super().__init__(parent, "Compare", width=820)
        self.comparison = result
        columns = ["Tensor", "Difference", "Largest", "Relative norm", "Cosine"]
        self.tree = Tree(
            "Differences", TreeModel(columns, lambda node, place: str(node.value.cells[place])), [44, 24, 12, 14]
        )
        self.tree.show_nodes(nodes)
        self.profile = ProfilePanel(tuple(FIGURES))
        self.profile.figure_changed.connect(self._plot)
        self.profile.chosen.connect(lambda name: self.tree.go_to(rows_to(nodes, name)))
        splitter = QSplitter(Qt.Orientation.Vertical)
        splitter.addWidget(self.tree)
        splitter.addWidget(self.profile)
        splitter.setSizes([500, 500])
        counts = (
            f"{len(getattr(result, kind)):,} {kind}"
            for kind in ("changed", "unchanged", "added", "removed", "reshaped")
        )
        self.add_button("Save plot…", lambda: self.png_made.emit(self.profile.plot.png()))
        self.lay_out(label(printable(title), scale=1.2, bold=True), label(" · ".join(counts)), splitter).setStretch(
            2, 1
        )
        size_within_screen(self, 900, 600)
        self._plot()

    def _plot(self) -> None:
        changes = self.comparison.changed
        names = [change.name for change in changes]
        values = np.array([getattr(change, FIGURES[self.profile.figure.currentText()]) for change in changes], float)
        broken = np.array([change.non_finite > 0 for change in changes], bool)
        self.profile.show_profile((names, values, broken | outliers(names, values)))
