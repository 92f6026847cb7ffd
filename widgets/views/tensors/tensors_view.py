"""The Tensors page: the tree of tensors, and an inspector for the selected one."""

from collections.abc import Sequence
from functools import partial

from PySide6.QtCore import Qt, Signal
from PySide6.QtGui import QKeySequence, QShortcut, QShowEvent
from PySide6.QtWidgets import QComboBox, QSplitter, QWidget

from ....engine.stats.profile import profile
from ...common.controls import Background, button, column, field, free_elsewhere, named, panel, row
from ...common.plot import load_plotting
from ...common.sort_box import ASCENDING, DESCENDING, SortBox
from ...common.tree import Node
from .inspector import Inspector
from .tensor_rows import COLUMNS, FILTERS, WITH_A_PROBLEM, Query, Tensors, first_to_show, rows_to, tensor_nodes
from .tensor_table import TensorTable


class TensorsView(QWidget):
    csv_wanted = Signal()
    png_made = Signal(object)
    looking_at = Signal(object)  # the names on screen, which are to be measured first

    def __init__(self, background: Background) -> None:
        super().__init__()
        self.background = background
        self.source = Tensors()
        self.can_plot = False
        self.names: list[str] = []  # those that the filters let through
        self.name: str | None = None
        self._plotted: dict[QWidget, str | None] = {}  # the tensor that each plot shows

        self.filter = field("Filter tensors", "Filter by text or a pattern such as layer*.weight (Ctrl+F)")
        self.table = TensorTable()
        self.only = named(QComboBox(), "Which tensors to show")
        self.only.addItems(FILTERS)
        self.sort = SortBox(self.table.header(), "In the file's order")
        self.sort.set_columns({title: ASCENDING if title in ("Name", "Min") else DESCENDING for title in COLUMNS})
        save = button("Save table…", self.csv_wanted.emit, "As CSV", kind="link")
        self.inspector = Inspector(background)
        self.plots = self.inspector.plots
        self.splitter = QSplitter(childrenCollapsible=False, handleWidth=12)
        self.splitter.addWidget(panel(self.filter, self.table, row(self.only, self.sort, save)))
        self.splitter.addWidget(self.inspector)
        self.splitter.setSizes([4900, 5100])
        column(self.splitter, on=self, margin=0)
        self._connect()

    def _connect(self) -> None:
        self.filter.textChanged.connect(self._refresh)
        self.filter.returnPressed.connect(self.table.setFocus)
        self.only.currentIndexChanged.connect(self._refresh)
        self.table.header().sortIndicatorChanged.connect(self._resort)
        self.table.verticalScrollBar().valueChanged.connect(self._announce)
        self.table.expanded.connect(self._announce)
        self.table.selectionModel().currentRowChanged.connect(lambda index: self._select(self.table.rows.node(index)))
        self.plots.currentChanged.connect(self._plot)
        self.inspector.png_made.connect(self.png_made)
        self.inspector.profile.figure_changed.connect(self._plot)
        self.inspector.profile.chosen.connect(self.go_to)
        QShortcut(QKeySequence.StandardKey.Find, self, self._focus_filter)
        QShortcut(QKeySequence("Ctrl+G"), self, self.inspector.focus_index)

    def show_tensors(self, source: Tensors) -> None:
        self.table.show_nodes(())
        free_elsewhere(self.source, self.names)
        self.source = source
        self.table.source = source
        self.names = []
        self._plotted.clear()
        self.inspector.heatmap.show_tensor(None)
        self.inspector.histogram.show_tensor(None)
        self.inspector.profile.plot.clear()
        self._refresh()

    def show_progress(self, finished: bool) -> None:
        """More summaries have arrived."""
        self.table.viewport().update()
        self.inspector.describe(self.source, self.name)
        if not finished:
            return
        if self.only.currentIndex() or self.sort.currentIndex():
            self._refresh()
        else:
            self._plot()

    def show_problems(self) -> None:
        self.name = None
        self.filter.clear()
        self.only.setCurrentText(WITH_A_PROBLEM)
        self.plots.setCurrentWidget(self.inspector.heatmap)
        self._refresh()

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

    def _focus_filter(self) -> None:
        self.filter.setFocus()
        self.filter.selectAll()

    def _resort(self) -> None:
        if self.table.header().sortIndicatorSection() >= 0:
            self.name = None  # whoever sorts wants to see the top of the list
        self._refresh()

    def _refresh(self) -> None:
        header = self.table.header()
        section = header.sortIndicatorSection()
        descending = header.sortIndicatorOrder() == Qt.SortOrder.DescendingOrder
        query = Query(
            self.filter.text(), self.only.currentText(), COLUMNS[section] if section >= 0 else None, descending
        )
        self.background("tensors", partial(tensor_nodes, self.source, query), self._show)

    def _show(self, result: tuple[Sequence[Node], list[str]]) -> None:
        nodes, self.names = result
        self.table.show_nodes(nodes)
        self._announce()
        if not self.names:
            self.name = None
            self.inspector.describe(self.source, None)
        elif self.name is not None and self.name in self.names:
            self.go_to(self.name)
        elif self.sort.currentIndex():
            self.go_to(next(nodes[0].leaves()).value)
        else:
            self.go_to(first_to_show(self.source, self.names))
        if not self.names or self.plots.currentWidget() is self.inspector.profile:
            self._plot()

    def _announce(self) -> None:
        self.looking_at.emit(self.table.visible_names())

    def _select(self, node: Node) -> None:
        if isinstance(node.value, str):
            self.name = node.value
            self.inspector.describe(self.source, self.name)
            if self.plots.currentWidget() is not self.inspector.profile:
                self._plot()

    def _plot(self) -> None:
        if not self.can_plot:
            return
        source = self.source
        inspector = self.inspector
        if self.plots.currentWidget() is inspector.profile:
            figure = inspector.profile.figure.currentText()
            work = partial(profile, self.names, source.tensors, source.summaries, figure)
            self.background("profile", work, inspector.profile.show_profile)
            return
        page = inspector.heatmap if self.plots.currentWidget() is inspector.heatmap else inspector.histogram
        name = self.name
        if self._plotted.get(page) == name:
            return
        self._plotted[page] = name
        if name is not None and name in source.tensors:
            page.show_tensor(source.tensors[name], source.before.get(name), source.summaries.get(name))
        else:
            page.show_tensor(None)
