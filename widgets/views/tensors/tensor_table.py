"""Shows the tree of tensors, with their statistics and small histograms."""

import numpy as np
from PySide6.QtCore import QRectF
from PySide6.QtGui import QPainter, QResizeEvent
from PySide6.QtWidgets import QAbstractItemView, QStyledItemDelegate, QStyleOptionViewItem

from ....engine.base.wording import counted, figure, in_bytes, in_percent
from ....engine.stats.summary import Summary
from ...common.marks import paint_pill
from ...common.theme import tone
from ...common.tree import Index, Node, Tree, TreeModel
from .tensor_rows import COLUMNS, FIGURE_COLUMNS, Tensors, Total

# A narrow table keeps the columns that come first here. Each has its width in characters.
WIDTHS = {
    "Shape": 14,
    "Values": 9,
    "Max |x|": 10,
    "Type": 8,
    "Std": 10,
    "Mean": 11,
    "Size": 9,
    "Min": 11,
    "Max": 10,
    "Zeros": 7,
    "Norm": 8,
    "NaN": 5,
    "Inf": 4,
}
NARROWEST_NAME = 21
BARS = 16


class TensorTable(Tree):
    """Shows as many columns as fit, and always the one that it is sorted by."""

    def __init__(self) -> None:
        self.source = Tensors()
        model = TreeModel(COLUMNS, self._cell, self._tone)
        super().__init__("Tensors", model, [WIDTHS.get(title, NARROWEST_NAME) for title in COLUMNS])
        self.setItemDelegateForColumn(COLUMNS.index("Values"), _Sparkline(self))
        self.setItemDelegateForColumn(COLUMNS.index("Max |x|"), _Alarm(self))
        self.setHorizontalScrollMode(QAbstractItemView.ScrollMode.ScrollPerPixel)
        self.header().setStretchLastSection(False)
        self.header().sortIndicatorChanged.connect(self._fit_columns)

    @property
    def shown_columns(self) -> list[str]:
        return [title for place, title in enumerate(COLUMNS) if not self.isColumnHidden(place)]

    def resizeEvent(self, event: QResizeEvent) -> None:
        super().resizeEvent(event)
        if event.size().width() != event.oldSize().width():
            self._fit_columns()

    def _fit_columns(self) -> None:
        digit = self.fontMetrics().horizontalAdvance("0" * 100) / 100
        room = self.viewport().width() - NARROWEST_NAME * digit
        sorted_by = self.header().sortIndicatorSection()
        is_full = False
        for title in sorted(WIDTHS, key=lambda title: COLUMNS.index(title) != sorted_by):
            place = COLUMNS.index(title)
            width = int(WIDTHS[title] * digit)
            is_full = is_full or width > room
            self.setColumnHidden(place, is_full)
            if not is_full:
                self.setColumnWidth(place, width)
                room -= width
        self.setColumnWidth(0, int(NARROWEST_NAME * digit + max(room, 0)))

    def visible_names(self) -> list[str]:
        values = []
        index = self.indexAt(self.viewport().rect().topLeft())
        for _ in range(self.viewport().height() // max(self.fontMetrics().height(), 1) + 1):
            if index.isValid():
                values.append(self.rows.node(index).value)
                index = self.indexBelow(index)
        return [value for value in values if isinstance(value, str)]

    def _cell(self, node: Node, place: int) -> str:
        column = COLUMNS[place]
        if column == "Name":
            return node.label
        if isinstance(node.value, Total):
            return {"Shape": counted(node.value.tensors, "tensor"), "Size": in_bytes(node.value.size)}.get(column, "")
        tensor = self.source.tensors[node.value]
        summary = self.source.summaries.get(node.value)
        if column == "Shape":
            return "×".join(map(str, tensor.shape)) or "scalar"
        if column == "Type":
            return self.source.type_of(node.value)
        if column == "Size":
            return in_bytes(self.source.size_of(node.value))
        if column == "Max |x|" and (alarm := _alarm(tensor.is_absent, summary)):
            return alarm
        if column == "Values" or not summary:
            return ""
        if column == "Zeros":
            return in_percent(summary.zeros / tensor.count) if summary.zeros else "0"
        return figure(getattr(summary, FIGURE_COLUMNS[column]))

    def _tone(self, node: Node) -> str:
        if not isinstance(node.value, str):
            return ""
        return self.source.problem_of(node.value) or ("info" if node.value in self.source.before else "")


def _alarm(is_absent: bool, summary: Summary | None) -> str:
    if is_absent:
        return "lost"
    if summary and summary.nan:
        return "NaN"
    return "inf" if summary and summary.inf else ""


class _Alarm(QStyledItemDelegate):
    """Draws the figure of a tensor that has a problem in a coloured pill."""

    def __init__(self, table: TensorTable) -> None:
        super().__init__(table)
        self.table = table

    def initStyleOption(self, option: QStyleOptionViewItem, index: Index) -> None:
        super().initStyleOption(option, index)
        if self._problem(index):
            option.text = ""

    def paint(self, painter: QPainter, option: QStyleOptionViewItem, index: Index) -> None:
        super().paint(painter, option, index)
        if problem := self._problem(index):
            paint_pill(painter, option.rect, index.data(), problem)

    def _problem(self, index: Index) -> str:
        name = self.table.rows.node(index).value
        return self.table.source.problem_of(name) if isinstance(name, str) else ""


class _Sparkline(QStyledItemDelegate):
    def __init__(self, table: TensorTable) -> None:
        super().__init__(table)
        self.table = table

    def paint(self, painter: QPainter, option: QStyleOptionViewItem, index: Index) -> None:
        super().paint(painter, option, index)
        name = self.table.rows.node(index).value
        summary = self.table.source.summaries.get(name) if isinstance(name, str) else None
        if not summary or summary.min is None:
            return
        counts = summary.histogram.reshape(BARS, -1).sum(1)
        if summary.min == summary.max:  # A single value belongs in the middle.
            counts = np.arange(BARS) == BARS // 2
        box = option.rect.adjusted(4, 4, -6, -4)
        step = box.width() // BARS or 1
        heights = np.ceil(counts / max(counts.max(), 1) * box.height())  # A lone value keeps its pixel.
        colour = tone("accent")
        for number, height in enumerate(heights.tolist()):
            if height:
                painter.fillRect(QRectF(box.left() + number * step, box.bottom() - height, step - 1, height), colour)
