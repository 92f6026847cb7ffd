"""The export of one file: chosen by purpose, with a preview of just what will be written and what will not."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

from PySide6.QtCore import QTimer, Signal
from PySide6.QtWidgets import QBoxLayout, QCheckBox, QComboBox, QWidget

from ...engine.base.findings import Finding
from ...engine.base.wording import in_bytes, printable
from ...engine.export.writers.registry import WRITERS
from ..common.controls import (
    STRETCH,
    Tile,
    column,
    heading,
    label,
    literal,
    named,
    panel,
    refill,
    row,
    scrolling,
    size_within_screen,
    tooltip,
)
from ..common.marks import marked
from ..views.diagnosis.file_summary import figure_row
from .export_dialog import EVERYTHING, OBJECTS, WEIGHTS, ExportChoice, ExportDialog

MOST_LINES = 40
Line = tuple[str, str]  # a state, and its text


class Purpose(NamedTuple):
    title: str
    subtitle: str
    format: str
    weights_only: bool = True
    as_folder: bool = False


@dataclass(frozen=True)
class Preview:
    obstacles: Sequence[Finding] = ()
    warnings: Sequence[Line] = ()
    sizes: Mapping[str, int] = field(default_factory=dict)
    changes: Sequence[Line] = ()
    left_out: Sequence[Line] = ()
    offers: Sequence[Finding] = ()  # fixes that the export applies only if they are ticked
    accepted: Sequence[str] = ()  # the codes of those that are
    summary: str = ""


class PurposeExportDialog(ExportDialog):
    edited = Signal()  # the app answers with `show_preview`

    def __init__(
        self, parent: QWidget, out: Path, purposes: Sequence[Purpose], weight_sets: Sequence[str], has_objects: bool
    ) -> None:
        """`out` has no suffix."""
        self.purposes = purposes
        self.weight_sets = weight_sets
        self.ticks: dict[str, bool] = {}  # what the user said to each offer
        self.preview: Preview | None = None
        self.offers: dict[str, QCheckBox] = {}
        super().__init__(parent, out.with_name(f"{out.name}.pt"), "torch", "", has_objects)
        self._pause = QTimer(self, singleShot=True, interval=120)
        self._pause.timeout.connect(self.edited)
        for box in (self.format, self.contents, self.dtype, self.weights):
            box.currentIndexChanged.connect(self._on_edit)
        for edit in (self.path, self.shards):
            edit.textChanged.connect(self._on_edit)
        self.overwrite.toggled.connect(self._on_edit)

    @property
    def is_previewed(self) -> bool:
        return self.preview is not None

    @property
    def choice(self) -> ExportChoice:
        choice = super().choice
        is_chosen = choice.weights_only and len(self.weight_sets) > 1
        return replace(choice, weights=self.weights.currentData() if is_chosen else None)

    @property
    def purpose(self) -> Purpose | None:
        """The one that the form amounts to."""
        choice = self.choice
        settings = (choice.to, choice.weights_only, choice.as_folder)
        matching = (one for one in self.purposes if (one.format, one.weights_only, one.as_folder) == settings)
        return None if choice.keep_objects else next(matching, None)

    def arrange(self, note: str) -> None:
        self.tiles: dict[str, Tile] = {}
        for purpose in self.purposes:
            words = column(
                label(purpose.title, bold=True, wrap=False), label(purpose.subtitle, scale=0.88, wrap=False, muted=True)
            )
            words.setSpacing(1)
            tile = Tile(f"For {purpose.title}: {purpose.subtitle}", words)
            tile.setCheckable(True)
            tile.clicked.connect(partial(self.use, purpose))
            self.tiles[purpose.title] = tile
        self.weights = named(QComboBox(), "Set of weights")
        for name in self.weight_sets:
            self.weights.addItem(printable(name or "the top level"), name)
        self.form.insertRow(2, "&Weights", self.weights)
        self.area = scrolling("Preview")
        self.summary = label(bold=True, wrap=False)
        body = row(column(self.form, STRETCH), self.area)
        body.setStretch(0, 2)
        body.setStretch(1, 3)
        body.setSpacing(24)
        layout = self.lay_out(heading("For"), row(*self.tiles.values()), self.place, body)
        layout.setStretchFactor(body, 1)
        layout.removeWidget(self.buttons)
        layout.addLayout(row(self.summary, self.buttons))
        size_within_screen(self, 860, 520)
        self.path.setFocus()

    def use(self, purpose: Purpose) -> None:
        path = Path(self.path.text())
        stem = str(path if self.as_folder or not path.name else path.with_suffix(""))
        self.contents.setCurrentIndex(WEIGHTS)
        self.format.setCurrentIndex(self.format.findData(purpose.format))
        self.contents.setCurrentIndex(WEIGHTS if purpose.weights_only else EVERYTHING)
        self.path.setText(stem + ("/" if purpose.as_folder else WRITERS[purpose.format].suffix))
        self._on_edit()

    def restore(self, choice: ExportChoice) -> None:
        """All but the leave to replace a file, which is given anew each time."""
        self.format.setCurrentIndex(self.format.findData(choice.to))
        self.contents.setCurrentIndex(
            OBJECTS if choice.keep_objects else WEIGHTS if choice.weights_only else EVERYTHING
        )
        self.dtype.setCurrentText(choice.dtype or "")
        self.shards.setText(choice.shard_size)
        self.verify.setChecked(choice.verify)
        self.weights.setCurrentIndex(max(self.weights.findData(choice.weights), 0))
        self.path.setText(f"{choice.out}/" if choice.as_folder else str(choice.out))
        self._on_edit()

    def show_preview(self, preview: Preview) -> None:
        if self._pause.isActive():  # the form has changed since
            return
        self.preview = preview
        items: list[QWidget | QBoxLayout] = []
        if preview.obstacles:
            items.append(_section("Cannot be exported yet"))
            items += _lines([("error", finding.summary) for finding in preview.obstacles])
        items += _lines(preview.warnings)
        if preview.sizes:
            items += [_section("Written"), *(figure_row(name, in_bytes(size)) for name, size in preview.sizes.items())]
        if not preview.obstacles:
            items += [_section("Changes: exactly these"), *_lines(preview.changes)]
            if not preview.changes and not preview.accepted:
                items += _lines([("info", "None")])
        had_focus = [code for code, box in self.offers.items() if box.hasFocus()]
        self.offers = {
            finding.code: self._offer(finding, finding.code in preview.accepted) for finding in preview.offers
        }
        for finding in {offer.code: offer for offer in preview.offers}.values():
            reason = label(printable(finding.title[:600]), muted=True)  # apart, since a tick box cannot wrap
            reason.setIndent(24)
            items += [self.offers[finding.code], reason]
        if not preview.obstacles:
            items += [_section("Left out"), *_lines(preview.left_out or [("info", "Nothing")])]
        refill(self.area, panel(*items, STRETCH))
        for code in self.offers.keys() & had_focus:
            self.offers[code].setFocus()
        self.summary.setText(preview.summary)
        self.confirm.setEnabled(not preview.obstacles)

    def wait_for_preview(self) -> None:
        self.preview = None
        self.summary.setText("Working out the preview…")
        self.confirm.setEnabled(bool(Path(self.path.text()).name))
        self._pause.start()

    def _offer(self, finding: Finding, accepted: bool) -> QCheckBox:
        assert finding.fix
        box = QCheckBox(literal(printable(finding.fix.title[:60])))
        box.setAccessibleDescription(printable(finding.title))
        box.setToolTip(tooltip("\n".join([finding.summary, *finding.fix.evidence[:20]])))
        box.setChecked(accepted)
        box.toggled.connect(partial(self._tick, finding.code))
        return box

    def _tick(self, code: str, accepted: bool) -> None:
        self.ticks[code] = accepted
        self.wait_for_preview()

    def _on_edit(self) -> None:
        purpose = self.purpose
        for title, tile in self.tiles.items():
            tile.setChecked(purpose is not None and purpose.title == title)
        self.form.setRowVisible(self.weights, self.choice.weights is not None)
        self.wait_for_preview()


def _section(title: str) -> QWidget:
    made = heading(title)
    made.setContentsMargins(0, 8, 0, 0)
    return made


def _lines(lines: Sequence[Line]) -> list[QBoxLayout]:
    shown = [marked(state, printable(text[:600])) for state, text in lines[:MOST_LINES]]
    if len(lines) > MOST_LINES:
        shown.append(marked("info", f"… and {len(lines) - MOST_LINES:,} more"))
    return shown
