"""The parts of a pipeline and, for AWS Neuron, where each one runs."""

from PySide6.QtCore import Signal
from PySide6.QtWidgets import QComboBox, QWidget

from ...engine.checks.neuron_plan import MODES
from ...engine.checks.neuron_settings import compiler_of, static_shapes
from ...engine.tasks.pipeline import Part, Pipeline
from ..common.controls import STRETCH, column, label, named, panel, row
from .files_view import Table


class PartsView(QWidget):
    mode_chosen = Signal(str)

    def __init__(self) -> None:
        super().__init__()
        self.table = Table("Parts", ["Part", "Weights", "Cores", "Batch to feed", "Compiler", "Static shapes"])
        self.mode = named(QComboBox(), "Data-parallel mode")
        self.mode.addItems(MODES)
        self.mode.textActivated.connect(self.mode_chosen)
        self.choice = panel(row(label("Data-parallel mode", wrap=False), self.mode, STRETCH))
        column(self.choice, self.table, on=self)

    def show_pipeline(self, pipeline: Pipeline) -> None:
        self.choice.setVisible(pipeline.mode is not None)
        self.mode.setCurrentText(pipeline.mode or "")
        for place in range(2, self.table.columnCount()):
            self.table.setColumnHidden(place, pipeline.mode is None)
        self.table.set_rows([_cells(part) for part in pipeline.parts])


def _cells(part: Part) -> list[str]:
    settings = part.neuron or {}
    batch = "any (dynamic)" if settings.get("dynamic_batch_size") else str(part.batch_size or "")
    cores = {1: "one", 2: "both"}.get(part.cores or 0, "")
    weights = "✔ present" if part.present else "✖ missing"
    return [part.name, weights, cores, batch, compiler_of(settings), static_shapes(settings)]
