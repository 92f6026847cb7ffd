"""Where to export, in which format, and what to keep."""

from dataclasses import dataclass
from pathlib import Path

from PySide6.QtCore import Signal
from PySide6.QtWidgets import QCheckBox, QComboBox, QFormLayout, QWidget

from ...engine.export.writers.registry import WRITERS
from ..common.controls import Dialog, field, label, path_row

DTYPES = ("As they are", "float32", "float16", "bfloat16", "float8_e4m3fn", "float8_e5m2")
CONTENTS = (
    "Everything, optimizer state included",
    "The weights alone",
    "The objects as they are; change device tags only",
)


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


class ExportDialog(Dialog):
    chosen = Signal(object)

    def __init__(self, parent: QWidget, out: Path, form: str, note: str = "", has_objects: bool = False) -> None:
        super().__init__(parent, "Export", "Export")
        self.path, self.shards = field("File", text=str(out)), field("Shard size", "One file; or a size such as 2GB")
        self.format, self.contents, self.dtype = QComboBox(), QComboBox(), QComboBox()
        for writer in WRITERS.values():
            self.format.addItem(writer.title, writer.name)
        self.format.setCurrentIndex(self.format.findData(form))
        self.contents.addItems(CONTENTS[: 2 + has_objects])
        self.dtype.addItems(DTYPES)
        self.verify, self.overwrite = (
            QCheckBox("&Prove it with the real framework"),
            QCheckBox("&Replace a file of that name"),
        )
        self.verify.setChecked(True)
        self.form = QFormLayout()
        self.form.addRow("File", path_row(self.path, "Export to", "save"))
        for title, box in (
            ("&Format", self.format),
            ("&Keep", self.contents),
            ("Fl&oats", self.dtype),
            ("&Shards", self.shards),
        ):
            self.form.addRow(title, box)
        self.form.addRow("", self.verify)
        self.form.addRow("", self.overwrite)
        self.lay_out(self.form, label(note or "Safe fixes are applied too. The source is never changed."))
        self.format.currentIndexChanged.connect(self._follow_format)
        self.path.textEdited.connect(self._follow_path)
        self.path.textChanged.connect(lambda text: self.confirm.setEnabled(bool(Path(text).name)))
        self.contents.currentIndexChanged.connect(self._enable)
        self.accepted.connect(lambda: self.chosen.emit(self.choice))
        self._enable()

    @property
    def choice(self) -> ExportChoice:
        objects = self.contents.currentIndex() == 2 and self.contents.isEnabled()
        return ExportChoice(
            Path(self.path.text()).expanduser(),
            "torch" if objects else self.format.currentData(),
            self.contents.currentIndex() == 1,
            objects,
            self.dtype.currentText() if self.dtype.currentIndex() and not objects else None,
            "" if objects else self.shards.text().strip(),
            self.overwrite.isChecked(),
            self.verify.isChecked(),
        )

    def _follow_format(self) -> None:
        path = Path(self.path.text())
        if path.name and path.suffix:
            self.path.setText(str(path.with_suffix(WRITERS[self.format.currentData()].suffix)))
        self._enable()

    def _follow_path(self, text: str) -> None:
        names = {".safetensors": "safetensors", ".npz": "npz", ".pt": "torch"}
        if name := names.get(Path(text).suffix):
            self.format.setCurrentIndex(self.format.findData(name))

    def _enable(self) -> None:
        bare = self.format.currentData() in ("safetensors", "npz")
        if bare:
            self.contents.setCurrentIndex(1)
        self.contents.setEnabled(not bare)
        for box in (self.format, self.dtype, self.shards):
            box.setEnabled(self.contents.currentIndex() != 2)
