"""The Tensors tab: the table above, and plots of the selected tensor or of all layers below."""

from collections.abc import Sequence

from PySide6.QtCore import Qt, Signal
from PySide6.QtGui import QShowEvent
from PySide6.QtWidgets import QComboBox, QSplitter, QTabWidget, QWidget

from ...engine.stats.profile import FIGURES, profile
from ..common.controls import Background, button, column, field, free_elsewhere, named, row
from ..common.plot import load_plotting
from ..common.tree import Node
from .heatmap_panel import HeatmapPanel
from .histogram_panel import HistogramPanel
from .profile_panel import ProfilePanel
from .tensor_rows import COLUMNS, FILTERS, Query, Tensors, rows_to, tensor_nodes
from .tensor_table import TensorTable


class TensorsView(QWidget):
    csv_wanted = Signal()
    png_made = Signal(object)
    looking_at = Signal(object)  # the names on screen, which are to be measured first

    def __init__(self, background: Background) -> None:
        super().__init__()
        self.background, self.source, self.can_plot = background, Tensors(), False
        self.names: list[str] = []
        self.name: str | None = None
        self.filter = field("Filter tensors", "Filter by text, or by a pattern such as layer*.weight")
        self.only = named(QComboBox(), "Which tensors to show")
        self.only.addItems(FILTERS)
        self.table, self.plots = TensorTable(), named(QTabWidget(documentMode=True), "Plots")
        self.histogram, self.heatmap = HistogramPanel(background), HeatmapPanel(background)
        self.profile = ProfilePanel(FIGURES)
        for page, title in ((self.histogram, "Histogram"), (self.heatmap, "Heatmap"), (self.profile, "Across layers")):
            self.plots.addTab(page, title)
        self.splitter = QSplitter(Qt.Orientation.Vertical, childrenCollapsible=False)
        self.splitter.addWidget(self.table)
        self.splitter.addWidget(self.plots)
        self.splitter.setSizes([500, 500])
        saving = button("Save table…", self.csv_wanted.emit, "As CSV"), button("Save plot…", self._save, "As PNG")
        column(row(self.filter, self.only, *saving), self.splitter, on=self)
        for changed in (
            self.filter.textChanged,
            self.only.currentIndexChanged,
            self.table.header().sortIndicatorChanged,
        ):
            changed.connect(self._refresh)
        for moved in (self.table.verticalScrollBar().valueChanged, self.table.expanded):
            moved.connect(self._announce)
        self.table.selectionModel().currentRowChanged.connect(lambda index: self._select(self.table.rows.node(index)))
        self.plots.currentChanged.connect(self._plot)
        self.profile.figure_changed.connect(self._plot)
        self.profile.chosen.connect(self.go_to)

    def show_tensors(self, source: Tensors) -> None:
        self.table.show_nodes(())
        free_elsewhere(self.source, self.names)
        self.source = self.table.source = source
        self.names = []
        for page in (self.histogram, self.heatmap, self.profile):
            page.plot.clear()
        self._refresh()

    def show_progress(self, finished: bool) -> None:
        """More summaries have arrived."""
        self.table.viewport().update()
        if finished and (self.only.currentIndex() or self.table.header().sortIndicatorSection() >= 0):
            self._refresh()
        elif finished and self.plots.currentWidget() is self.profile:
            self._plot()

    def go_to(self, name: str) -> None:
        nodes = self.table.rows.root.children

        def select(rows: list[int]) -> None:
            if rows and nodes is self.table.rows.root.children:
                self.table.go_to(rows)

        self.background("find", lambda: rows_to(nodes, name), select)

    def showEvent(self, event: QShowEvent) -> None:
        def ready(_: None) -> None:
            self.can_plot = True
            self._plot()

        if not self.can_plot:
            self.background("import", load_plotting, ready)

    def _refresh(self) -> None:
        header, source = self.table.header(), self.source
        sort = COLUMNS[header.sortIndicatorSection()] if header.sortIndicatorSection() >= 0 else None
        query = Query(
            self.filter.text(),
            self.only.currentText(),
            sort,
            header.sortIndicatorOrder() == Qt.SortOrder.DescendingOrder,
        )
        self.background("tensors", lambda: tensor_nodes(source, query), self._show)

    def _show(self, result: tuple[Sequence[Node], list[str]]) -> None:
        nodes, self.names = result
        self.table.show_nodes(nodes)
        self._announce()
        if self.names:
            first = next((name for name in self.names[:200] if len(self.source.tensors[name].shape) > 1), self.names[0])
            self.go_to(self.name if self.name is not None and self.name in self.names else first)
        if self.plots.currentWidget() is self.profile:
            self._plot()

    def _announce(self) -> None:
        self.looking_at.emit(self.table.visible_names())

    def _select(self, node: Node) -> None:
        if isinstance(node.value, str):
            self.name = node.value
            if self.plots.currentWidget() is not self.profile:
                self._plot()

    def _plot(self) -> None:
        page, source, names = self.plots.currentWidget(), self.source, self.names
        if not self.can_plot:
            return
        if isinstance(page, ProfilePanel):
            figure = page.figure.currentText()
            self.background(
                "picture", lambda: profile(names, source.tensors, source.summaries, figure), page.show_profile
            )
        elif isinstance(page, HistogramPanel | HeatmapPanel) and self.name is not None and self.name in source.tensors:
            page.show_tensor(source.tensors[self.name], source.before.get(self.name), source.summaries.get(self.name))

    def _save(self) -> None:
        self.png_made.emit((self.histogram, self.heatmap, self.profile)[self.plots.currentIndex()].plot.png())
