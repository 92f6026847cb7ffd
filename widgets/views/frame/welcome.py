"""The empty window shows a large drop target, the usual jobs, recent files and an example."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

from PySide6.QtCore import Qt, Signal
from PySide6.QtWidgets import QFrame, QPushButton, QScrollArea, QWidget

from ....engine.base.wording import printable
from ...common.controls import STRETCH, ShortLabel, Tile, button, column, heading, label, literal, panel, row
from ...common.marks import Glyph

MOST_RECENT = 5
WIDEST = 58  # The page is at most so many lines of text wide.
INVITATION = "Drop a checkpoint, a model folder or a training run"
_JOBS = {
    "error": ("paste", "I have an error", "Paste it with Ctrl+V, then choose the file"),
    "convert": ("keys", "Convert", "To another format, library or precision"),
    "merge": ("merge", "Merge an adapter", "Fold a LoRA into its base model"),
    "run": ("curve", "Check a run", "Find the last good epoch, and average the best"),
}


class Welcome(QScrollArea):
    open_wanted = Signal(str)  # It carries the kind of file dialog to open.
    job_wanted = Signal(str)  # It carries a key of _JOBS, or "example".
    recent_chosen = Signal(object)

    def __init__(self) -> None:
        super().__init__(widgetResizable=True)
        self.setFocusPolicy(Qt.FocusPolicy.NoFocus)
        title = label("Checkpoint Doctor", scale=2.1, bold=True)
        promise = "Finds out why a checkpoint will not load, fixes it, and proves the fix."
        subtitle = label(f"{promise} It works offline, and never changes your file.", muted=True)
        self.invitation = label(INVITATION, scale=1.25, bold=True)
        formats = label("PyTorch · safetensors · MindSpore · GGUF · ONNX · Keras · and more", muted=True)
        for text in (title, subtitle, self.invitation, formats):
            text.setAlignment(Qt.AlignmentFlag.AlignCenter)
        self.open = button("Open file…", partial(self.open_wanted.emit, "many"), kind="primary")
        folder = button("Open folder…", partial(self.open_wanted.emit, "folder"))
        self.target = QFrame()
        self.target.setObjectName("drop")
        picture = row(STRETCH, Glyph("drop", "accent", 2.8), STRETCH)
        buttons = row(STRETCH, self.open, folder, STRETCH)
        column(picture, self.invitation, formats, buttons, on=self.target, margin=30).setSpacing(10)
        self.jobs = {job: self._tile(job) for job in _JOBS}
        self.example = button("Try an example", partial(self.job_wanted.emit, "example"), kind="link")
        self._recent_title = heading("Recent")
        self._recent = column()
        self._recent.setSpacing(0)
        self.recent: list[QPushButton] = []
        self._paths: list[str] = []
        footer = row(self._recent_title, STRETCH, self.example)
        middle = QWidget()
        parts = (title, subtitle, self.target, row(*self.jobs.values()), footer, self._recent)
        column(STRETCH, *parts, STRETCH, on=middle, margin=16).setSpacing(12)
        middle.setMaximumWidth(self.fontMetrics().height() * WIDEST)
        centred = row(STRETCH, middle, STRETCH)
        centred.setStretch(1, 1000)  # The middle takes all the width that it may.
        self.setWidget(panel(centred))

    def set_recent(self, paths: Sequence[str]) -> None:
        self._recent_title.setVisible(bool(paths))
        if self._paths == list(paths):
            return
        self._paths = list(paths)
        for link in self.recent:
            line = link.parentWidget()
            assert line
            line.hide()
            line.deleteLater()
        self.recent = []
        for path in map(Path, paths[:MOST_RECENT]):
            name = literal(printable(path.name[:60]))
            link = button(name, partial(self.recent_chosen.emit, path), str(path), kind="flat", icon_name="file")
            self.recent.append(link)
            self._recent.addWidget(panel(row(link, ShortLabel(printable(str(path.parent)), muted=True))))

    def show_drag(self, is_over: bool) -> None:
        self.target.setProperty("active", is_over)
        self.target.style().polish(self.target)

    def _tile(self, job: str) -> Tile:
        picture, title, text = _JOBS[job]
        tile = Tile(
            title, column(Glyph(picture, "accent", 1.5), label(title, bold=True), label(text, muted=True), STRETCH)
        )
        tile.clicked.connect(lambda: self.job_wanted.emit(job))
        return tile
