"""Epochs, hyperparameters and metadata, with a plot of any stored history."""

from collections.abc import Sequence

from PySide6.QtCore import Signal
from PySide6.QtWidgets import QComboBox, QSplitter, QWidget

from ...engine.core.checkpoint import Checkpoint
from ..common.controls import Background, button, column, named, panel, row
from ..common.plot import Plot, load_plotting
from ..common.tree import Node, Tree, TreeModel
from .detail_rows import Series, detail_nodes


class DetailsView(QWidget):
    png_made = Signal(object)

    def __init__(self, background: Background) -> None:
        super().__init__()
        self.background = background
        self.series: Series = {}
        self.tree = Tree("Details", TreeModel(["Name", "Value"], lambda n, place: n.value if place else n.label), [28])
        self.which, self.plot = named(QComboBox(), "History to plot"), Plot("History")
        self.which.setSizeAdjustPolicy(QComboBox.SizeAdjustPolicy.AdjustToMinimumContentsLengthWithIcon)
        saving = button("Save plot…", lambda: self.png_made.emit(self.plot.png()), "As PNG")
        self.history = panel(row(self.which, saving), self.plot)
        self.history.hide()
        splitter = QSplitter(childrenCollapsible=False)
        splitter.addWidget(self.tree)
        splitter.addWidget(self.history)
        splitter.setSizes([500, 500])
        column(splitter, on=self)
        self.which.currentTextChanged.connect(self._plot)

    def show_details(self, checkpoint: Checkpoint) -> None:
        def work() -> tuple[Sequence[Node], Series]:
            nodes, series = detail_nodes(checkpoint)
            if series:
                load_plotting()
            return nodes, series

        self.background("details", work, self._show)

    def _show(self, result: tuple[Sequence[Node], Series]) -> None:
        nodes, self.series = result
        self.tree.show_nodes(nodes or [Node("(nothing)", "The file holds tensors alone.")])
        self.which.clear()
        self.which.addItems(list(self.series))
        self.history.setVisible(bool(self.series))

    def _plot(self, name: str) -> None:
        if name in self.series:
            self.plot.start("entry", name)
            self.plot.line(self.series[name])
