"""The file's keys beside the model's, to filter, pair by hand, drop, or rename by pattern."""

from collections.abc import Sequence

from PySide6.QtCore import Signal
from PySide6.QtWidgets import QAbstractItemView, QCheckBox, QWidget

from ...engine.base.wording import counted, shape_text
from ...engine.core.names import natural_order
from ...engine.edits.keys import Drop, Rename, RenamePattern
from ...engine.matching.layers import role_of
from ..common.controls import Background, button, column, field, free_elsewhere, label, row
from ..common.tree import Node, Tree, TreeModel
from .key_rows import FITS, MISSING, STATES, KeyRow, Keys, key_nodes

HINT = "Whole segments are replaced, and * stands for any one, as in layers.*.attn → blocks.*.attention"


def _cell(node: Node, place: int) -> str:
    key: KeyRow = node.value
    times = f" ×{key.members}" if key.members else ""
    ours, theirs = ("" if shape is None else shape_text(shape) for shape in (key.our_shape, key.their_shape))
    ours = ours or ("various" if key.members and key.ours else "")
    return (key.ours and key.ours + times, ours, key.state, key.theirs and key.theirs + times, theirs)[place]


class KeysView(QWidget):
    edited = Signal(str, object)  # a title, and its edits

    def __init__(self, background: Background) -> None:
        super().__init__()
        self.background, self.keys = background, Keys({}, None, {})
        self.filter, self.problems = field("Filter keys"), QCheckBox("&Problems only")
        columns = ["In the file", "Shape", "State", "In the model", "Shape"]
        self.tree = Tree("Keys", TreeModel(columns, _cell, lambda node: STATES[node.value.state]), [37, 16, 19, 35, 12])
        self.tree.setSelectionMode(QAbstractItemView.SelectionMode.ExtendedSelection)
        tip = "Select keys of the file, and as many that only the model has"
        self.pair, self.drop = button("Pair", self._pair, tip), button("Drop", self._drop, "Drop the selected keys")
        self.old, self.new = field("Rename from", "module"), field("Rename to", "backbone")
        self.rename, self.preview = button("Rename", self._rename), label(HINT)
        renaming = row(label("Rename", wrap=False), self.old, label("→", wrap=False), self.new, self.rename)
        column(row(self.filter, self.problems, self.pair, self.drop), self.tree, renaming, self.preview, on=self)
        for edit in (self.filter, self.old, self.new):
            edit.textChanged.connect(self._refresh)
        for edit in (self.old, self.new):
            edit.returnPressed.connect(self.rename.click)
        self.problems.toggled.connect(self._refresh)
        self.tree.selectionModel().selectionChanged.connect(self._enable)
        self.tree.activated.connect(lambda index: self._start_rename(self.tree.rows.node(index)))

    def show_keys(self, keys: Keys) -> None:
        free_elsewhere(self.keys)
        self.keys = keys
        self.tree.show_nodes(())
        self._refresh()

    def _refresh(self) -> None:
        query = (
            self.keys,
            self.filter.text(),
            self.problems.isChecked(),
            RenamePattern(self.old.text(), self.new.text()),
        )
        self.rename.setEnabled(False)
        self.background("keys", lambda: key_nodes(*query), self._show)

    def _show(self, result: tuple[Sequence[Node], str, bool]) -> None:
        self.tree.show_nodes(result[0], most_open=0)
        self.preview.setText(result[1] or HINT)
        self.rename.setEnabled(result[2])
        self._enable()

    def _selection(self) -> tuple[list[str], list[str]]:
        rows: list[KeyRow] = [item.value for node in self.tree.selected() for item in node.leaves()]
        ours = [key.ours for key in rows if key.ours]
        return list(dict.fromkeys(ours)), list(dict.fromkeys(key.theirs for key in rows if key.state == MISSING))

    def _enable(self) -> None:
        ours, theirs = self._selection()
        self.pair.setEnabled(len(ours) == len(theirs) > 0)
        self.drop.setEnabled(bool(ours))

    def _pair(self) -> None:
        """Weights go with weights and biases with biases, each in the order of their indices."""
        ours, theirs = (sorted(keys, key=lambda k: (role_of(k), natural_order(k))) for keys in self._selection())
        self.edited.emit(f"Pair {counted(len(ours), 'key')}", [Rename(dict(zip(ours, theirs, strict=True)))])

    def _drop(self) -> None:
        keys = self._selection()[0]
        self.edited.emit(f"Drop {counted(len(keys), 'key')}", [Drop(keys)])

    def _start_rename(self, node: Node) -> None:
        if not node.is_range and not node.children and node.value.ours:
            self.old.setText(node.value.ours)
            self.new.setText(node.value.ours if node.value.state == FITS else node.value.theirs or node.value.ours)
            self.new.setFocus()

    def _rename(self) -> None:
        edit = RenamePattern(self.old.text(), self.new.text())
        self.old.clear()
        self.new.clear()
        self.edited.emit(f"Rename {edit.old} → {edit.new}", [edit])
