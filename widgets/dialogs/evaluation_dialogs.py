"""What an evaluation asks for, and its scores with how the input was prepared."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from PySide6.QtCore import Qt, Signal
from PySide6.QtWidgets import QComboBox, QFormLayout, QLayout, QSpinBox, QWidget

from ...engine.base.findings import Refusal, obstacles
from ...engine.base.wording import counted, figure, printable
from ...engine.tasks.run.evaluate import Data, Score, parse_image_size, parse_normalization
from ..common.controls import (
    STRETCH,
    Dialog,
    button,
    choose_path,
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
from ..common.files_table import Table
from ..common.marks import marked

AUTOMATIC = "As the model states it"
WORST_CLASSES = 8


@dataclass(frozen=True)
class EvaluationForm:
    """As it was typed."""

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
        self.lay_out(form, self.problem, label(note, muted=True))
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


class ScoresDialog(Dialog):
    again = Signal()

    def __init__(self, parent: QWidget, outcomes: Sequence[tuple[str, Score | Refusal]]) -> None:
        super().__init__(parent, "Evaluation", width=760)
        self.outcomes = outcomes
        self.table = Table("Scores", ["File", "Accuracy", "Loss", "Samples", "Note"])
        items = self.table.set_rows([[name, *_cells(outcome)] for name, outcome in outcomes])
        self.details = scrolling("About the selected score")
        self.details.setFocusPolicy(Qt.FocusPolicy.TabFocus)
        self.add_button("Change the input…", self._again)
        layout = self.lay_out(self.table, self.details)
        layout.setStretch(0, 2)
        layout.setStretch(1, 3)
        self.table.currentItemChanged.connect(self._describe)
        self.table.setCurrentItem(items[-1])
        size_within_screen(self, 900, 440)

    def _again(self) -> None:
        self.close()
        self.again.emit()

    def _describe(self) -> None:
        _, outcome = self.outcomes[self.table.currentIndex().row()]
        items: list[QWidget | QLayout] = []
        if isinstance(outcome, Refusal):
            findings = obstacles(outcome.findings) or outcome.findings
        else:
            findings = outcome.findings
            items += [heading("What the model was fed"), label(printable(outcome.preprocessing))]
            if outcome.classes:
                items += [heading("By class, the worst first"), label(printable(_by_class(outcome)))]
        warnings = [marked(finding.severity, printable(finding.summary)) for finding in findings]
        refill(self.details, panel(*warnings, *items, STRETCH))


def _cells(outcome: Score | Refusal) -> list[str]:
    if isinstance(outcome, Refusal):
        reason = (obstacles(outcome.findings) or outcome.findings)[0]
        return ["not run", "", "", f"✖ {reason.title}"]
    note = f"▲ {outcome.findings[0].title}" if outcome.findings else ""
    return [f"{outcome.accuracy * 100:.2f} %", figure(outcome.loss), figure(outcome.samples), note]


def _by_class(score: Score) -> str:
    tried = [one for one in score.classes if one["samples"]]
    tried.sort(key=lambda one: one["correct"] / one["samples"])
    parts = [f"{one['name']}: {one['correct']:,} of {one['samples']:,}" for one in tried[:WORST_CLASSES]]
    if len(tried) > WORST_CLASSES:
        parts.append(f"{len(tried) - WORST_CLASSES:,} more")
    return " · ".join(parts)
