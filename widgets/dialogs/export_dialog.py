"""The form of an export: where to write, in which format, and what to keep."""

from dataclasses import dataclass
from pathlib import Path

from PySide6.QtCore import Signal
from PySide6.QtWidgets import QCheckBox, QComboBox, QFormLayout, QWidget

from ...engine.export.writers.registry import WRITERS
from ..common.controls import Dialog, button, choose_path, field, label, named, row

DTYPES = ("As they are", "float32", "float16", "bfloat16", "float8_e4m3fn", "float8_e5m2")
CONTENTS = ("Everything in the record", "The weights alone", "The objects as they are; device tags only")
EVERYTHING, WEIGHTS, OBJECTS = range(3)
_FORMATS = {".safetensors": "safetensors", ".npz": "npz", ".pt": "torch"}


@dataclass(frozen=True)
class ExportChoice:
    out: Path
    to: str
    weights_only: bool
    keep_objects: bool
    dtype: str | None
    shard_size: str
    overwrite: bool
    verify: bool
    as_folder: bool = False
    weights: str | None = None  # which of several sets
    accept: tuple[str, ...] = ()  # the codes of fixes that were ticked


class ExportDialog(Dialog):
    chosen = Signal(object)

    def __init__(self, parent: QWidget, out: Path, form: str, note: str = "", has_objects: bool = False) -> None:
        super().__init__(parent, "Export", "Export")
        self.path = field("Export to", text=str(out))
        self.shards = field("Shard size", "One file; or a size such as 2GB")
        self.format = named(QComboBox(), "Format")
        for writer in WRITERS.values():
            self.format.addItem(writer.title, writer.name)
        self.format.setCurrentIndex(self.format.findData(form))
        self.contents = named(QComboBox(), "Keep")
        self.contents.addItems(CONTENTS if has_objects else CONTENTS[:OBJECTS])
        self.dtype = named(QComboBox(), "Floats")
        self.dtype.addItems(DTYPES)
        self.verify = QCheckBox("&Prove it with the real framework")
        self.verify.setChecked(True)
        self.overwrite = QCheckBox("&Replace what has that name")
        self.place = row(self.path, button("&Browse…", self._browse))
        self.form = QFormLayout()
        self.form.setSpacing(10)
        self.form.addRow("&Format", self.format)
        self.form.addRow("&Keep", self.contents)
        self.form.addRow("Fl&oats", self.dtype)
        self.form.addRow("&Shards", self.shards)
        self.form.addRow(self.verify)
        self.form.addRow(self.overwrite)
        self.arrange(note)
        self.format.currentIndexChanged.connect(self._follow_format)
        self.path.textEdited.connect(self._follow_path)
        self.path.textChanged.connect(lambda text: self.confirm.setEnabled(bool(Path(text).name)))
        self.contents.currentIndexChanged.connect(self._enable)
        self.accepted.connect(lambda: self.chosen.emit(self.choice))
        self._enable()

    @property
    def as_folder(self) -> bool:
        return self.path.text().endswith(("/", "\\"))

    @property
    def choice(self) -> ExportChoice:
        out = Path(self.path.text().strip()).expanduser()
        overwrite = self.overwrite.isChecked()
        verify = self.verify.isChecked()
        if self.contents.currentIndex() == OBJECTS:
            return ExportChoice(out, "torch", False, True, None, "", overwrite, verify)
        dtype = self.dtype.currentText() if self.dtype.currentIndex() else None
        weights_only = self.contents.currentIndex() == WEIGHTS
        shard_size = self.shards.text().strip()
        form = self.format.currentData()
        return ExportChoice(out, form, weights_only, False, dtype, shard_size, overwrite, verify, self.as_folder)

    def arrange(self, note: str) -> None:
        self.form.insertRow(0, "File", self.place)
        self.lay_out(self.form, label(note or "The source is never changed.", muted=True))

    def _browse(self) -> None:
        def chosen(path: str) -> None:
            if self.as_folder:
                self.path.setText(f"{path}/")
                return
            self.path.setText(path)
            self._follow_path(path)
            self.overwrite.setChecked(Path(path).exists())  # the file dialog has asked

        choose_path(self, "Export to", chosen, "folder" if self.as_folder else "save", self.path.text())

    def _follow_format(self) -> None:
        path = Path(self.path.text())
        if path.name and path.suffix and not self.as_folder:
            self.path.setText(str(path.with_suffix(WRITERS[self.format.currentData()].suffix)))
        self._enable()

    def _follow_path(self, text: str) -> None:
        if name := _FORMATS.get(Path(text).suffix):
            self.format.setCurrentIndex(self.format.findData(name))

    def _enable(self) -> None:
        is_bare = self.format.currentData() in ("safetensors", "npz")
        if is_bare:
            self.contents.setCurrentIndex(WEIGHTS)
        self.contents.setEnabled(not is_bare)
        for box in (self.format, self.dtype, self.shards):
            box.setEnabled(self.contents.currentIndex() != OBJECTS)
