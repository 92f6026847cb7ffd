"""Asks what an average or a repair of several files needs."""

from collections.abc import Sequence
from pathlib import Path

from PySide6.QtWidgets import QComboBox, QDoubleSpinBox, QFormLayout, QScrollArea, QWidget

from ...engine.base.wording import counted, printable
from ...engine.export.writers.registry import WRITERS
from ..common.controls import Dialog, field, label, named, path_row
from .export_dialog import ExportDialog


class AverageDialog(ExportDialog):
    def __init__(self, parent: QWidget, out: Path, form: str, names: Sequence[str]) -> None:
        super().__init__(parent, out, form, "A file's share is its weight in the mean, such as its number of samples.")
        self.setWindowTitle(f"Average {counted(len(names), 'checkpoint')}")
        self.form.setRowVisible(self.contents, False)
        self.shares = [named(QDoubleSpinBox(maximum=1e12, decimals=3, value=1), f"Share of {name}") for name in names]
        shares = QFormLayout(page := QWidget())
        for name, share in zip(names, self.shares, strict=True):
            shares.addRow(label(printable(name), wrap=False), share)
        area = QScrollArea(widgetResizable=True)
        area.setWidget(page)
        area.setMaximumHeight(170)
        self.form.insertRow(0, "Shares", area)


class RepairAllDialog(Dialog):
    def __init__(self, parent: QWidget, folder: Path, count: int) -> None:
        super().__init__(parent, f"Repair {counted(count, 'file')}", "Repair")
        self.folder = field("Folder", text=str(folder))
        self.recipe = field("Recipe", "None: each file's own fixes, and the safe ones")
        self.format = QComboBox()
        self.format.addItem("As each file is", None)
        for writer in WRITERS.values():
            if not writer.summary:
                self.format.addItem(writer.title, writer.name)
        form = QFormLayout()
        form.addRow("Into the folder", path_row(self.folder, "Repair into", "folder"))
        form.addRow("Recipe", path_row(self.recipe, "A recipe"))
        form.addRow("&Format", self.format)
        self.lay_out(form, label("A file that cannot be repaired is left out, and the rest go on."))
