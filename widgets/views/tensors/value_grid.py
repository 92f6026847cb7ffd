"""Shows the numbers of a matrix. Only those in view are read, and never on the GUI thread."""

from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PySide6.QtCore import QAbstractTableModel, QItemSelectionModel, QObject, Qt, QTimer, Signal
from PySide6.QtGui import QGuiApplication, QKeyEvent, QKeySequence
from PySide6.QtWidgets import QAbstractItemView, QHeaderView, QTableView

from ....engine.base.frozen import frozen
from ....engine.core.tensor import Tensor
from ....engine.tasks.inspect.values import read_values
from ...common.controls import Background
from ...common.theme import tone
from ...common.tree import ROOT, Index

WINDOW = 1 << 18  # Qt keeps a record for each row and column, so a longer axis is shown in stretches.
MARGIN = 48  # So many rows and columns are read beyond those in view.
_Role = Qt.ItemDataRole
_ALIGNMENT = Qt.AlignmentFlag.AlignRight | Qt.AlignmentFlag.AlignVCenter


@frozen()
class Block:
    rows: range
    columns: range
    values: NDArray[Any]


def read_block(matrix: Tensor, rows: range, columns: range) -> Block:
    return Block(rows, columns, read_values(matrix, (rows, columns)))


class GridModel(QAbstractTableModel):
    unread = Signal()  # Qt has asked for a cell that is not in the block.

    def __init__(self, parent: QObject) -> None:
        super().__init__(parent)
        self.rows = range(0)
        self.columns = range(0)
        self.block: Block | None = None

    def show(self, rows: range, columns: range) -> None:
        self.beginResetModel()
        self.rows = rows
        self.columns = columns
        self.block = None
        self.endResetModel()

    def value(self, row: int, column: int) -> Any:
        """Returns the value at this place in the matrix, or None if it has not been read."""
        block = self.block
        if block and row in block.rows and column in block.columns:
            return block.values[row - block.rows.start, column - block.columns.start]
        return None

    def rowCount(self, parent: Index = ROOT) -> int:
        return 0 if parent.isValid() else len(self.rows)

    def columnCount(self, parent: Index = ROOT) -> int:
        return 0 if parent.isValid() else len(self.columns)

    def headerData(self, section: int, orientation: Qt.Orientation, role: int = _Role.DisplayRole) -> Any:
        axis = self.columns if orientation == Qt.Orientation.Horizontal else self.rows
        return str(axis.start + section) if role == _Role.DisplayRole else None

    def data(self, index: Index, role: int = _Role.DisplayRole) -> Any:
        if role == _Role.TextAlignmentRole:
            return _ALIGNMENT
        if role not in (_Role.DisplayRole, _Role.ToolTipRole, _Role.ForegroundRole) or not index.isValid():
            return None
        value = self.value(self.rows[index.row()], self.columns[index.column()])
        if value is None:
            self.unread.emit()
            return None
        if role == _Role.ForegroundRole:
            return None if np.isfinite(value) else tone("error")
        if role == _Role.DisplayRole and value.dtype.kind in "fc":
            return f"{value:.4g}"
        return str(value)


class ValueGrid(QTableView):
    moved = Signal()  # Another cell has become current, or the current cell's value has arrived.

    def __init__(self, background: Background) -> None:
        super().__init__()
        self.background = background
        self.matrix: Tensor | None = None
        self.cells = GridModel(self)
        self._wanted: tuple[range, range] | None = None
        self._soon = QTimer(self, singleShot=True, interval=0)
        self.setModel(self.cells)
        self.setAccessibleName("Values")
        self.setShowGrid(False)
        self.setWordWrap(False)
        self.setTabKeyNavigation(False)
        self.setCornerButtonEnabled(False)
        self.setSelectionMode(QAbstractItemView.SelectionMode.ContiguousSelection)
        self.setMinimumHeight(self.fontMetrics().height() * 6)
        for header in (self.horizontalHeader(), self.verticalHeader()):
            header.setSectionResizeMode(QHeaderView.ResizeMode.Fixed)
            header.setSectionsClickable(False)
            # With the table's selection, Qt would ask about every cell of a column to paint its heading.
            header.setSelectionModel(QItemSelectionModel(self.cells, header))
            header.setDefaultAlignment(_ALIGNMENT)
        self.horizontalHeader().setDefaultSectionSize(self.fontMetrics().horizontalAdvance("-8.888e-08") + 12)
        self.verticalHeader().setDefaultSectionSize(self.fontMetrics().height() + 6)
        self.cells.unread.connect(self._soon.start)
        self._soon.timeout.connect(self._read)

    @property
    def position(self) -> tuple[int, int] | None:
        """Returns the current cell's place in the matrix."""
        index = self.currentIndex()
        return (self.cells.rows[index.row()], self.cells.columns[index.column()]) if index.isValid() else None

    def show_matrix(self, matrix: Tensor | None, row: int = 0, column: int = 0) -> None:
        self.matrix = matrix
        self._wanted = None
        if matrix:
            height, width = matrix.shape
            self.verticalHeader().setFixedWidth(self.fontMetrics().horizontalAdvance(str(height)) + 20)
            self.cells.show(_stretch(row, height), _stretch(column, width))
            self.go_to(row, column)
        else:
            self.cells.show(range(0), range(0))

    def go_to(self, row: int, column: int) -> None:
        cells = self.cells
        if row not in cells.rows or column not in cells.columns:
            self.show_matrix(self.matrix, row, column)
            return
        index = cells.index(row - cells.rows.start, column - cells.columns.start)
        self.selectionModel().setCurrentIndex(index, QItemSelectionModel.SelectionFlag.ClearAndSelect)
        self.scrollTo(index, QAbstractItemView.ScrollHint.PositionAtCenter)
        self._soon.start()

    def currentChanged(self, current: Index, previous: Index) -> None:
        super().currentChanged(current, previous)
        self.moved.emit()
        if self.matrix and self.position:
            axes = zip(self.position, (self.cells.rows, self.cells.columns), self.matrix.shape, strict=True)
            if any(place in (shown[0], shown[-1]) and 0 < place < size - 1 for place, shown, size in axes):
                QTimer.singleShot(0, self, self._recentre)

    def keyPressEvent(self, event: QKeyEvent) -> None:
        if event.matches(QKeySequence.StandardKey.Copy):
            self._copy()
        elif self.matrix and event.matches(QKeySequence.StandardKey.MoveToStartOfDocument):
            self.go_to(0, 0)
        elif self.matrix and event.matches(QKeySequence.StandardKey.MoveToEndOfDocument):
            self.go_to(self.matrix.shape[0] - 1, self.matrix.shape[1] - 1)
        else:
            super().keyPressEvent(event)

    def _recentre(self) -> None:
        if self.position:
            self.show_matrix(self.matrix, *self.position)

    def _read(self) -> None:
        matrix = self.matrix
        if not matrix:
            return
        rows = _in_view(self.verticalHeader(), self.viewport().height(), self.cells.rows)
        columns = _in_view(self.horizontalHeader(), self.viewport().width(), self.cells.columns)
        if (rows, columns) != self._wanted:  # Without this test, a read that fails would be tried at every paint.
            self._wanted = rows, columns
            self.background("values", partial(read_block, matrix, rows, columns), partial(self._fill, matrix))

    def _fill(self, matrix: Tensor, block: Block) -> None:
        if matrix is self.matrix:
            self.cells.block = block
            self.viewport().update()
            self.moved.emit()

    def _copy(self) -> None:
        matrix = self.matrix
        selection = self.selectionModel().selection()
        if not matrix or selection.isEmpty():
            return
        area = selection.first()
        rows = self.cells.rows[area.top() : area.bottom() + 1]
        columns = self.cells.columns[area.left() : area.right() + 1]

        def as_text() -> str:
            return "\n".join("\t".join(map(str, line)) for line in read_values(matrix, (rows, columns)))

        self.background("copy", as_text, QGuiApplication.clipboard().setText)


def _stretch(centre: int, size: int) -> range:
    start = max(min(centre - WINDOW // 2, size - WINDOW), 0)
    return range(start, min(start + WINDOW, size))


def _in_view(header: QHeaderView, length: int, axis: range) -> range:
    first = max(header.logicalIndexAt(0), 0)
    return axis[max(first - MARGIN, 0) : first + length // header.defaultSectionSize() + MARGIN]
