"""The tree of tensors with their statistics and inline histograms."""

import numpy as np
from PySide6.QtCore import QRectF
from PySide6.QtGui import QPainter
from PySide6.QtWidgets import QAbstractItemView, QStyledItemDelegate, QStyleOptionViewItem

from ....engine.base.wording import counted, figure, in_bytes, in_percent
from ....engine.stats.summary import Summary
from ...common.marks import paint_pill
from ...common.theme import tone
from ...common.tree import Index, Node, Tree, TreeModel
from .tensor_rows import COLUMNS, FIGURE_COLUMNS, Tensors, Total

WIDTHS = {"Name": 33, "Shape": 14, "Values": 10, "Max |x|": 12, "NaN": 6, "Inf": 6, "Zeros": 8}  # in characters
BARS = 16


class TensorTable(Tree):
    def __init__(self) -> None:
        self.source = Tensors()
        model = TreeModel(COLUMNS, self._cell, self._tone)
        super().__init__("Tensors", model, [WIDTHS.get(title, 10) for title in COLUMNS])
        self.setItemDelegateForColumn(COLUMNS.index("Values"), _Sparkline(self))
        self.setItemDelegateForColumn(COLUMNS.index("Max |x|"), _Alarm(self))
        self.setHorizontalScrollMode(QAbstractItemView.ScrollMode.ScrollPerPixel)
        self.header().setStretchLastSection(False)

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
    """The figure of a tensor with a problem stands in a pill."""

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
        if summary.min == summary.max:  # one value, which belongs in the middle
            counts = np.arange(BARS) == BARS // 2
        box = option.rect.adjusted(4, 4, -6, -4)
        step = box.width() // BARS or 1
        heights = np.ceil(counts / max(counts.max(), 1) * box.height())  # so that a lone value keeps its pixel
        colour = tone("accent")
        for number, height in enumerate(heights.tolist()):
            if height:
                painter.fillRect(QRectF(box.left() + number * step, box.bottom() - height, step - 1, height), colour)
