"""Shows a tick for each pair of keys, the two names with their difference marked, and the evidence."""

from collections.abc import Mapping
from difflib import SequenceMatcher
from typing import Any

from PySide6.QtCore import QModelIndex, QRect, QRectF, Qt, Signal
from PySide6.QtGui import QFontMetrics, QKeyEvent, QPainter, QResizeEvent
from PySide6.QtWidgets import QAbstractItemView, QStyle, QStyledItemDelegate, QStyleOptionViewItem

from ....engine.base.wording import printable, shape_text
from ...common.controls import code_font
from ...common.marks import paint_pill
from ...common.theme import tint, tone
from ...common.tree import Index, Node, Tree, TreeModel
from .key_rows import KeyRow, KeyState, PairId

OURS, THEIRS, SHAPE, EVIDENCE = range(4)
NAMES_SHARE = 0.72
CHOOSE = "Choose a layer ▾"
_CHECK = Qt.ItemDataRole.CheckStateRole
Piece = tuple[str, bool]  # A piece is a part of a name, and whether the other name lacks that part.


def pieces(name: str, other: str) -> list[Piece]:
    """Splits a name into the runs of whole segments that the other name shares and lacks."""
    if not other or name == other:
        return [(name, False)]
    segments = name.split(".")
    found = []
    for kind, start, end, _, _ in SequenceMatcher(None, segments, other.split("."), autojunk=False).get_opcodes():
        if start < end:
            found.append((".".join(segments[start:end]), kind != "equal"))
    return found


def shortened(parts: list[Piece], most: int) -> list[Piece]:
    """Shortens a name to `most` characters. What the two names share is cut before what tells them apart."""
    parts = list(parts)
    excess = sum(len(text) + 1 for text, _ in parts) - 1 - most
    for place in sorted(range(len(parts)), key=lambda n: (parts[n][1], -len(parts[n][0]))):
        text, differs = parts[place]
        if excess > 0 and len(text) > 2:
            kept = max(len(text) - excess - 1, 0)
            parts[place] = "…" + text[len(text) - kept :], differs
            excess -= len(text) - kept - 1
    return parts


class KeyModel(TreeModel):
    ticked = Signal()

    def __init__(self) -> None:
        super().__init__(["In the file", "In the model", "Shape", "Evidence"], self._cell)
        self.rejected: set[PairId] = set()
        self.outputs: Mapping[str, str] = {}  # It says whether a run found each key's output the same or different.

    def is_rejected(self, row: KeyRow) -> bool:
        return bool(row.pairs) and row.pairs <= self.rejected

    def needs_choice(self, row: KeyRow) -> bool:
        return not row.repeats and (self.is_rejected(row) or row.state is KeyState.UNEXPECTED)

    def evidence(self, node: Node) -> tuple[str, str]:
        """Returns the words of a row's badge, and their colour."""
        row: KeyRow = node.value
        if self.is_rejected(row):
            return "Rejected", "muted"
        outputs = {self.outputs.get(leaf.value.theirs) for leaf in node.leaves()} - {None} if self.outputs else set()
        if "different" in outputs:
            return "Output differs", "error"
        if outputs == {"same"}:
            return "Same output", "good"
        if row.evidence and row.state is KeyState.RENAMED:
            return row.evidence[0].upper() + row.evidence[1:], "warning" if row.is_guess else "info"
        text, colour = row.state.value
        return text, colour

    def set_accepted(self, pairs: frozenset[PairId], accepted: bool) -> None:
        if accepted:
            self.rejected -= pairs
        else:
            self.rejected |= pairs
        self.ticked.emit()

    def flags(self, index: Index) -> Qt.ItemFlag:
        flags = super().flags(index)
        return flags | Qt.ItemFlag.ItemIsUserCheckable if self._pairs(index) else flags

    def data(self, index: Index, role: int = Qt.ItemDataRole.DisplayRole) -> Any:
        if role != _CHECK:
            return super().data(index, role)
        pairs = self._pairs(index)
        if not pairs:
            return None
        if self.rejected.isdisjoint(pairs):
            return Qt.CheckState.Checked
        return Qt.CheckState.Unchecked if pairs <= self.rejected else Qt.CheckState.PartiallyChecked

    def setData(self, index: Index, value: Any, role: int = Qt.ItemDataRole.EditRole) -> bool:
        if role == _CHECK:
            self.set_accepted(self._pairs(index), Qt.CheckState(value) == Qt.CheckState.Checked)
        return role == _CHECK

    def _pairs(self, index: Index) -> frozenset[PairId]:
        row: KeyRow | None = self.node(index).value if index.column() == OURS else None
        return row.pairs if row else frozenset()

    def _cell(self, node: Node, place: int) -> str:
        row: KeyRow = node.value
        if place == OURS:
            return row.ours
        if place == THEIRS:
            return CHOOSE if self.needs_choice(row) else row.theirs
        if place == EVIDENCE:
            return self.evidence(node)[0]
        shapes = [shape_text(shape).replace(" ", "") for shape in (row.our_shape, row.their_shape) if shape is not None]
        return " → ".join(dict.fromkeys(shapes)) or ("various" if row.repeats else "")


class KeyDelegate(QStyledItemDelegate):
    def __init__(self, table: "KeyTable") -> None:
        super().__init__(table)
        self.table = table
        self.font = code_font()

    def paint(self, painter: QPainter, option: QStyleOptionViewItem, index: Index) -> None:
        model = self.table.keys
        row: KeyRow | None = model.node(index).value
        if not row or index.column() == SHAPE:
            super().paint(painter, option, index)
            return
        item = QStyleOptionViewItem(option)
        self.initStyleOption(item, index)
        style = self.table.style()
        area = style.subElementRect(QStyle.SubElement.SE_ItemViewItemText, item, self.table).adjusted(4, 0, -4, 0)
        item.text = ""
        style.drawControl(QStyle.ControlElement.CE_ItemViewItem, item, painter, self.table)
        painter.save()
        if index.column() == EVIDENCE:
            text, colour = model.evidence(model.node(index))
            if text:
                paint_pill(painter, area, printable(text), colour)
        elif index.column() == OURS:
            self._paint_name(painter, area, row.ours, row.theirs, row.repeats, "error")
        elif model.needs_choice(row):
            painter.setPen(tone("accent"))
            painter.drawText(area, Qt.AlignmentFlag.AlignVCenter, CHOOSE)
        else:
            self._paint_name(painter, area, row.theirs, row.ours, row.repeats, "good")
        painter.restore()

    def _paint_name(self, painter: QPainter, area: QRect, name: str, other: str, repeats: int, colour: str) -> None:
        if not name:
            return
        painter.setFont(self.font)
        metrics = QFontMetrics(self.font)
        times = f" ×{repeats:,}" if repeats else ""
        room = area.width() // metrics.horizontalAdvance("0") - len(times)
        parts = shortened(pieces(printable(name[:500]), printable(other[:500])), room)
        runs = []
        for text, differs in parts:
            runs += [(text, colour if differs else "text"), (".", "text")]
        runs[-1] = times, "muted"
        left = float(area.left())
        for text, shade in runs:
            box = QRectF(left, area.top(), metrics.horizontalAdvance(text), area.height())
            if shade == colour:
                painter.fillRect(box.adjusted(-1, 1, 1, -1), tint(colour))
            painter.setPen(tone(shade))
            painter.drawText(box, Qt.AlignmentFlag.AlignVCenter | Qt.TextFlag.TextDontClip, text)
            left = box.right()


class KeyTable(Tree):
    def __init__(self) -> None:
        self.keys = KeyModel()
        self.our_share = 0.5  # The file's names take this share of the width for names.
        super().__init__("Keys", self.keys, [])
        self.setItemDelegate(KeyDelegate(self))
        self.setSelectionMode(QAbstractItemView.SelectionMode.ExtendedSelection)
        self.setContextMenuPolicy(Qt.ContextMenuPolicy.ActionsContextMenu)
        self.keys.ticked.connect(self.viewport().update)

    def show_model_names(self, shown: bool, our_share: float) -> None:
        self.our_share = our_share
        for place in (THEIRS, EVIDENCE):
            self.setColumnHidden(place, not shown)
        self._share_width()

    def selected_rows(self) -> list[KeyRow]:
        """Returns a row for each single key in the selection."""
        return [leaf.value for node in self.selected() for leaf in node.leaves()]

    def selected(self) -> list[Node]:
        """Returns the selected nodes. It goes by ranges, because Qt would ask the model about every cell."""
        nodes: list[Node] = []
        for part in self.selectionModel().selection().toList():
            owner = self.rows.node(QModelIndex(part.parent()))
            nodes += owner.children[part.top() : part.bottom() + 1]
        return list(dict.fromkeys(nodes))

    def keyPressEvent(self, event: QKeyEvent) -> None:
        if event.key() != Qt.Key.Key_Space:
            super().keyPressEvent(event)
            return
        pairs = frozenset(pair for row in self.selected_rows() for pair in row.pairs)
        self.keys.set_accepted(pairs, accepted=not self.keys.rejected.isdisjoint(pairs))

    def resizeEvent(self, event: QResizeEvent) -> None:
        super().resizeEvent(event)
        self._share_width()

    def _share_width(self) -> None:
        ours = 0.82 if self.isColumnHidden(THEIRS) else NAMES_SHARE * self.our_share
        shares = (ours, NAMES_SHARE - ours, 0.13)
        for place, share in enumerate(shares):
            self.setColumnWidth(place, max(round(self.viewport().width() * share), 0))
