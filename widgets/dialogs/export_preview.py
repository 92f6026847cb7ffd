"""Asks what an export is for, and shows its form beside a preview."""

import os
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import count
from pathlib import Path

from PySide6.QtCore import QTimer, Signal
from PySide6.QtWidgets import QComboBox, QWidget

from ...engine.base.frozen import frozen
from ...engine.base.wording import printable
from ...engine.export.writers.registry import WRITERS
from ..common.controls import (
    STRETCH,
    Action,
    ShortLabel,
    Tile,
    column,
    field,
    heading,
    label,
    named,
    panel,
    refill,
    row,
    scrolling,
    size_within_screen,
)
from ..views.export.preview_panel import Preview, PreviewPanel
from .export_dialog import EVERYTHING, WEIGHTS, ExportChoice, ExportDialog, form_label


@frozen()
class Purpose:
    """One card of the dialog. `subtitle` stands on the card, and `summary` says what it delivers."""

    title: str
    subtitle: str
    summary: str
    format: str | None
    suffix: str  # A folder's is a slash.
    ending: str = "-fixed"  # This follows the source's name in the suggested one.
    weights_only: bool = True
    dtype: str | None = None
    is_preset: bool = True  # It only fills in the form for a file of weights. Any other purpose hides that form.
    keep_objects: bool = False
    nest: str | None = None
    takes_input: bool = False
    needs: str = ""  # This sentence says what is lacking, while the purpose cannot be met.

    @property
    def as_folder(self) -> bool:
        return self.suffix == "/"


def free_name(stem: str, suffix: str) -> str:
    """Returns the stem with its suffix, numbered if that name is taken."""
    names = (f"{stem}{suffix}" if number == 1 else f"{stem}-{number}{suffix}" for number in count(1))
    return next(name for name in names if not os.path.lexists(os.path.expanduser(name).rstrip("/")))


class PurposeExportDialog(ExportDialog):
    edited = Signal()  # The app answers with `show_preview`.

    def __init__(self, parent: QWidget, stem: Path, purposes: Sequence[Purpose], weight_sets: Sequence[str]) -> None:
        """Builds the dialog. Names are suggested from `stem`, a path without a suffix."""
        self.purposes = purposes
        self.weight_sets = weight_sets
        self.ticks: dict[str, bool] = {}  # This holds the user's answer to each offer.
        self.preview: Preview | None = None
        self._stem = stem
        self._is_named_by_user = False
        self._whole: Purpose | None = None  # This is the chosen purpose, if it is no preset.
        super().__init__(parent, stem, "torch")
        self._pause = QTimer(self, singleShot=True, interval=120)
        self._pause.timeout.connect(self.edited)
        for box in (self.format, self.contents, self.dtype, self.weights):
            box.currentIndexChanged.connect(self._on_edit)
        for edit in (self.path, self.shards, self.model_input):
            edit.textChanged.connect(self._on_edit)
        self.format.activated.connect(self._keep_name_free)
        self.overwrite.toggled.connect(self._on_edit)
        self.panel.ticked.connect(self._tick)
        self.panel.way_on_taken.connect(self._leave_for)

    @property
    def is_previewed(self) -> bool:
        return self.preview is not None

    @property
    def choice(self) -> ExportChoice:
        choice = super().choice
        if purpose := self._whole:
            choice = ExportChoice(
                choice.out,
                purpose.format,
                overwrite=choice.overwrite,
                verify=choice.verify,
                as_folder=choice.as_folder,
                weights_only=purpose.weights_only,
                keep_objects=purpose.keep_objects,
                nest=purpose.nest,
                model_input=(purpose.takes_input and self.model_input.text().strip()) or None,
            )
        is_one_of_several = choice.weights_only and len(self.weight_sets) > 1
        return replace(choice, weights=self.weights.currentData() if is_one_of_several else None)

    @property
    def purpose(self) -> Purpose | None:
        """Returns the purpose that the form amounts to."""
        if self._whole:
            return self._whole
        choice = self.choice
        matching = [
            purpose
            for purpose in self.purposes
            if purpose.is_preset
            and (purpose.format, purpose.weights_only) == (choice.to, choice.weights_only)
            and purpose.as_folder == choice.as_folder
            and purpose.dtype in (None, choice.dtype)
        ]
        return max(matching, key=lambda purpose: purpose.dtype is not None, default=None)

    def arrange(self, note: str) -> None:
        self.tiles = {purpose.title: self._tile(purpose) for purpose in self.purposes}
        cards = scrolling("Purposes")
        cards.setFixedWidth(self.fontMetrics().height() * 16)
        refill(cards, panel(*self.tiles.values(), STRETCH))
        self.weights = named(QComboBox(), "Set of weights")
        for name in self.weight_sets:
            self.weights.addItem(printable(name or "the top level"), name)
        self.model_input = field("Input", "Automatic, or 1x3x224x224")
        self.form.insertRow(2, form_label("&Weights", self.weights), self.weights)
        self.form.insertRow(5, form_label("&Input", self.model_input), self.model_input)
        self.title = label(scale=1.25, bold=True, wrap=False)
        self.promise = label(muted=True)
        self.panel = PreviewPanel()
        self.summary = label(bold=True, wrap=False)
        body = row(column(self.form, STRETCH), self.panel)
        body.setStretch(0, 2)
        body.setStretch(1, 3)
        body.setSpacing(24)
        details = column(self.title, self.promise, self.place, body)
        details.setSpacing(10)
        details.setStretchFactor(body, 1)
        columns = row(column(heading("What is it for?"), cards), details)
        columns.setStretch(1, 1)
        columns.setSpacing(20)
        layout = self.lay_out(columns)
        layout.removeWidget(self.buttons)
        layout.addLayout(row(self.summary, self.buttons))
        size_within_screen(self, 1020, 600)
        self.path.setFocus()

    def use(self, purpose: Purpose) -> None:
        before = self.purpose
        self._whole = None if purpose.is_preset else purpose
        path = Path(self.path.text().strip())
        own_stem = str(path if self.as_folder or not path.name else path.with_suffix(""))
        if purpose.is_preset:
            self.format.setCurrentIndex(self.format.findData(purpose.format))
            self.contents.setCurrentIndex(WEIGHTS if purpose.weights_only else EVERYTHING)
            if purpose.dtype or any(one.dtype == self.dtype.currentText() for one in self.purposes if one is before):
                self.dtype.setCurrentIndex(max(self.dtype.findText(purpose.dtype or ""), 0))
        if self._is_named_by_user:
            self.path.setText(own_stem + purpose.suffix)
        else:
            self.path.setText(free_name(f"{self._stem}{purpose.ending}", purpose.suffix))
        self._on_edit()

    def restore(self, purpose: Purpose | None, choice: ExportChoice) -> None:
        """Fills the form in as it was left, but never with a taken name or with leave to replace a file."""
        if purpose:
            self.use(purpose)
        suggested = self.path.text()
        if not self._whole:
            self.format.setCurrentIndex(self.format.findData(choice.to))
            self.contents.setCurrentIndex(WEIGHTS if choice.weights_only else EVERYTHING)
            self.dtype.setCurrentIndex(max(self.dtype.findText(choice.dtype or ""), 0))
            self.shards.setText(choice.shard_size)
        self.verify.setChecked(choice.verify)
        self.weights.setCurrentIndex(max(self.weights.findData(choice.weights), 0))
        self.model_input.setText(choice.model_input or "")
        self._is_named_by_user = not str(choice.out).startswith(str(self._stem))
        is_free = not os.path.lexists(choice.out)
        if purpose and not self._is_named_by_user and not is_free:
            self.path.setText(suggested)
        else:
            self.path.setText(f"{choice.out}/" if choice.as_folder else str(choice.out))
            self._free_the_name()
        self._on_edit()

    def follow_path(self, text: str) -> None:
        """Chooses the purpose that a typed suffix, such as .onnx, belongs to."""
        self._is_named_by_user = True
        suffix = Path(text).suffix.lower()
        if self._whole and (suffix == self._whole.suffix or self._whole.keep_objects or self._whole.as_folder):
            return
        writers = [writer for writer in WRITERS.values() if suffix and suffix in writer.suffixes]
        programs = [writer.name for writer in writers if writer.needs_model]
        stays = self._whole and any(writer.name == self._whole.format for writer in writers)
        if writers and not stays:
            self._whole = next((purpose for purpose in self.purposes if purpose.format in programs), None)
            super().follow_path(text)
            self._on_edit()

    def show_preview(self, preview: Preview) -> None:
        if self._pause.isActive():  # The form has changed since.
            return
        self.preview = preview
        self.panel.show_preview(preview)
        self.summary.setText(preview.summary)
        self.confirm.setEnabled(not preview.obstacles)

    def _tile(self, purpose: Purpose) -> Tile:
        subtitle = ShortLabel(printable(purpose.subtitle), scale=0.88, muted=True)
        words = column(ShortLabel(printable(purpose.title), bold=True), subtitle)
        words.setSpacing(1)
        tile = Tile(printable(f"{purpose.title}: {purpose.summary}"), words)
        tile.content.setContentsMargins(12, 6, 8, 6)
        tile.setCheckable(True)
        tile.clicked.connect(partial(self.use, purpose))
        return tile

    def _keep_name_free(self) -> None:
        if not self._is_named_by_user:
            self._free_the_name()

    def _free_the_name(self) -> None:
        path = Path(self.path.text())
        suffix = "/" if self.as_folder else path.suffix
        self.path.setText(free_name(str(path).removesuffix(suffix), suffix))

    def _tick(self, code: str, is_accepted: bool) -> None:
        self.ticks[code] = is_accepted
        self._wait_for_preview()

    def _leave_for(self, action: Action) -> None:
        self.reject()
        action.run()

    def _on_edit(self) -> None:
        purpose = self.purpose
        for title, tile in self.tiles.items():
            tile.setChecked(purpose is not None and purpose.title == title)
        self.title.setText(printable(purpose.title if purpose else "Your own settings"))
        self.promise.setText(printable(purpose.summary if purpose else "The preview says what will be written."))
        for control in (self.format, self.contents, self.dtype, self.shards):
            self.form.setRowVisible(control, self._whole is None)
        self.form.setRowVisible(self.weights, self.choice.weights is not None)
        self.form.setRowVisible(self.model_input, bool(self._whole and self._whole.takes_input))
        self._wait_for_preview()

    def _wait_for_preview(self) -> None:
        self.preview = None
        self.summary.setText("Working out the preview…")
        is_lacking = bool(self.purpose and self.purpose.needs)
        self.confirm.setEnabled(bool(Path(self.path.text()).name) and not is_lacking)
        self._pause.start()
