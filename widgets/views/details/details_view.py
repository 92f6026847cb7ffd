"""Shows what a file stores beside its weights: records, a pickled model's modules, metadata and history."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

from PySide6.QtCore import Qt, Signal
from PySide6.QtWidgets import QComboBox, QSplitter, QWidget

from ....engine.core.checkpoint import Checkpoint
from ...common.controls import Background, button, card, column, heading, named, panel, row
from ...common.plot import Plot, load_plotting
from ...common.tree import Node, Tree, TreeModel
from .detail_rows import Series, detail_nodes, module_nodes
from .metadata_panel import MetadataPanel, metadata_nodes


class Details(NamedTuple):
    contents: Sequence[Node]
    series: Series
    modules: Sequence[Node]
    metadata: list[Node]


def _gather(checkpoint: Checkpoint) -> Details:
    contents, series = detail_nodes(checkpoint)
    if series:
        load_plotting()
    return Details(contents, series, module_nodes(checkpoint.modules), metadata_nodes(checkpoint.metadata))


class DetailsView(QWidget):
    png_made = Signal(object)
    edited = Signal(str, object)  # It carries a title and the edits.

    def __init__(self, background: Background) -> None:
        super().__init__()
        self.background = background
        self.series: Series = {}
        self.tree = Tree("Contents", TreeModel(["Name", "Value"], lambda n, place: n.value if place else n.label), [28])
        modules = TreeModel(["Module", "Class", "Settings"], lambda n, place: n.value[place - 1] if place else n.label)
        self.modules = Tree("Modules", modules, [26, 18])
        self.modules.setTextElideMode(Qt.TextElideMode.ElideRight)
        self.structure = panel(heading("The pickled model"), self.modules)
        self.metadata = MetadataPanel()
        self.which = named(QComboBox(), "History to plot")
        self.which.setSizeAdjustPolicy(QComboBox.SizeAdjustPolicy.AdjustToMinimumContentsLengthWithIcon)
        self.plot = Plot("History")
        save = button("Save plot…", lambda: self.png_made.emit(self.plot.png()), "As PNG", kind="link")
        self.history = card(row(self.which, save), self.plot)

        title = heading("Contents")
        # This puts the title level with the buttons beside it.
        title.setMinimumHeight(self.metadata.add.fontMetrics().height() + 8)
        sides = _splitter(Qt.Orientation.Vertical, self.metadata, self.history)
        records = _splitter(Qt.Orientation.Horizontal, panel(title, self.tree), sides)
        column(_splitter(Qt.Orientation.Vertical, self.structure, records), on=self, margin=0)
        self.history.hide()
        self.structure.hide()
        self.metadata.edited.connect(self.edited)
        for signal in (self.which.currentIndexChanged, self.plot.zoom_reset, self.plot.restyled):
            signal.connect(self._plot)

    def show_details(self, checkpoint: Checkpoint) -> None:
        self.background("details", partial(_gather, checkpoint), self._show)

    def _show(self, details: Details) -> None:
        self.series = details.series
        self.tree.show_nodes(
            details.contents or [Node("(nothing)", "It holds no settings or history beside its tensors.")]
        )
        self.modules.show_nodes(details.modules, most_open=16)
        self.structure.setVisible(bool(details.modules))
        self.metadata.show_nodes(details.metadata)
        self.which.clear()
        self.which.addItems(list(self.series))
        self.history.setVisible(bool(self.series))

    def _plot(self) -> None:
        name = self.which.currentText()
        if name in self.series:
            self.plot.start("entry", name)
            self.plot.line(self.series[name])


def _splitter(orientation: Qt.Orientation, *parts: QWidget) -> QSplitter:
    splitter = QSplitter(orientation, childrenCollapsible=False, handleWidth=12)
    for part in parts:
        splitter.addWidget(part)
    splitter.setSizes([5000] * len(parts))
    return splitter
