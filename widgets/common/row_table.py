"""Provides a flat, sortable table that stays fast with many thousands of rows, since it asks only for those in view."""

import math
from collections.abc import Callable, Hashable, Sequence
from itertools import groupby
from typing import Any

from PySide6.QtCore import (
    QAbstractTableModel,
    QItemSelection,
    QItemSelectionModel,
    QModelIndex,
    QPersistentModelIndex,
    QRect,
    QSignalBlocker,
    Qt,
    Signal,
)
from PySide6.QtGui import QKeyEvent, QPainter
from PySide6.QtWidgets import QHeaderView, QStyle, QStyledItemDelegate, QStyleOptionViewItem, QTableView

from ...engine.base.frozen import frozen
from ...engine.base.wording import printable
from .controls import tooltip
from .sort_box import ASCENDING, DESCENDING, SortBox
from .theme import tone

Index = QModelIndex | QPersistentModelIndex
ROOT = QModelIndex()
PADDING = 6
_Role = Qt.ItemDataRole
_Align = Qt.AlignmentFlag
_Select = QItemSelectionModel.SelectionFlag


@frozen()
class Column:
    title: str
    text: Callable[[Any], str]
    key: Callable[[Any], Any]  # The rows are sorted by this. None and NaN come last in either direction.
    width: int = 0  # This counts characters. A column without a width takes the room that is left.
    is_number: bool = False
    largest_first: bool = False
    paint: Callable[[QPainter, QRect, Any], None] | None = None  # It is called instead of drawing the text.
    tip: Callable[[Any], str] | None = None

    @property
    def alignment(self) -> _Align:
        return _Align.AlignVCenter | (_Align.AlignRight if self.is_number else _Align.AlignLeft)


class _Model(QAbstractTableModel):
    def __init__(self) -> None:
        super().__init__()
        self.columns: Sequence[Column] = ()
        self.rows: Sequence[Any] = ()

    def rowCount(self, parent: Index = ROOT) -> int:
        return 0 if parent.isValid() else len(self.rows)

    def columnCount(self, parent: Index = ROOT) -> int:
        return len(self.columns)

    def headerData(self, section: int, orientation: Qt.Orientation, role: int = _Role.DisplayRole) -> Any:
        if orientation != Qt.Orientation.Horizontal or not 0 <= section < len(self.columns):
            return None
        if role == _Role.TextAlignmentRole:
            return self.columns[section].alignment
        return printable(self.columns[section].title) if role == _Role.DisplayRole else None

    def data(self, index: Index, role: int = _Role.DisplayRole) -> Any:
        column = self.columns[index.column()]
        if role == _Role.DisplayRole:
            return printable(column.text(self.rows[index.row()]))
        if role == _Role.ToolTipRole:
            text = (column.tip or column.text)(self.rows[index.row()])
            return tooltip(text) if text else None
        return None


class _Cells(QStyledItemDelegate):
    """Paints a cell in one call. Qt's own delegate would ask the model seven times for each."""

    def __init__(self, model: _Model) -> None:
        super().__init__(model)
        self.cells = model

    def paint(self, painter: QPainter, option: QStyleOptionViewItem, index: Index) -> None:
        column = self.cells.columns[index.column()]
        row = self.cells.rows[index.row()]
        if option.state & QStyle.StateFlag.State_Selected:
            painter.fillRect(option.rect, tone("accent_tint"))
        area = option.rect.adjusted(PADDING, 0, -PADDING, 0)
        painter.save()
        painter.setPen(tone("text"))
        if column.paint:
            column.paint(painter, area, row)
        else:
            text = printable(column.text(row)[:300])
            shown = painter.fontMetrics().elidedText(text, Qt.TextElideMode.ElideMiddle, area.width())
            painter.drawText(area, column.alignment, shown)
        painter.restore()


class RowTable(QTableView):
    """`identity` tells which new row stands for an old one, so that the selection survives new rows and sorting."""

    opened = Signal(object)
    moved = Signal()  # The current row or the selection has changed.

    def __init__(self, name: str, identity: Callable[[Any], Hashable], unsorted: str) -> None:
        super().__init__()
        self.identity = identity
        self.cells = _Model()
        self.cells.setParent(self)
        self._given: Sequence[Any] = ()
        self.setAccessibleName(name)
        self.setModel(self.cells)
        self.setItemDelegate(_Cells(self.cells))
        self.setSelectionBehavior(QTableView.SelectionBehavior.SelectRows)
        self.setShowGrid(False)
        self.setTabKeyNavigation(False)
        self.verticalHeader().hide()
        self.verticalHeader().setDefaultSectionSize(self.fontMetrics().height() + 9)
        self.horizontalHeader().setHighlightSections(False)
        self.horizontalHeader().setMinimumSectionSize(self.fontMetrics().horizontalAdvance("0" * 6))
        self.sort = SortBox(self.horizontalHeader(), unsorted)
        self.horizontalHeader().sortIndicatorChanged.connect(lambda: self.show_rows(self._given))
        self.doubleClicked.connect(lambda index: self.opened.emit(self.shown[index.row()]))
        self.selectionModel().selectionChanged.connect(self.moved)

    @property
    def shown(self) -> Sequence[Any]:
        return self.cells.rows

    @property
    def current(self) -> Any:
        place = self.currentIndex().row()
        return self.shown[place] if place >= 0 else None

    def selected(self) -> list[Any]:
        """Returns the selected rows in the order of the table."""
        selection = self.selectionModel().selection()
        spans = map(selection.at, range(selection.count()))
        places = {place for span in spans for place in range(span.top(), span.bottom() + 1)}
        return [self.shown[place] for place in sorted(places)]

    def texts(self, title: str) -> list[str]:
        column = next(column for column in self.cells.columns if column.title == title)
        return [column.text(row) for row in self.shown]

    def show_rows(self, rows: Sequence[Any], columns: Sequence[Column] | None = None) -> None:
        chosen = {self.identity(row) for row in self.selected()}
        current = None if self.current is None else self.identity(self.current)
        position = self.verticalScrollBar().value()
        self._given = rows
        with QSignalBlocker(self):
            if columns is not None:
                self._set_columns(columns)
            self.cells.beginResetModel()
            self.cells.rows = self._sorted(rows)
            self.cells.endResetModel()
            if chosen or current is not None:
                self._select(chosen, current)
            self.verticalScrollBar().setValue(position)
        self.moved.emit()

    def go_to(self, identity: Hashable) -> None:
        self._select({identity}, identity)
        self.scrollTo(self.currentIndex())

    def keyPressEvent(self, event: QKeyEvent) -> None:
        if event.key() in (Qt.Key.Key_Return, Qt.Key.Key_Enter) and self.current is not None:
            self.opened.emit(self.current)
        else:
            super().keyPressEvent(event)

    def _set_columns(self, columns: Sequence[Column]) -> None:
        """The sort stays with its title, since a file that is checked later may bring a new column."""
        header = self.horizontalHeader()
        before = [(column.title, column.width) for column in self.cells.columns]
        if before == [(column.title, column.width) for column in columns]:
            self.cells.columns = columns
            return
        section = header.sortIndicatorSection()
        sorted_by = before[section][0] if 0 <= section < len(before) else None
        titles = [column.title for column in columns]
        self.cells.beginResetModel()
        self.cells.columns = columns
        self.cells.endResetModel()
        for place, column in enumerate(columns):
            modes = QHeaderView.ResizeMode
            header.setSectionResizeMode(place, modes.Interactive if column.width else modes.Stretch)
            if column.width:
                header.resizeSection(place, self.fontMetrics().horizontalAdvance("0" * column.width) + 2 * PADDING)
        with QSignalBlocker(header):
            header.setSortIndicator(titles.index(sorted_by) if sorted_by in titles else -1, header.sortIndicatorOrder())
        self.sort.set_columns({column.title: DESCENDING if column.largest_first else ASCENDING for column in columns})

    def _sorted(self, rows: Sequence[Any]) -> Sequence[Any]:
        header = self.horizontalHeader()
        if not 0 <= header.sortIndicatorSection() < len(self.cells.columns):
            return rows
        keys = list(map(self.cells.columns[header.sortIndicatorSection()].key, rows))
        known = [place for place, key in enumerate(keys) if _is_known(key)]
        known.sort(key=keys.__getitem__, reverse=header.sortIndicatorOrder() == DESCENDING)
        unknown = [place for place, key in enumerate(keys) if not _is_known(key)]
        return [rows[place] for place in (*known, *unknown)]

    def _select(self, chosen: set[Hashable], current: Hashable) -> None:
        identities = list(map(self.identity, self.shown))
        if current in identities:
            self.selectionModel().setCurrentIndex(self.cells.index(identities.index(current), 0), _Select.NoUpdate)
        selection = QItemSelection()
        start = 0
        for is_chosen, run in groupby(identities, chosen.__contains__):
            stop = start + len(list(run))
            if is_chosen:
                selection.select(self.cells.index(start, 0), self.cells.index(stop - 1, len(self.cells.columns) - 1))
            start = stop
        self.selectionModel().select(selection, _Select.ClearAndSelect)


def _is_known(key: Any) -> bool:
    return key is not None and not (isinstance(key, float) and math.isnan(key))
