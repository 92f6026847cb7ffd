"""Shows a model's blocks as a tree, with a badge on the blocks that repeat and a bar for each one's share."""

from collections.abc import Sequence
from typing import NamedTuple

from PySide6.QtCore import Qt
from PySide6.QtGui import QPainter, QResizeEvent
from PySide6.QtWidgets import QStyledItemDelegate, QStyleOptionViewItem

from ....engine.base.progress import allow_cancel
from ....engine.base.wording import in_percent
from ....engine.tasks.overview.overview import Overview
from ....engine.tasks.overview.structure import Block
from ...common.cards import paint_meter
from ...common.marks import paint_pill
from ...common.tree import ROOT, Index, Node, Tree, TreeModel, folded

COLUMNS = {"Block": 0.27, "Kind": 0.19, "Shape": 0.18, "Parameters": 0.16, "Share": 0.2}  # Their widths.
NARROW = 38  # A tree that is narrower than so many lines of text leaves out the kinds and the shapes.
MOST_OPEN = 14  # The tree opens its largest blocks for as long as it then has no more rows than this.
MOST_UNFOLDED = 400  # Unfolding stops at about so many rows, because Qt would stall over more.


class BlockRow(NamedTuple):
    block: Block
    repeats: int  # It counts this block's copies in the whole model, through all the folded blocks around it.
    share: float


def structure_nodes(overview: Overview) -> Sequence[Node]:
    """Builds the rows. It is called on a worker."""

    def nodes(blocks: Sequence[Block], outer: int) -> Sequence[Node]:
        allow_cancel()
        made = []
        for block in blocks:
            repeats = outer * block.copies
            row = BlockRow(block, repeats, overview.share_of(block.parameters * repeats))
            made.append(Node(block.name, row, nodes(block.children, repeats) if block.children else ()))
        return folded(made)

    return nodes(overview.blocks, 1)


class StructureTree(Tree):
    def __init__(self) -> None:
        super().__init__("Structure", TreeModel(list(COLUMNS), _cell, right_aligned={3}), [])
        self.setItemDelegateForColumn(0, _Name(self))
        self.setItemDelegateForColumn(4, _Share(self))
        self.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.setExpandsOnDoubleClick(False)
        self.setMinimumHeight(8 * self.fontMetrics().height())

    def show_blocks(self, nodes: Sequence[Node]) -> None:
        self.rows.show(nodes)
        self.open_largest()

    def open_largest(self) -> None:
        """Opens the block with the largest share, and the largest inside it, down to a repeated one."""
        self.collapseAll()
        index: Index = ROOT
        shown = self.rows.rowCount()
        while nodes := [node for node in self.rows.node(index).children if not node.is_range]:
            largest = max(nodes, key=lambda node: node.value.share)
            shown += len(largest.children)
            if shown > MOST_OPEN or not _holds_layers(largest):
                return
            index = self.rows.index(nodes.index(largest), 0, index)
            self.expand(index)
            if largest.value.block.copies > 1:
                return

    def unfold(self) -> None:
        """Opens every block that holds layers."""
        waiting = [self.rows.index(row, 0) for row in range(self.rows.rowCount())]
        for index in waiting:
            if _holds_layers(self.rows.node(index)) and len(waiting) < MOST_UNFOLDED:
                self.expand(index)
                waiting.extend(self.rows.index(row, 0, index) for row in range(self.rows.rowCount(index)))

    def resizeEvent(self, event: QResizeEvent) -> None:
        super().resizeEvent(event)
        width = self.viewport().width()
        is_narrow = width < NARROW * self.fontMetrics().height()
        shares = {title: share for title, share in COLUMNS.items() if not (is_narrow and title in ("Kind", "Shape"))}
        for place, title in enumerate(COLUMNS):
            self.setColumnHidden(place, title not in shares)
            self.setColumnWidth(place, int(width * COLUMNS[title] / sum(shares.values())))


def _holds_layers(node: Node) -> bool:
    return any(child.children for child in node.children)


def _cell(node: Node, place: int) -> str:
    block, repeats, share = node.value
    parameters = f"{repeats:,} × {block.parameters:,}" if repeats > block.copies else f"{block.total:,}"
    percent = "< 0.1 %" if share < 0.001 else in_percent(share)
    figures = [parameters, percent] if block.parameters else ["", ""]
    return [block.name, block.description, block.layer.shape, *figures][place]


class _Name(QStyledItemDelegate):
    """Draws a badge such as "× 12" after the name of a block that repeats."""

    def __init__(self, tree: StructureTree) -> None:
        super().__init__(tree)
        self.tree = tree

    def paint(self, painter: QPainter, option: QStyleOptionViewItem, index: Index) -> None:
        super().paint(painter, option, index)
        row = self.tree.rows.node(index).value
        if row and row.block.copies > 1:
            badge = f"× {row.block.copies:,}"
            metrics = option.fontMetrics
            latest = option.rect.width() - metrics.horizontalAdvance(badge) - 20
            start = min(metrics.horizontalAdvance(index.data()) + 14, latest)
            paint_pill(painter, option.rect.adjusted(start, 0, 0, 0), badge, "accent")


class _Share(QStyledItemDelegate):
    def __init__(self, tree: StructureTree) -> None:
        super().__init__(tree)
        self.tree = tree

    def initStyleOption(self, option: QStyleOptionViewItem, index: Index) -> None:
        super().initStyleOption(option, index)
        option.displayAlignment = Qt.AlignmentFlag.AlignRight | Qt.AlignmentFlag.AlignVCenter

    def paint(self, painter: QPainter, option: QStyleOptionViewItem, index: Index) -> None:
        super().paint(painter, option, index)
        row = self.tree.rows.node(index).value
        track = option.rect.adjusted(8, 0, -option.fontMetrics.horizontalAdvance("< 0.1 %") - 12, 0)
        if row and row.block.parameters and track.width() > 10:
            paint_meter(painter, track, row.share, "accent_soft" if index.parent().isValid() else "accent")
