"""Shows the file's keys beside the model's, for the user to accept, reject, pair, rename or drop."""

from collections.abc import Callable, Sequence
from functools import partial

from PySide6.QtCore import QModelIndex, Qt, Signal
from PySide6.QtGui import QAction, QGuiApplication, QKeySequence, QShortcut
from PySide6.QtWidgets import QComboBox, QMenu, QWidget

from ....engine.base.wording import counted, printable
from ....engine.edits.keys import Drop, Rename, RenamePattern
from ....engine.tasks.fixing.run_results import OutputComparison
from ...common.controls import (
    Background,
    Dialog,
    button,
    column,
    field,
    free_elsewhere,
    label,
    literal,
    named,
    panel,
    row,
)
from .difference_panel import DifferencePanel
from .key_choices import Choice, layers_for, paired, renamed
from .key_rows import KeyListing, KeyQuery, KeyRow, Keys, KeyState, PairId, key_nodes
from .key_table import THEIRS, KeyTable

HINT = "Whole parts between dots are replaced, and * stands for any one, as in layers.*.attn → blocks.*.attention"


class RenameDialog(Dialog):
    def __init__(self, parent: QWidget, old: str, count: int) -> None:
        super().__init__(parent, "Rename", "Rename", 560)
        self.name = field("New name", text=old)
        self.lay_out(
            label(printable(old), code=True), self.name, label(f"Renames {counted(count, 'key')}.", muted=True)
        )
        self.name.textChanged.connect(lambda text: self.confirm.setEnabled(text.strip(" .") not in ("", old)))
        self.confirm.setEnabled(False)
        self.name.selectAll()
        self.name.setFocus()


class KeysView(QWidget):
    edited = Signal(str, object)  # It carries a title and the edits.

    def __init__(self, background: Background) -> None:
        super().__init__()
        self.background = background
        self.keys = Keys()
        self.filter = field("Filter keys", "Filter (Ctrl+F)")
        self.only = named(QComboBox(), "Which keys to show")
        self.only.addItems(["All", "Problems"])
        self.table = KeyTable()
        self.commands: dict[str, QAction] = {}
        self._add_command("Accept", partial(self._tick, True))
        self._add_command("Reject", partial(self._tick, False))
        self._add_command("Choose a layer…", self._choose_layer, "Return")
        self._add_command("Pair the selection", self._pair, "Ctrl+P")
        self._add_command("Rename…", self._start_rename, "F2")
        self._add_command("Drop", self._drop, "Del")
        self._add_command("Keep only these", self._keep)
        self._add_command("Copy the names", self._copy, "Ctrl+C")
        menu = QMenu(self)
        menu.addActions(self.table.actions())
        self.selection = button("Selection", lambda: None, "Also on the right mouse button", icon_name="down")
        self.selection.setLayoutDirection(Qt.LayoutDirection.RightToLeft)
        self.selection.setMenu(menu)
        self.by_pattern = button("Rename by pattern…", self._toggle_pattern)
        self.old = field("Rename from", "From, such as backbone")
        self.new = field("Rename to", "To; leave it empty to remove those parts")
        self.rename = button("Rename", self._rename_by_pattern)
        self.preview = label(HINT, muted=True)
        self.pattern = panel(row(self.old, label("→", wrap=False), self.new, self.rename), self.preview)
        self.difference = DifferencePanel()
        tools = row(self.filter, self.only, self.selection, self.by_pattern)
        self.stack = column(tools, self.pattern, self.table, self.difference, on=self, margin=0)
        self.stack.setSpacing(10)
        self.stack.setStretchFactor(self.table, 1)
        self.pattern.hide()
        self._connect()

    def show_keys(self, keys: Keys, rejected: set[PairId]) -> None:
        """Shows the keys. The set `rejected` is changed in place as the user unticks pairs."""
        free_elsewhere(self.keys)
        self.keys = keys
        self.table.keys.rejected = rejected
        self.table.show_nodes(())
        self._refresh()

    def show_comparison(self, comparison: OutputComparison | None, source: str, is_running: bool) -> None:
        self.difference.show_comparison(comparison, source, is_running)
        layers = comparison.layers if comparison else ()
        self.table.keys.outputs = {key: layer.state for layer in layers for key in layer.keys}
        self.table.viewport().update()

    def filter_by(self, text: str) -> None:
        self.only.setCurrentIndex(0)
        self.filter.setText(text)

    def _connect(self) -> None:
        for edit in (self.filter, self.old, self.new):
            edit.textChanged.connect(self._refresh)
        for edit in (self.old, self.new):
            edit.returnPressed.connect(self.rename.click)
        self.filter.returnPressed.connect(self.table.setFocus)
        self.only.currentIndexChanged.connect(self._refresh)
        self.table.selectionModel().selectionChanged.connect(self._enable)
        self.difference.bars.picked.connect(self.filter_by)
        self.table.clicked.connect(self._on_click)
        QShortcut(QKeySequence.StandardKey.Find, self, self.filter.setFocus)

    def _add_command(self, text: str, run: Callable[[], object], keys: str = "") -> None:
        action = QAction(text, self.table)
        action.setShortcut(QKeySequence(keys))
        action.setShortcutContext(Qt.ShortcutContext.WidgetShortcut)
        action.setShortcutVisibleInContextMenu(True)
        action.triggered.connect(lambda: run())
        self.table.addAction(action)
        self.commands[text] = action

    def _refresh(self) -> None:
        is_typed = bool(self.old.text() or self.new.text())
        rename = RenamePattern(self.old.text(), self.new.text()) if is_typed else None
        query = KeyQuery(self.filter.text(), self.only.currentIndex() == 1, rename)
        self.rename.setEnabled(False)
        self.background("keys", partial(key_nodes, self.keys, query), self._show)

    def _show(self, listing: KeyListing) -> None:
        is_renaming = any(names != [key] for key, names in self.keys.proposed.items())
        self.table.show_model_names(bool(self.keys.target or listing.preview or is_renaming), self.keys.our_share)
        self.table.show_nodes(listing.nodes, most_open=0)
        self.preview.setText(listing.preview or HINT)
        self.rename.setEnabled(listing.can_rename)
        self._enable()

    def _selection(self) -> tuple[list[str], list[str]]:
        """Returns the selected keys of the file, and the selected keys that only the model has."""
        rows = self.table.selected_rows()
        ours = dict.fromkeys(key.ours for key in rows if key.ours)
        return list(ours), list(dict.fromkeys(key.theirs for key in rows if key.state is KeyState.MISSING))

    def _single(self) -> KeyRow | None:
        nodes = self.table.selected()
        key: KeyRow | None = nodes[0].value if len(nodes) == 1 else None
        return key if key and key.ours else None

    def _enable(self) -> None:
        ours, theirs = self._selection()
        single = self._single()
        has_pairs = any(node.is_range or node.value.pairs for node in self.table.selected())
        possible = {
            "Accept": has_pairs,
            "Reject": has_pairs,
            "Choose a layer…": bool(single and not single.repeats and self.keys.target),
            "Pair the selection": bool(ours) and len(ours) == len(theirs),
            "Rename…": single is not None,
            "Copy the names": bool(ours or theirs),
        }
        for text, action in self.commands.items():
            action.setEnabled(possible.get(text, bool(ours)))

    def _tick(self, accepted: bool) -> None:
        pairs = frozenset(pair for key in self.table.selected_rows() for pair in key.pairs)
        self.table.keys.set_accepted(pairs, accepted)

    def _on_click(self, index: QModelIndex) -> None:
        key = self.table.rows.node(index).value
        if key and index.column() == THEIRS and self.table.keys.needs_choice(key):
            self._choose_layer()

    def _choose_layer(self) -> None:
        key = self._single()
        if key:
            self.background("layers", partial(layers_for, self.keys, self._selection()[0]), partial(self._offer, key))

    def _offer(self, key: KeyRow, choices: Sequence[Choice]) -> None:
        menu = QMenu(self)
        menu.setAccessibleName("Layers of the model")
        menu.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
        for choice in choices:
            title = f"Pair {key.ours} → {choice.text.partition('   ')[0]}"
            menu.addAction(literal(printable(choice.text)), partial(self.edited.emit, title, [Rename(choice.names)]))
        if not choices:
            menu.addAction("No other layer of the model has such tensors").setEnabled(False)
        cell = self.table.visualRect(self.table.currentIndex().siblingAtColumn(THEIRS))
        menu.popup(self.table.viewport().mapToGlobal(cell.bottomLeft()))

    def _pair(self) -> None:
        names = paired(*self._selection())
        self.edited.emit(f"Pair {counted(len(names), 'key')}", [Rename(names)])

    def _drop(self) -> None:
        keys = self._selection()[0]
        self.edited.emit(f"Drop {counted(len(keys), 'key')}", [Drop(keys)])

    def _keep(self) -> None:
        kept = set(self._selection()[0])
        if others := [key for key in self.keys.shapes if key not in kept]:
            self.edited.emit(f"Keep only {counted(len(kept), 'key')}", [Drop(others)])

    def _copy(self) -> None:
        names = dict.fromkeys(key.ours or key.theirs for key in self.table.selected_rows())
        QGuiApplication.clipboard().setText("\n".join(names))

    def _start_rename(self) -> None:
        key = self._single()
        if not key:
            return
        if key.repeats:
            self.pattern.show()
            self.old.setText(key.ours)
            self.new.setText(key.ours)
            self.new.setFocus()
            return
        keys = self._selection()[0]
        dialog = RenameDialog(self, key.ours, len(keys))

        def rename() -> None:
            new = dialog.name.text().strip(" .")
            self.edited.emit(f"Rename {key.ours} → {new}", [Rename(renamed(keys, key.ours, new))])

        dialog.accepted.connect(rename)
        dialog.open()

    def _toggle_pattern(self) -> None:
        self.pattern.setVisible(not self.pattern.isVisible())
        self.old.clear()
        self.new.clear()
        (self.old if self.pattern.isVisible() else self.table).setFocus()

    def _rename_by_pattern(self) -> None:
        edit = RenamePattern(self.old.text(), self.new.text())
        self._toggle_pattern()
        title = f"Rename {edit.old} → {edit.new}" if edit.new else f"Remove “{edit.old}”"
        self.edited.emit(title, [edit])
