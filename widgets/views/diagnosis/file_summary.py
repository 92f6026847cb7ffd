"""Beside the findings: what the file is, and what was and was not checked."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from PySide6.QtCore import QRectF, Qt
from PySide6.QtGui import QPainter, QPaintEvent
from PySide6.QtWidgets import QBoxLayout, QFrame, QWidget

from ....engine.base.progress import cancellable
from ....engine.base.wording import figure, in_bytes, in_parameters, printable
from ....engine.checks.diagnosis import Diagnosis
from ....engine.core.checkpoint import Checkpoint
from ....engine.core.tree import walk
from ....engine.stats.training import Training
from ...common.controls import Action, ShortLabel, button, card, heading, label, row
from ...common.marks import marked
from ...common.theme import tone

MOST_FIGURES = 4
MOST_PARTS = 4


@dataclass(frozen=True)
class Overview:
    model: str  # that its keys and shapes suggest, if any
    figures: Mapping[str, str]
    sizes: Mapping[str, int]  # of the weights, the optimizer's state and so on


class Check(NamedTuple):
    state: str
    text: str
    action: Action | None = None


def overview_of(checkpoint: Checkpoint, diagnosis: Diagnosis, training: Training) -> Overview:
    figures = {}
    dtypes: Counter[str] = Counter()
    for tensor in cancellable(checkpoint.weights.tensors.values()):
        dtypes[tensor.dtype.name] += tensor.count
    if dtypes:
        figures["Parameters"] = f"{in_parameters(checkpoint.parameter_count)}, {dtypes.most_common(1)[0][0]}"
    figures["Tensors"] = f"{len(checkpoint.tensors):,}"
    stored = {"Epoch": training.epoch, "Step": training.step, **training.metrics}
    numbers = [(name, figure(value)) for name, value in stored.items() if value is not None]
    figures.update(numbers[:MOST_FIGURES])
    # A folder's config says what it is better than a resemblance can.
    model = diagnosis.candidates[0].label if diagnosis.candidates and not checkpoint.config else ""
    return Overview(model, figures, sizes_of(checkpoint))


def sizes_of(checkpoint: Checkpoint) -> dict[str, int]:
    """Bytes, by set of weights or by entry of the record. The largest parts are named, and the rest summed."""
    sizes: Counter[str] = Counter()
    homes = {weights.route: weights for weights in checkpoint.weight_sets}
    for route, tensor in cancellable(walk(checkpoint.tree)):
        weights = homes.get(route[:-1])
        if weights and route[-1] in weights.entries:
            part = weights.name if len(homes) > 1 and weights.name else "Weights"
        else:
            part = str(route[0]) if len(route) > 1 else "Other"
        sizes[part] += tensor.data.size
    named = dict(sizes.most_common(MOST_PARTS))
    if len(sizes) > MOST_PARTS:
        named["All the rest"] = sizes.total() - sum(named.values())
    return named


def figure_row(name: str, value: str) -> QBoxLayout:
    line = row(ShortLabel(printable(name), muted=True), label(value[:40], wrap=False))
    line.setStretch(0, 1)
    return line


class ShareBar(QWidget):
    def __init__(self, sizes: Iterable[int]) -> None:
        super().__init__()
        self.sizes = list(sizes)
        self.setFixedHeight(9)

    def paintEvent(self, event: QPaintEvent) -> None:
        with QPainter(self) as painter:
            painter.setRenderHint(QPainter.RenderHint.Antialiasing)
            painter.setPen(Qt.PenStyle.NoPen)
            painter.setBrush(tone("accent"))
            left = 0.0
            for place, size in enumerate(self.sizes):
                width = self.width() * size / max(sum(self.sizes), 1)
                painter.setOpacity(0.55**place)
                painter.drawRoundedRect(QRectF(left, 0, max(width - 2, 1), self.height()), 3, 3)
                left += width


def file_card(overview: Overview) -> QFrame:
    items: list[QWidget | QBoxLayout] = [heading("This file")]
    if overview.model:
        spec, _, arguments = overview.model.partition(" ")
        library, _, name = spec.partition(":")
        origin = f"Resembles this {library} model by its keys and shapes"
        items += [ShortLabel(name, scale=1.25, bold=True), label(f"{origin}. {arguments}", scale=0.9, muted=True)]
    items += [figure_row(name, value) for name, value in overview.figures.items()]
    if len(overview.sizes) > 1:
        items.append(ShareBar(overview.sizes.values()))
    items += [figure_row(name, in_bytes(size)) for name, size in overview.sizes.items()]
    return card(*items)


def checks_card(checks: Sequence[Check]) -> QFrame:
    lines = []
    for state, text, action in checks:
        links = [button(action.text, action.run, kind="link")] if action else []
        for link in links:
            link.setAccessibleName(f"{link.text()}: {text}")
        lines.append(marked(state, printable(text), *links))
    return card(heading("Checks"), *lines)
