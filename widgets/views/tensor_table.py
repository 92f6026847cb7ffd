"""The tree of tensors with their statistics and inline histograms."""

from PySide6.QtCore import QPointF, Qt
from PySide6.QtGui import QPainter, QPolygonF
from PySide6.QtWidgets import QStyle, QStyledItemDelegate, QStyleOptionViewItem

from ...engine.base.wording import counted, figure, in_bytes, in_percent, shape_text
from ..common.theme import tone
from ..common.tree import Index, Node, Tree, TreeModel
from .tensor_rows import COLUMNS, Tensors, Total


class TensorTable(Tree):
    def __init__(self) -> None:
        self.source = Tensors()
        widths = [25, 16, 8, 8, 10, 5, 4, 7, 10, 10, 10, 10, 9]
        super().__init__("Tensors", TreeModel(COLUMNS, self._cell, self._tone), widths)
        self.setItemDelegateForColumn(COLUMNS.index("Histogram"), _Sparkline(self))
        self.header().setStretchLastSection(False)
        self.header().setSectionsClickable(True)
        self.header().setSortIndicatorShown(True)
        self.header().setSortIndicatorClearable(True)
        self.header().setSortIndicator(-1, Qt.SortOrder.AscendingOrder)

    def visible_names(self) -> list[str]:
        names, index = [], self.indexAt(self.viewport().rect().topLeft())
        for _ in range(self.viewport().height() // max(self.fontMetrics().height(), 1) + 1):
            if index.isValid():
                names.append(self.rows.node(index).value)
                index = self.indexBelow(index)
        return [name for name in names if isinstance(name, str)]

    def _cell(self, node: Node, place: int) -> str:
        column = COLUMNS[place]
        if column == "Name":
            return f"✖ {node.label}" if self._tone(node) == "error" else node.label
        if isinstance(node.value, Total):
            return {"Shape": counted(node.value.tensors, "tensor"), "Size": in_bytes(node.value.size)}.get(column, "")
        tensor, summary = self.source.tensors[node.value], self.source.summaries.get(node.value)
        if place < 4:
            return (shape_text(tensor.shape), tensor.dtype.name, in_bytes(tensor.data.size))[place - 1]
        if column == "Histogram" or not summary:
            return "lost" if tensor.is_absent and column == "Histogram" else ""
        if column == "Zeros":
            return in_percent(summary.zeros / tensor.count) if summary.zeros else "0"
        return figure(getattr(summary, column.lower()))

    def _tone(self, node: Node) -> str:
        if not isinstance(name := node.value, str):
            return ""
        summary = self.source.summaries.get(name)
        if name in self.source.flagged or self.source.tensors[name].is_absent or (summary and summary.nan):
            return "error"
        return "info" if name in self.source.before else ""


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
        counts = summary.histogram.reshape(-1, 2).sum(1)
        if summary.min == summary.max:
            counts = counts[[*range(16), 31, *range(15)]]
        box = option.rect.adjusted(3, 2, -3, -2)
        step, heights = box.width() / len(counts), (counts / max(counts.max(), 1) * (box.height() - 1) + 1).tolist()
        tops = [
            QPointF(box.left() + (n + side) * step, box.bottom() + 1 - h)
            for n, h in enumerate(heights)
            for side in (0, 1)
        ]
        ends = [QPointF(box.left() + box.width(), box.bottom() + 1), QPointF(box.left(), box.bottom() + 1)]
        painter.save()
        painter.setPen(Qt.PenStyle.NoPen)
        selected = option.state & QStyle.StateFlag.State_Selected
        painter.setBrush(option.palette.highlightedText() if selected else tone("accent"))
        painter.drawPolygon(QPolygonF([*tops, *ends]))
        painter.restore()
