"""Shows a checkpoint's metadata, and lets the user change or remove each entry."""

from collections.abc import Mapping
from typing import Any

from PySide6.QtCore import Qt, Signal
from PySide6.QtGui import QKeySequence, QShortcut
from PySide6.QtWidgets import QFormLayout, QWidget

from ....engine.base.wording import printable
from ....engine.core.secrets import masked
from ....engine.edits.everyday import FORMAT_KEY, SetMetadata
from ...common.controls import STRETCH, Dialog, button, column, field, heading, label, row, text_box
from ...common.tree import Node, Tree, TreeModel, folded

LONGEST_EDITED = 200_000  # A text of more characters would stall the editor.


class MetadataDialog(Dialog):
    def __init__(self, parent: QWidget, key: str = "", value: str = "") -> None:
        super().__init__(parent, "Change metadata" if key else "Add metadata", "Apply", 520)
        self.key = field("Key", text=key)
        self.value = text_box("Value", value, editable=True)
        form = QFormLayout()
        form.addRow("&Key", self.key)
        form.addRow("&Value", self.value)
        self.lay_out(form, label("Only a safetensors export can hold it. The file itself is not changed.", muted=True))
        self.key.textChanged.connect(self._enable)
        self.value.textChanged.connect(self._enable)
        self._enable()
        (self.value if key else self.key).setFocus()

    def _enable(self) -> None:
        self.confirm.setEnabled(bool(self.key.text().strip() and self.value.toPlainText()))


class MetadataPanel(QWidget):
    edited = Signal(str, object)  # It carries a title and the edits.

    def __init__(self) -> None:
        super().__init__()
        self.tree = Tree("Metadata", TreeModel(["Key", "Value"], lambda n, place: n.value if place else n.label), [22])
        self.tree.setRootIsDecorated(False)
        self.tree.setTextElideMode(Qt.TextElideMode.ElideRight)
        self.add = button("Add…", lambda: self._ask(None), kind="link")
        self.change = button("Change…", self._change, "F2", kind="link")
        self.remove = button("Remove", self._remove, "Delete", kind="link")
        column(row(heading("Metadata"), STRETCH, self.add, self.change, self.remove), self.tree, on=self, margin=0)
        self.tree.activated.connect(self.change.click)
        self.tree.selectionModel().currentRowChanged.connect(self._enable)
        for keys, target in (("F2", self.change), ("Del", self.remove)):
            QShortcut(QKeySequence(keys), self.tree, target.click, context=Qt.ShortcutContext.WidgetShortcut)
        self._enable()

    def show_nodes(self, nodes: list[Node]) -> None:
        self.tree.show_nodes(folded(nodes))
        self.tree.setRootIsDecorated(len(self.tree.rows.root.children) < len(nodes))
        self._enable()

    @property
    def _current(self) -> Node | None:
        index = self.tree.currentIndex()
        node = self.tree.rows.node(index)
        return node if index.isValid() and not node.is_range and node.label != FORMAT_KEY else None

    def _enable(self) -> None:
        node = self._current
        self.change.setEnabled(node is not None and len(node.value) <= LONGEST_EDITED)
        self.remove.setEnabled(node is not None)

    def _change(self) -> None:
        self._ask(self._current)

    def _remove(self) -> None:
        if node := self._current:
            self.edited.emit(printable(f"Remove the metadata “{node.label}”"), [SetMetadata({node.label: ""})])

    def _ask(self, node: Node | None) -> None:
        dialog = MetadataDialog(self, node.label, node.value) if node else MetadataDialog(self)

        def apply() -> None:
            key = dialog.key.text()
            values = {key: dialog.value.toPlainText()}
            if node and node.label != key:
                values[node.label] = ""
            self.edited.emit(printable(f"Set the metadata “{key}”"), [SetMetadata(values)])

        dialog.accepted.connect(apply)
        dialog.open()


def metadata_nodes(metadata: Mapping[str, Any]) -> list[Node]:
    """Returns the entries that can be edited as text. Lists and records are shown with the contents."""
    texts = {str(key): str(value) for key, value in metadata.items() if not isinstance(value, dict | list | tuple)}
    return [Node(key, masked(key, text)) for key, text in texts.items()]
