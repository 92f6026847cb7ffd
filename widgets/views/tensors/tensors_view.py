"""Shows the tree of tensors beside an inspector for the selected one."""

from collections.abc import Sequence
from functools import partial
from itertools import takewhile

from PySide6.QtCore import QPoint, Qt, Signal
from PySide6.QtGui import QGuiApplication, QKeySequence, QShortcut, QShowEvent
from PySide6.QtWidgets import QComboBox, QMenu, QSplitter, QWidget

from ....engine.base.wording import shape_text
from ....engine.core.names import pattern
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
    looking_at = Signal(object)  # It carries the names on screen, which are to be measured first.

    def __init__(self, background: Background) -> None:
        super().__init__()
        self.background = background
        self.source = Tensors()
        self.can_plot = False
        self.names: list[str] = []  # These are the names that the filters let through.
        self.name: str | None = None
        self._plotted: dict[QWidget, str | None] = {}  # It says which tensor each plot shows.

        self.filter = field("Filter tensors", "Filter by text or a pattern such as layer*.weight (Ctrl+F)")
        self.table = TensorTable()
        self.only = named(QComboBox(), "Which tensors to show")
        self.only.addItems(FILTERS)
        self.sort = SortBox(self.table.header(), "In the file's order")
        self.sort.set_columns({title: ASCENDING if title in ("Name", "Min") else DESCENDING for title in COLUMNS})
        save = button("Save table…", self.csv_wanted.emit, "As CSV", kind="link")
        self.widen = button("All columns", self._toggle_plots, "Hides the plots, or brings them back", kind="link")
        self.inspector = Inspector(background)
        self.plots = self.inspector.plots
        self.splitter = QSplitter(childrenCollapsible=False, handleWidth=12)
        self.splitter.addWidget(panel(row(self.filter, self.widen), self.table, row(self.only, self.sort, save)))
        self.splitter.addWidget(self.inspector)
        self.splitter.setSizes([6200, 3800])
        column(self.splitter, on=self, margin=0)
        self._connect()

    def _connect(self) -> None:
        self.filter.textChanged.connect(self._refresh)
        self.filter.returnPressed.connect(self.table.setFocus)
        self.only.currentIndexChanged.connect(self._refresh)
        self.table.header().sortIndicatorChanged.connect(self._resort)
        self.table.verticalScrollBar().valueChanged.connect(self._announce)
        self.table.setContextMenuPolicy(Qt.ContextMenuPolicy.CustomContextMenu)
        self.table.customContextMenuRequested.connect(self._show_menu)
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
        """Shows the statistics that have arrived since the last call."""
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
        self._show_plot(self.inspector.heatmap)
        self._refresh()

    def show_tensor(self, name: str) -> None:
        """Selects a tensor, whatever the filters were."""
        self.filter.clear()
        self.only.setCurrentIndex(0)
        self.name = name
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

    def menu_for(self, node: Node) -> QMenu:
        """Returns the context menu of a tensor or of a module."""
        menu = QMenu(self)
        menu.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
        names = [leaf.value for leaf in node.leaves()]
        copy = QGuiApplication.clipboard().setText
        menu.addAction("Copy the &name" if len(names) == 1 else "Copy the &names", partial(copy, "\n".join(names)))
        menu.addAction("Copy the names and &shapes", lambda: copy("\n".join(map(self._with_shape, names))))
        menu.addSeparator()
        if node.children:
            menu.addAction("Show &only these tensors", partial(self.filter.setText, _shared_start(names)))
        else:
            menu.addAction("Show its &values", partial(self._show_plot, self.inspector.heatmap))
            menu.addAction("Show its &histogram", partial(self._show_plot, self.inspector.histogram))
            if pattern(node.value) != node.value:
                menu.addAction("Show it in &every block", partial(self.filter.setText, pattern(node.value)))
        menu.addSeparator()
        menu.addAction("Save the &table…", self.csv_wanted.emit)
        return menu

    def _with_shape(self, name: str) -> str:
        return f"{name}\t{shape_text(self.source.tensors[name].shape)}"

    def _show_menu(self, point: QPoint) -> None:
        index = self.table.currentIndex()  # A right click has already made its row the current one.
        if index.isValid():
            self.menu_for(self.table.rows.node(index)).popup(self.table.viewport().mapToGlobal(point))

    def _show_plot(self, plot: QWidget) -> None:
        self._set_plots_hidden(hidden=False)
        self.plots.setCurrentWidget(plot)

    def _toggle_plots(self) -> None:
        self._set_plots_hidden(hidden=not self.inspector.isHidden())

    def _set_plots_hidden(self, *, hidden: bool) -> None:
        self.inspector.setHidden(hidden)
        self.widen.setText("Show the plots" if hidden else "All columns")

    def _focus_filter(self) -> None:
        self.filter.setFocus()
        self.filter.selectAll()

    def _resort(self) -> None:
        if self.table.header().sortIndicatorSection() >= 0:
            self.name = None  # Whoever sorts wants to see the top of the list.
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


def _shared_start(names: Sequence[str]) -> str:
    pairs = takewhile(lambda pair: pair[0] == pair[1], zip(min(names), max(names), strict=False))
    return "".join(letter for letter, _ in pairs)
