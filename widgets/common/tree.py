"""Provides the item model of every tree. A worker builds the rows, and their text is made when it is shown."""

from collections.abc import Callable, Container, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from PySide6.QtCore import QAbstractItemModel, QModelIndex, QPersistentModelIndex, Qt
from PySide6.QtWidgets import QTreeView

from ...engine.base.wording import printable
from .controls import free_elsewhere, tooltip
from .theme import tone

Index = QModelIndex | QPersistentModelIndex
ROOT = QModelIndex()
WIDEST = 200  # Qt asks about every row of an open node, so a longer list is folded into ranges.
_DISPLAY, _TOOLTIP = Qt.ItemDataRole.DisplayRole, Qt.ItemDataRole.ToolTipRole
_COLOUR = Qt.ItemDataRole.ForegroundRole
_ALIGNMENT = Qt.ItemDataRole.TextAlignmentRole
_RIGHT = Qt.AlignmentFlag.AlignRight | Qt.AlignmentFlag.AlignVCenter
_FLAGS = Qt.ItemFlag.ItemIsEnabled | Qt.ItemFlag.ItemIsSelectable


@dataclass(slots=True, eq=False)
class Node:
    label: str
    value: Any = None
    children: Sequence["Node"] = ()
    is_range: bool = False

    def __del__(self) -> None:
        """Does nothing. Running Python here lets the GUI thread take its turn while a worker frees many rows."""

    def leaves(self) -> Iterator["Node"]:
        if not self.children:
            yield self
        for child in self.children:
            yield from child.leaves()


def folded(nodes: Sequence[Node]) -> Sequence[Node]:
    span = 1
    total = len(nodes)
    while len(nodes) > WIDEST:
        starts = range(0, len(nodes), WIDEST)
        labels = (f"{s * span + 1:,} – {min((s + WIDEST) * span, total):,}" for s in starts)
        nodes = [Node(text, None, nodes[s : s + WIDEST], True) for text, s in zip(labels, starts, strict=True)]
        span *= WIDEST
    return nodes


class TreeModel(QAbstractItemModel):
    def __init__(
        self,
        columns: Sequence[str],
        cell: Callable[[Node, int], str],
        tone_of: Callable[[Node], str] | None = None,
        right_aligned: Container[int] = (),
    ) -> None:
        super().__init__()
        self.columns = columns
        self.cell = cell
        self.tone_of = tone_of
        self.right_aligned = right_aligned
        self.root = Node("")
        self._places: dict[Node, tuple[Node, int]] = {}

    def show(self, nodes: Sequence[Node]) -> None:
        free_elsewhere(self.root)
        self.beginResetModel()
        self.root = Node("", None, nodes)
        self._places = {}
        self.endResetModel()

    def node(self, index: Index) -> Node:
        node: Node = index.internalPointer() if index.isValid() else self.root
        return node

    def index(self, row: int, column: int, parent: Index = ROOT) -> QModelIndex:
        owner = self.node(parent)
        if not (0 <= row < len(owner.children) and 0 <= column < len(self.columns)):
            return ROOT
        node = owner.children[row]
        self._places[node] = owner, row
        return self.createIndex(row, column, node)

    def parent(self, index: Index = ROOT) -> QModelIndex:  # type: ignore[override]
        owner = self._places[self.node(index)][0] if index.isValid() else self.root
        return ROOT if owner is self.root else self.createIndex(self._places[owner][1], 0, owner)

    def rowCount(self, parent: Index = ROOT) -> int:
        return 0 if parent.column() > 0 else len(self.node(parent).children)

    def hasChildren(self, parent: Index = ROOT) -> bool:
        return self.rowCount(parent) > 0

    def columnCount(self, parent: Index = ROOT) -> int:
        return len(self.columns)

    def flags(self, index: Index) -> Qt.ItemFlag:
        return _FLAGS if index.isValid() else Qt.ItemFlag.NoItemFlags

    def headerData(self, section: int, orientation: Qt.Orientation, role: int = _DISPLAY) -> Any:
        if role == _ALIGNMENT and section in self.right_aligned:
            return _RIGHT
        return self.columns[section] if role == _DISPLAY and 0 <= section < len(self.columns) else None

    def data(self, index: Index, role: int = _DISPLAY) -> Any:
        if role == _ALIGNMENT and index.column() in self.right_aligned:
            return _RIGHT
        if role == _COLOUR and self.tone_of and index.isValid():
            node = self.node(index)
            name = "" if node.is_range else self.tone_of(node)
            return tone(name) if name else None
        if (role != _DISPLAY and role != _TOOLTIP) or not index.isValid():
            return None
        text = self.text(self.node(index), index.column())
        if role == _DISPLAY:
            return printable(text[:300])
        return tooltip(text) if text else None

    def text(self, node: Node, column: int) -> str:
        if node.is_range:
            return "" if column else node.label
        return self.cell(node, column)


class Tree(QTreeView):
    def __init__(self, name: str, model: TreeModel, widths: Sequence[int]) -> None:
        """Builds the tree. `widths` gives the columns' widths in characters."""
        super().__init__()
        self.rows = model
        model.setParent(self)
        self.setModel(model)
        self.setAccessibleName(name)
        self.setUniformRowHeights(True)
        self.setAllColumnsShowFocus(True)
        self.setTextElideMode(Qt.TextElideMode.ElideMiddle)
        self.setIndentation(14)
        for place, width in enumerate(widths):
            self.setColumnWidth(place, self.fontMetrics().horizontalAdvance("0" * width))

    def show_nodes(self, nodes: Sequence[Node], most_open: int = 40) -> None:
        """Shows the nodes, and opens level after level for as long as the list stays short."""
        self.rows.show(nodes)
        level = [self.rows.index(row, 0) for row in range(min(len(nodes), most_open))]
        shown = len(nodes)
        while level:
            shown += sum(map(self.rows.rowCount, level))
            if shown > most_open:
                break
            for index in level:
                self.expand(index)
            level = [self.rows.index(row, 0, index) for index in level for row in range(self.rows.rowCount(index))]

    def selected(self) -> list[Node]:
        return [self.rows.node(index) for index in self.selectionModel().selectedRows()]

    def go_to(self, rows: Sequence[int]) -> None:
        index = ROOT
        for place in rows:
            index = self.rows.index(place, 0, index)
        self.setCurrentIndex(index)
        self.scrollTo(index)
