"""Shows the figures and the plots of the selected tensor."""

from PySide6.QtCore import Qt, Signal
from PySide6.QtWidgets import QTabWidget, QWidget

from ....engine.base.wording import figure, in_percent, printable, shape_text
from ....engine.core.tensor import Tensor
from ....engine.stats.profile import FIGURES
from ....engine.stats.slices import index_of
from ....engine.stats.summary import Summary
from ...common.controls import Background, ShortLabel, button, card, code_font, column, label, named, panel, row
from .heatmap_panel import HeatmapPanel
from .histogram_panel import HistogramPanel
from .profile_panel import ProfilePanel
from .tensor_rows import Tensors


class Inspector(QWidget):
    png_made = Signal(object)

    def __init__(self, background: Background) -> None:
        super().__init__()
        self.summary: Summary | None = None
        self.title = ShortLabel()
        self.title.setFont(code_font())
        self.title.elide = Qt.TextElideMode.ElideLeft
        self.facts = label(muted=True, scale=0.92)
        self.heatmap = HeatmapPanel(background)
        self.histogram = HistogramPanel(background)
        self.profile = ProfilePanel(FIGURES)
        self.plots = named(QTabWidget(documentMode=True), "Plots")
        self.plots.tabBar().setAccessibleName("Kind of plot")
        self.plots.addTab(self.heatmap, "Heatmap")
        self.plots.addTab(self.histogram, "Histogram")
        self.plots.addTab(self.profile, "Across layers")
        self.to_nan = button("Go to NaN", self._go_to_nan, kind="link")
        self.to_largest = button("Go to largest", self._go_to_largest, kind="link")
        self.save = button("Save plot…", self._save, "As PNG", kind="link")
        self.to_nan.hide()
        links = panel(row(self.to_nan, self.to_largest))
        links.setContentsMargins(0, 0, 0, 7)  # This puts them level with the tabs.
        self.plots.setCornerWidget(links)
        top = row(self.title, self.save)
        top.setStretch(0, 1)
        column(card(top, self.facts, self.plots), on=self, margin=0)

    def describe(self, source: Tensors, name: str | None) -> None:
        tensor = source.tensors.get(name) if name is not None else None
        self.summary = source.summaries.get(name) if name is not None else None
        self.to_largest.setEnabled(tensor is not None)
        self.to_nan.setVisible(bool(self.summary and self.summary.first_non_finite is not None))
        self.to_nan.setText("Go to NaN" if self.summary and self.summary.nan else "Go to infinity")
        if name is None or not tensor:
            self.title.setText("No tensor is selected")
            self.facts.setText("")
            return
        self.title.setText(printable(name))
        facts = [shape_text(tensor.shape), source.type_of(name), *_figures(tensor, self.summary)]
        group = source.listing.groups.get(name)
        if group and group.problem:
            facts.append(f"a piece of {group.key}, which cannot be computed: {group.problem}")
        elif group and len(group.pieces) > 1:
            facts.append(f"computed from {len(group.pieces)} stored tensors")
        self.facts.setText(printable(" · ".join(facts)))

    def focus_index(self) -> None:
        self.plots.setCurrentWidget(self.heatmap)
        self.heatmap.index.setFocus()
        self.heatmap.index.selectAll()

    def _go_to_largest(self) -> None:
        self.plots.setCurrentWidget(self.heatmap)
        self.heatmap.go_to_largest()

    def _go_to_nan(self) -> None:
        self.plots.setCurrentWidget(self.heatmap)
        tensor = self.heatmap.shown
        if tensor and tensor is self.heatmap.tensor and self.summary and self.summary.first_non_finite is not None:
            self.heatmap.go_to(index_of(self.summary.first_non_finite, tensor.shape))

    def _save(self) -> None:
        pictures = (self.heatmap.png, self.histogram.plot.png, self.profile.plot.png)
        self.png_made.emit(pictures[self.plots.currentIndex()]())


def _figures(tensor: Tensor, summary: Summary | None) -> list[str]:
    if not summary:
        return ["its values are lost" if tensor.is_absent else "not measured"]
    figures = []
    if summary.mean is not None:
        figures += [f"mean {figure(summary.mean)}", f"std {figure(summary.std)}"]
        figures.append(f"from {figure(summary.min)} to {figure(summary.max)}")
    if summary.zeros:
        figures.append(f"{in_percent(summary.zeros / tensor.count)} zeros")
    if summary.inf:
        figures.append(f"{summary.inf:,} infinite")
    return [*figures, f"{summary.nan:,} NaN" if summary.nan else "no NaN"]
