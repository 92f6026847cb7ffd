"""Shows a test run of the model, with what each layer gave."""

from collections.abc import Sequence

import numpy as np
from PySide6.QtCore import Qt, Signal
from PySide6.QtWidgets import QLayout, QSplitter, QStackedWidget, QWidget

from ....engine.base.findings import Finding
from ....engine.base.wording import counted, figure, in_percent, printable, short_list
from ....engine.tasks.fixing.run_results import FLOAT16_MAX, LayerOutput, RunResult
from ...common.controls import (
    STRETCH,
    button,
    card,
    column,
    field,
    heading,
    label,
    panel,
    path_row,
    refill,
    row,
    scrolling,
)
from ...common.marks import Mark, State, marked
from ...common.tree import Node, Tree, TreeModel, folded
from ..tensors.profile_panel import ProfilePanel
from ..tensors.tensor_rows import rows_to

COLUMNS = ("Layer", "Kind", "Output", "Max |x|", "Mean", "Std", "Zeros", "NaN", "Inf", "Statistics fit")
FIGURES = ("largest magnitude", "std", "mean", "share of zeros", "fit of stored statistics")
INTRODUCTION = (
    "A test run loads these weights into the model and runs it once. It finds the first layer that gives NaN or would "
    "overflow float16, norm layers whose stored statistics do not fit, and a language model that cannot predict "
    "plain English."
)


class RunView(QWidget):
    run_wanted = Signal(str)  # with the input, or nothing if it is to be inferred
    model_wanted = Signal()
    png_made = Signal(object)

    def __init__(self) -> None:
        super().__init__()
        self.result: RunResult | None = None
        self.layers: dict[str, LayerOutput] = {}
        self.flagged: set[str] = set()
        self.input = field("Input", "Inferred from the model; or a shape such as 1x3x224x224, or an .npz file")
        self.start = button("Run", self._start, icon_name="run")
        self.choose = button("Choose the model…", self.model_wanted.emit)
        caption = label("&Input", wrap=False)
        caption.setBuddy(self.input)

        self.notice = scrolling("State of the test run")
        self.summary = scrolling("Findings of the test run")
        self.summary.setFocusPolicy(Qt.FocusPolicy.TabFocus)  # it has no button that would scroll it
        self.profile = ProfilePanel(FIGURES, "layer, in the order of the run")
        self.profile.odd_text = "Named by a finding"
        self.profile.quiet_text = ""
        save = button("Save plot…", lambda: self.png_made.emit(self.profile.plot.png()), "As PNG", kind="link")
        self.profile.controls.addWidget(save)
        self.table = Tree("Layers", TreeModel(COLUMNS, self._cell, self._tone), [32, 16, 18, 10, 10, 10, 8, 6, 6])
        top = QSplitter(childrenCollapsible=False, handleWidth=12)
        top.addWidget(self.summary)
        top.addWidget(card(self.profile))
        top.setSizes([4000, 6000])
        results = QSplitter(Qt.Orientation.Vertical, childrenCollapsible=False, handleWidth=12)
        results.addWidget(top)
        results.addWidget(self.table)
        results.setSizes([5500, 4500])
        self.pages = QStackedWidget()
        self.pages.addWidget(self.notice)
        self.pages.addWidget(results)
        column(row(caption, path_row(self.input, "An input"), self.choose, self.start), self.pages, on=self, margin=0)

        self.input.returnPressed.connect(self.start.click)
        self.profile.figure_changed.connect(self._plot)
        self.profile.chosen.connect(self.go_to)
        self.show_waiting("Not run yet")

    def set_has_model(self, has_model: bool) -> None:
        self.choose.setVisible(not has_model)

    def show_waiting(self, title: str, detail: str = INTRODUCTION) -> None:
        self._show_notice([_entry("unchecked", title, detail)])

    def show_failure(self, findings: Sequence[Finding]) -> None:
        reasons = [_entry(finding.severity, finding.title, finding.detail) for finding in findings]
        self._show_notice([heading("It could not be run"), *reasons])

    def show_result(self, result: RunResult, fixes: Sequence[str] = ()) -> None:
        self.result = result
        self.layers = {layer.name: layer for layer in result.layers}
        self.flagged = {key for finding in result.findings if finding.severity != "info" for key in finding.keys}
        self.table.show_nodes(folded([Node(name or "(the model)", name) for name in self.layers]))
        entries = self._summary(result)
        if fixes:
            entries.append(marked("pending", printable(f"It ran with the safe fixes: {short_list(fixes)}")))
        summary = column(*entries, STRETCH)
        summary.setSpacing(12)
        refill(self.summary, panel(card(summary)))
        self.pages.setCurrentIndex(1)
        self._plot()
        first = next((name for name in self.layers if name in self.flagged), None)
        if first is not None:
            self.go_to(first)

    def go_to(self, name: str) -> None:
        self.table.go_to(rows_to(self.table.rows.root.children, name))

    def _start(self) -> None:
        self.run_wanted.emit(self.input.text().strip())

    def _show_notice(self, items: Sequence[QWidget | QLayout]) -> None:
        self.result = None
        refill(self.notice, panel(card(*items), STRETCH))
        self.pages.setCurrentWidget(self.notice)

    def _summary(self, result: RunResult) -> list[QWidget | QLayout]:
        entries: list[QWidget | QLayout] = [_entry(f.severity, f.title, f.detail) for f in result.findings]
        if all(finding.severity == "info" for finding in result.findings):
            detail = "One input does not show that its answers are right."
            entries.insert(0, _entry("sound", "It ran, and nothing looks wrong", detail))
        entries.append(label(printable(f"Model: {result.model}, {counted(len(result.layers), 'layer')}")))
        entries.append(label(printable(f"Input: {result.input}")))
        if result.loss is not None:
            chance = f"; a blind guess gives {result.chance_loss:.2f}" if result.chance_loss else ""
            entries.append(label(f"Loss on plain English: {result.loss:.2f}{chance}"))
        return [*entries, *(marked("unchecked", printable(text)) for text in result.not_checked)]

    def _plot(self) -> None:
        chosen = self.profile.figure.currentText()
        layers = self.layers.values()
        values = np.array([_figure(layer, chosen) for layer in layers], float)
        odd = np.array([layer.name in self.flagged for layer in layers], bool)
        self.profile.level = (FLOAT16_MAX, "the limit of float16") if chosen == FIGURES[0] else None
        self.profile.show_profile((list(self.layers), values, odd))

    def _cell(self, node: Node, place: int) -> str:
        layer = self.layers[node.value]
        if not place:
            return f"▲ {node.label}" if layer.name in self.flagged else node.label
        zeros = in_percent(_share_of_zeros(layer)) if layer.zeros else "0"
        figures = map(figure, (_largest(layer), layer.mean, layer.std))
        counts = map(figure, (layer.nan, layer.inf, layer.statistics_fit))
        return [layer.kind, "×".join(map(str, layer.shape)), *figures, zeros, *counts][place - 1]

    def _tone(self, node: Node) -> str:
        if self.layers[node.value].nan:
            return "error"
        return "warning" if node.value in self.flagged else ""


def _entry(state: State, title: str, detail: str) -> QLayout:
    mark = Mark(state, 1.2)
    text = column(label(printable(title), bold=True), label(printable(detail), muted=True))
    text.setSpacing(2)
    line = row(mark, text)
    line.setAlignment(mark, Qt.AlignmentFlag.AlignTop)
    line.setStretch(1, 1)
    return line


def _largest(layer: LayerOutput) -> float | None:
    return None if layer.max is None else layer.largest


def _share_of_zeros(layer: LayerOutput) -> float:
    return layer.zeros / max(int(np.prod(layer.shape)), 1)


def _figure(layer: LayerOutput, name: str) -> float | None:
    figures = _largest(layer), layer.std, layer.mean, _share_of_zeros(layer), layer.statistics_fit
    return figures[FIGURES.index(name)]
