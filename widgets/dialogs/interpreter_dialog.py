"""Asks for the Python that builds models and checks exports."""

from collections.abc import Sequence

from PySide6.QtWidgets import QWidget

from ...engine.probe.interpreters import Interpreter
from ..common.controls import Dialog, field, label, path_row
from ..common.files_table import Table


class InterpreterDialog(Dialog):
    def __init__(self, parent: QWidget, found: Sequence[Interpreter], current: str | None) -> None:
        super().__init__(parent, "Python environment", "Use", 860)
        self.table = Table("Interpreters", ["Interpreter", "Python", "From", "Has"])
        self.table.set_rows([[one.path, one.versions["python"], one.origin, one.frameworks] for one in found])
        self.path = field("Interpreter", "Automatic", current or "")
        self.table.itemSelectionChanged.connect(lambda: self.path.setText(found[self.table.currentIndex().row()].path))
        purpose = label("This Python builds your models and checks your exports. Choose the one that you train with.")
        self.lay_out(purpose, self.table, path_row(self.path, "A Python interpreter"))
