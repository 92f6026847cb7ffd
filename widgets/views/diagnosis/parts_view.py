"""Lists a model folder's files, or a pipeline's parts. For AWS Neuron it says where each part runs."""

from collections.abc import Mapping
from typing import NamedTuple

from PySide6.QtCore import Signal
from PySide6.QtWidgets import QComboBox, QWidget

from ....engine.base.wording import in_bytes
from ....engine.checks.file.neuron_plan import MODES
from ....engine.checks.file.neuron_settings import compiler_of, static_shapes
from ....engine.core.checkpoint import Checkpoint
from ....engine.core.package import Role
from ....engine.tasks.pipeline import Part, Pipeline
from ...common.controls import STRETCH, column, label, named, panel, row
from ...common.files_table import Table

MOST_FILES = 500
NEURON_COLUMNS = ("Cores", "Batch to feed", "Compiler", "Static shapes")
_ROLES = {
    Role.CONFIG: "Config",
    Role.SUPPORT: "Goes with the model",
    Role.TRAINING: "Training state",
    Role.CHECKPOINT: "Another checkpoint; double-click to open",
    Role.VARIANT: "Another variant; double-click to open",
}


class PartNote(NamedTuple):
    facts: str = ""
    health: str = ""


class PartsView(QWidget):
    mode_chosen = Signal(str)
    opened = Signal(str)  # It carries a name in the folder.

    def __init__(self) -> None:
        super().__init__()
        self.table = Table("Parts", ["Part", "Weights", *NEURON_COLUMNS, "Health", "Holds"])
        self.files = Table("Files of the folder", ["File", "Size", "What it is"])
        self.mode = named(QComboBox(), "Data-parallel mode")
        self.mode.addItems(MODES)
        self.mode.textActivated.connect(self.mode_chosen)
        self.choice = panel(row(label("Data-parallel mode", wrap=False), self.mode, STRETCH))
        column(self.choice, self.table, self.files, on=self, margin=0)
        self._openable: dict[int, str] = {}
        for table in (self.table, self.files):
            table.activated.connect(lambda index: self._open(index.row()))

    def show_pipeline(self, pipeline: Pipeline, notes: Mapping[str, PartNote]) -> None:
        self.files.hide()
        self.table.show()
        self.choice.setVisible(pipeline.mode is not None)
        self.mode.setCurrentText(pipeline.mode or "")
        for place in range(2, 2 + len(NEURON_COLUMNS)):
            self.table.setColumnHidden(place, pipeline.mode is None)
        self.table.set_rows([_cells(part, notes.get(part.name, PartNote())) for part in pipeline.parts])
        self._openable = {place: part.name for place, part in enumerate(pipeline.parts) if part.present}

    def show_package(self, source: Checkpoint) -> None:
        package = source.package
        assert package
        self.choice.hide()
        self.table.hide()
        self.files.show()
        sizes = {file.name: in_bytes(size) for file, (size, _) in zip(source.files, source.stamps, strict=False)}
        rows = [[name, sizes.get(name, ""), "The weights"] for name in package.weights]
        rows += [[name, "", _ROLES[Role.CHECKPOINT]] for name in package.subfolders]
        for name, companion in package.companions.items():
            what = f"✖ {companion.fault.title}" if companion.fault else _ROLES[companion.role]
            rows.append([name, in_bytes(companion.blob.size), what])
        self.files.set_rows(rows[:MOST_FILES])
        others = {*package.subfolders, *package.named(Role.CHECKPOINT, Role.VARIANT)}
        self._openable = {place: cells[0] for place, cells in enumerate(rows) if cells[0] in others}

    def _open(self, place: int) -> None:
        if place in self._openable:
            self.opened.emit(self._openable[place])


def _cells(part: Part, note: PartNote) -> list[str]:
    settings = part.neuron or {}
    batch = "any (dynamic)" if settings.get("dynamic_batch_size") else str(part.batch_size or "")
    cores = {1: "one", 2: "both"}.get(part.cores or 0, "")
    weights = "✔ present" if part.present else "✖ missing"
    return [part.name, weights, cores, batch, compiler_of(settings), static_shapes(settings), note.health, note.facts]
