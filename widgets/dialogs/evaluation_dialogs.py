"""Asks for the data of an evaluation, and for how it is to be prepared."""

from pathlib import Path

from PySide6.QtWidgets import QComboBox, QFormLayout, QSpinBox, QWidget

from ...engine.base.findings import Refusal
from ...engine.base.frozen import frozen
from ...engine.base.wording import counted, printable
from ...engine.tasks.run.evaluate import Data, parse_image_size, parse_normalization
from ..common.controls import (
    Dialog,
    button,
    choose_path,
    field,
    label,
    named,
    row,
)

AUTOMATIC = "As the model states it"


@frozen()
class EvaluationForm:
    """Holds the fields as they were typed."""

    path: str = ""
    size: str = ""
    normalize: str = ""
    batch_size: int = 64

    def data(self) -> Data:
        normalize = parse_normalization(self.normalize) if self.normalize else None
        size = parse_image_size(self.size) if self.size else None
        return Data(Path(self.path).expanduser(), normalize, self.batch_size, size)


class EvaluateDialog(Dialog):
    def __init__(self, parent: QWidget, count: int, models: str, last: EvaluationForm) -> None:
        super().__init__(parent, f"Evaluate {counted(count, 'checkpoint')}", "Evaluate", 680)
        self.data = field("Data", "A folder with a subfolder of images for each class, or an .npz", last.path)
        self.image_size = field("Image size", f"{AUTOMATIC}; or 224, or 32x128", last.size)
        self.normalize = named(QComboBox(editable=True), "Mean and standard deviation")
        self.normalize.addItems(["", "imagenet", "0.5, 0.5", "0.1307, 0.3081", "0, 255"])
        self.normalize.setCurrentText(last.normalize)
        editor = self.normalize.lineEdit()
        assert editor
        editor.setPlaceholderText(f"{AUTOMATIC}; or mean, std; or three of each")
        self.batch = named(QSpinBox(minimum=1, maximum=1 << 20, value=last.batch_size), "Batch size")
        self.problem = label()
        folder = button("Folder…", lambda: choose_path(self, "The images", self.data.setText, "folder"))
        arrays = button("Arrays…", lambda: choose_path(self, "An .npz with arrays x and y", self.data.setText))
        form = QFormLayout()
        form.addRow("Model", label(printable(models)))
        form.addRow("Data", row(self.data, folder, arrays))
        form.addRow("Image &size", self.image_size)
        form.addRow("&Normalize", self.normalize)
        form.addRow("&Batch size", self.batch)
        note = "The result says how the images were prepared. A file with changes is scored before and after them."
        self.note = label(note, muted=True)
        self.lay_out(form, self.problem, self.note)
        for changed in (self.data.textChanged, self.image_size.textChanged, self.normalize.currentTextChanged):
            changed.connect(self._check)
        self._check()
        self.data.setFocus()

    @property
    def form(self) -> EvaluationForm:
        texts = self.data.text(), self.image_size.text(), self.normalize.currentText()
        path, size, normalize = (text.strip() for text in texts)
        return EvaluationForm(path, size, normalize, self.batch.value())

    def _check(self) -> None:
        try:
            self.form.data()
        except Refusal as refusal:
            self.problem.setText(printable(refusal.findings[0].detail))
        else:
            self.problem.clear()
        self.confirm.setEnabled(bool(self.form.path) and not self.problem.text())
