"""Shows a comparison: the two files, a bar for each block, a table of the tensors, and a heatmap of one of them."""

import math
import re
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

from PySide6.QtCore import QRect, QSignalBlocker, Qt, Signal
from PySide6.QtGui import QKeySequence, QPainter, QShortcut
from PySide6.QtWidgets import QComboBox, QSizePolicy, QTableView, QWidget

from ....engine.base.findings import Finding
from ....engine.base.wording import figure, printable
from ....engine.core.names import natural_order
from ....engine.stats.scan import is_measurable
from ....engine.tasks.inspect.blocks import Synopsis, sum_up
from ....engine.tasks.inspect.diff import Comparison, Outcome, TensorPair
from ....engine.tasks.inspect.gaps import as_matrix, describe_gap, gap_of
from ...common.cards import Section, Slot, Tabs, check_line, paint_meter, side_by_side, stacked
from ...common.controls import STRETCH, Background, ShortLabel, button, card, field, label, named, panel, row
from ...common.row_table import Column, RowTable
from ...common.theme import tone
from ..tensors.heatmap_panel import HeatmapPanel
from .block_bars import BlockBars, in_share

DIFFERENCE, BEFORE, AFTER = range(3)
_BEFORE_THE_NUMBER = re.compile(r"^\D+\.(?=\d+\.)")
ANOTHER_FILE = "Another file…"


class Compared(NamedTuple):
    """Holds a comparison with all that the page derives from it, which a worker has computed beforehand."""

    comparison: Comparison
    synopsis: Synopsis
    lists: dict[str, list[TensorPair]]  # Each tab has one, with the largest change first.
    full_meter: float  # This relative change fills a row's meter.

    @classmethod
    def of(cls, comparison: Comparison) -> "Compared":
        synopsis = sum_up(comparison)
        highest = max((pair.relative or 0 for pair in comparison.pairs if pair.is_weight), default=0)
        highest_block = max((block.change or 0 for block in synopsis.blocks), default=0)
        # A bias that started near zero changes many times over, and would leave every other meter empty.
        return cls(comparison, synopsis, _lists_of(comparison.pairs), min(highest, 3 * highest_block) or highest or 1)


def _lists_of(pairs: Sequence[TensorPair]) -> dict[str, list[TensorPair]]:
    ranked = sorted(pairs, key=lambda pair: -(_rank(pair) or 0))
    lists = {
        "Different": [pair for pair in ranked if pair.is_weight and pair.outcome is not Outcome.IDENTICAL],
        "Identical": [pair for pair in ranked if pair.is_weight and pair.outcome is Outcome.IDENTICAL],
    }
    if others := [pair for pair in ranked if not pair.is_weight]:
        lists["Not weights"] = others
    return lists


class CompareView(QWidget):
    pair_chosen = Signal(object, object)  # It carries both paths. None stands for a file that is yet to be chosen.

    def __init__(self, background: Background) -> None:
        super().__init__()
        self.background = background
        self.compared: Compared | None = None
        self.before = named(QComboBox(), "Before")
        self.after = named(QComboBox(), "After")
        self.swap = button("Swap", lambda: self.pair_chosen.emit(*reversed(self._pair())))
        self.doubts = Slot()
        self.bars = BlockBars()
        hint = label(
            "Relative to the size of its weights. Click a block to list only its tensors.", muted=True, wrap=False
        )
        self.kinds = Tabs("Which tensors are listed")
        self.search = field("Filter", "Filter (Ctrl+F)")
        self.table = RowTable("Differences", lambda pair: pair.name, "Largest change first")
        self.table.setSelectionMode(QTableView.SelectionMode.SingleSelection)
        self.tensor_name = ShortLabel(bold=True)
        self.tensor_name.elide = Qt.TextElideMode.ElideLeft
        self.sides = Tabs("What the heatmap shows", ("Difference", "Before", "After"))
        self.story = label(muted=True)
        self.heatmap = HeatmapPanel(background)
        self.numbers = button("Show the numbers", self._toggle_numbers, kind="link")
        self._paths: list[Path] = []
        self._lists = _lists_of(())
        self._inspected: TensorPair | None = None

        files = row(label("Before", muted=True, wrap=False), self.before, self.swap)
        files.addWidget(label("After", muted=True, wrap=False))
        files.addWidget(self.after)
        files.addWidget(label("Compared as saved on disk", muted=True, wrap=False))
        for box in (self.before, self.after):
            box.setSizeAdjustPolicy(QComboBox.SizeAdjustPolicy.AdjustToMinimumContentsLengthWithIcon)
            box.setMinimumContentsLength(12)
            files.setStretchFactor(box, 1)
            box.activated.connect(lambda: self.pair_chosen.emit(*self._pair()))
        title = row(self.tensor_name, self.sides)
        title.setStretch(0, 1)
        story = row(self.story, self.numbers)
        story.setStretch(0, 1)
        tensors = card(row(self.kinds, STRETCH), self.table, row(self.search, self.table.sort))
        values = card(title, story, self.heatmap)
        values.layout().setStretch(2, 1)  # type: ignore[union-attr]
        blocks = Section("How much each block changed", self.bars, corner=[hint])
        self.results = panel(stacked((blocks, 0), (side_by_side((tensors, 6), (values, 5)), 1)))
        self.setLayout(stacked((files, 0), (self.doubts, 0), (self.results, 1000), (QWidget(), 1)))
        self.layout().setSpacing(8)  # type: ignore[union-attr]
        # The plot would otherwise ask for more height than a small screen has, and the page would scroll.
        self.heatmap.setSizePolicy(QSizePolicy.Policy.Preferred, QSizePolicy.Policy.Ignored)
        self.heatmap.setMinimumHeight(self.fontMetrics().height() * 14)
        self.heatmap.grid.hide()
        self.heatmap.index.hide()
        self.table.show_rows([], self._columns())
        self.show_comparison(None)

        QShortcut(QKeySequence.StandardKey.Find, self, self.search.setFocus)
        self.bars.chosen.connect(self._follow_block)
        self.kinds.chosen.connect(self._list)
        self.search.textChanged.connect(self._list)
        self.table.moved.connect(self._inspect)
        self.sides.chosen.connect(self._draw)

    def show_files(self, names: Mapping[Path, str], before: Path | None, after: Path | None) -> None:
        self._paths = list(names)
        for box, path in ((self.before, before), (self.after, after)):
            with QSignalBlocker(box):
                box.clear()
                box.addItems([*map(printable, names.values()), ANOTHER_FILE])
                box.setCurrentIndex(self._paths.index(path) if path in self._paths else -1)

    def show_comparison(self, compared: Compared | None) -> None:
        self.compared = compared
        self.results.setVisible(compared is not None)
        self.show_doubts(compared.comparison.findings if compared else ())
        self.bars.show_blocks(compared.synopsis.blocks if compared else ())
        self._follow_block()

    def show_doubts(self, findings: Sequence[Finding]) -> None:
        self.doubts.fill(*(check_line(finding.severity, finding.heading, finding.detail) for finding in findings))
        self.doubts.setVisible(bool(findings))

    def _pair(self) -> list[Path | None]:
        places = (box.currentIndex() for box in (self.before, self.after))
        return [self._paths[place] if 0 <= place < len(self._paths) else None for place in places]

    def _columns(self) -> list[Column]:
        return [
            Column("Tensor", lambda pair: pair.name, lambda pair: natural_order(pair.name), paint=_paint_name),
            Column("Shape", _shape, lambda pair: pair.tensor.count, 12, largest_first=True),
            Column("Change", _change, _rank, 14, largest_first=True, paint=self._paint_change, tip=_figures),
            Column("Largest", _largest, lambda pair: pair.largest, 8, is_number=True, largest_first=True),
        ]

    def _follow_block(self) -> None:
        whole = self.compared.lists if self.compared else _lists_of(())
        lists = self._lists = _lists_of(self.bars.block.pairs) if self.bars.block else whole
        self.kinds.set_texts([f"{name} ({len(pairs):,})" for name, pairs in lists.items()])
        with QSignalBlocker(self.kinds):
            self.kinds.setCurrentIndex(0 if lists["Different"] else 1)
        self._list()

    def _list(self) -> None:
        wanted = self.search.text().strip().casefold()
        pairs = list(self._lists.values())[self.kinds.currentIndex()]
        self.table.show_rows([pair for pair in pairs if wanted in pair.name.casefold()] if wanted else pairs)
        if self.table.current is None and self.table.shown:
            # A matrix makes a better first picture than a bias.
            first = next((pair for pair in self.table.shown[:8] if len(pair.tensor.shape) > 1), self.table.shown[0])
            self.table.go_to(first.name)

    def _inspect(self) -> None:
        pair = self.table.current
        if pair is self._inspected:
            return
        self._inspected = pair
        self.tensor_name.setText(printable(pair.name) if pair else "")
        self.story.clear()
        with QSignalBlocker(self.sides):
            shown = (pair.outcome is Outcome.CHANGED, bool(pair.before), bool(pair.after)) if pair else (True,) * 3
            for place, is_possible in enumerate(shown):
                self.sides.setTabEnabled(place, is_possible)
            self.sides.setCurrentIndex(next(place for place in (DIFFERENCE, AFTER, BEFORE) if shown[place]))
        self._draw()
        if pair:
            self.background("gap", partial(describe_gap, pair), self.story.setText)

    def _draw(self) -> None:
        pair = self._inspected
        tensor = None
        if pair and self.sides.currentIndex() != DIFFERENCE:
            tensor = pair.before if self.sides.currentIndex() == BEFORE else pair.after
        elif pair and pair.before and pair.after:
            tensor = gap_of(pair.before, pair.after)
        self.heatmap.show_tensor(as_matrix(tensor) if tensor and is_measurable(tensor) else tensor)

    def _toggle_numbers(self) -> None:
        is_shown = self.heatmap.grid.isHidden()
        self.heatmap.grid.setVisible(is_shown)
        self.heatmap.index.setVisible(is_shown)
        self.numbers.setText("Hide the numbers" if is_shown else "Show the numbers")

    def _paint_change(self, painter: QPainter, area: QRect, pair: TensorPair) -> None:
        if pair.non_finite:
            painter.setPen(tone("error"))
        elif self.compared and pair.outcome is Outcome.CHANGED and pair.relative is not None:
            paint_meter(
                painter, area.adjusted(0, 0, -area.width() * 3 // 5, 0), pair.relative / self.compared.full_meter
            )
        painter.drawText(area, Qt.AlignmentFlag.AlignVCenter | Qt.AlignmentFlag.AlignRight, _change(pair))


def _paint_name(painter: QPainter, area: QRect, pair: TensorPair) -> None:
    """Shortens a name from the left, up to the number of its layer, and only then in the middle."""
    metrics = painter.fontMetrics()
    name = printable(pair.name[:300])
    if metrics.horizontalAdvance(name) > area.width():
        name = _BEFORE_THE_NUMBER.sub("…", name)
    shown = metrics.elidedText(name, Qt.TextElideMode.ElideMiddle, area.width())
    painter.drawText(area, Qt.AlignmentFlag.AlignVCenter, shown)


def _shape(pair: TensorPair) -> str:
    shapes = dict.fromkeys(tensor.shape for tensor in (pair.before, pair.after) if tensor)
    return " → ".join("×".join(map(str, shape)) or "scalar" for shape in shapes)


def _change(pair: TensorPair) -> str:
    if pair.non_finite:
        return "NaN or infinity"
    if pair.outcome is not Outcome.CHANGED:
        return pair.outcome.name.capitalize()
    return in_share(pair.relative) or "From zero"


def _rank(pair: TensorPair) -> float | None:
    """Puts first what no figure can express. A counter of batches grows without bound, and so comes last."""
    if pair.non_finite or pair.outcome not in (Outcome.CHANGED, Outcome.IDENTICAL):
        return math.inf
    return None if pair.tensor.dtype.kind == "int" else pair.relative


def _largest(pair: TensorPair) -> str:
    return f"{pair.largest:.3g}" if pair.largest else ""


def _figures(pair: TensorPair) -> str:
    dtypes = dict.fromkeys(tensor.dtype.name for tensor in (pair.before, pair.after) if tensor)
    cosine = f"The cosine is {figure(pair.cosine)}. " if pair.cosine is not None else ""
    return f"{cosine}The dtype is {', and then '.join(dtypes)}."
