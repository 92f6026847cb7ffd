"""Asks where an export is written, in which format, and what it keeps."""

import os
from pathlib import Path

from PySide6.QtCore import Signal
from PySide6.QtWidgets import QCheckBox, QComboBox, QFormLayout, QLabel, QWidget

from ...engine.base.frozen import frozen
from ...engine.export.writers.registry import WRITERS, writers_of_suffix
from ..common.controls import Dialog, button, choose_path, field, label, named, row

DTYPES = ("As they are", "float32", "float16", "bfloat16", "float8_e4m3fn", "float8_e5m2")
CONTENTS = ("Everything in the file", "The weights alone")
EVERYTHING, WEIGHTS = range(2)


@frozen()
class ExportChoice:
    out: Path
    to: str | None
    overwrite: bool = False
    verify: bool = True
    as_folder: bool = False
    weights_only: bool = False
    keep_objects: bool = False
    dtype: str | None = None
    shard_size: str = ""
    weights: str | None = None  # This names one of several sets of weights.
    nest: str | None = None
    model_input: str | None = None


def form_label(text: str, control: QWidget) -> QLabel:
    """Returns a label as high as its control. The form's own labels stand above the middle of a padded one."""
    made = QLabel(text)
    made.setBuddy(control)
    made.setMinimumHeight(made.fontMetrics().height() + 14)
    return made


class ExportDialog(Dialog):
    """The form for a file of weights."""

    chosen = Signal(object)

    def __init__(self, parent: QWidget, out: Path, form: str, note: str = "") -> None:
        super().__init__(parent, "Export", "Export")
        self.path = field("Export to", text=str(out))
        self.shards = field("Shard size", "One file, or such as 2GB")
        self.format = named(QComboBox(), "Format")
        for writer in WRITERS.values():
            if not writer.summary:  # The others are more than a file of weights, and have cards of their own.
                self.format.addItem(writer.title, writer.name)
        self.format.setCurrentIndex(self.format.findData(form))
        self.contents = named(QComboBox(), "Keep")
        self.contents.addItems(CONTENTS)
        self.dtype = named(QComboBox(), "Floats")
        self.dtype.addItems(DTYPES)
        self.verify = QCheckBox("&Check it with the real framework")
        self.verify.setChecked(True)
        self.overwrite = QCheckBox("&Replace a file of the same name")
        self.place = row(self.path, button("&Browse…", self._browse))
        self.form = QFormLayout()
        self.form.setSpacing(10)
        self.form.addRow(form_label("&Format", self.format), self.format)
        self.form.addRow(form_label("&Keep", self.contents), self.contents)
        self.form.addRow(form_label("Fl&oats", self.dtype), self.dtype)
        self.form.addRow(form_label("&Shards", self.shards), self.shards)
        self.form.addRow(self.verify)
        self.form.addRow(self.overwrite)
        self.arrange(note)
        self.format.currentIndexChanged.connect(self._follow_format)
        self.path.textEdited.connect(self.follow_path)
        self.path.textChanged.connect(lambda text: self.confirm.setEnabled(bool(Path(text).name)))
        self.accepted.connect(lambda: self.chosen.emit(self.choice))
        self._offer_contents()

    @property
    def as_folder(self) -> bool:
        return self.path.text().strip().endswith(("/", "\\"))

    @property
    def choice(self) -> ExportChoice:
        return ExportChoice(
            Path(os.path.expanduser(self.path.text().strip())),
            self.format.currentData(),
            overwrite=self.overwrite.isChecked(),
            verify=self.verify.isChecked(),
            as_folder=self.as_folder,
            weights_only=self.contents.currentIndex() == WEIGHTS,
            dtype=self.dtype.currentText() if self.dtype.currentIndex() else None,
            shard_size=self.shards.text().strip(),
        )

    def arrange(self, note: str) -> None:
        self.form.insertRow(0, "File", self.place)
        self.lay_out(self.form, label(note or "Your own file is never changed.", muted=True))

    def follow_path(self, text: str) -> None:
        """Chooses the format that the typed suffix means, unless the present format has that suffix too."""
        names = [writer.name for writer in writers_of_suffix(Path(text).suffix) if not writer.summary]
        if names and self.format.currentData() not in names:
            self.format.setCurrentIndex(self.format.findData(names[0]))

    def _browse(self) -> None:
        def chosen(path: str) -> None:
            self.path.setText(f"{path}/" if self.as_folder else path)
            self.path.textEdited.emit(self.path.text())
            if not self.as_folder:
                self.overwrite.setChecked(Path(path).exists())  # The file dialog has asked already.

        choose_path(self, "Export to", chosen, "folder" if self.as_folder else "save", self.path.text())

    def _follow_format(self) -> None:
        path = Path(self.path.text())
        writer = WRITERS[self.format.currentData()]
        if path.name and path.suffix and path.suffix not in writer.suffixes and not self.as_folder:
            self.path.setText(str(path.with_suffix(writer.suffix)))
        self._offer_contents()

    def _offer_contents(self) -> None:
        writer = WRITERS[self.format.currentData()]
        holds_only_weights = writer.flat and not writer.holds_text
        if holds_only_weights:
            self.contents.setCurrentIndex(WEIGHTS)
        self.contents.setEnabled(not holds_only_weights)
