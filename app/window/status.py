"""The status bar: what is running, how far it has come, and Cancel."""

from PySide6.QtCore import QTimer
from PySide6.QtWidgets import QProgressBar, QStatusBar

from ...engine.base.wording import printable
from ...widgets.common.controls import button, label, named
from .state.jobs import Jobs

# Work that the user waits for, most pressing first. Other lanes only fill a view.
LANES = ("export", "engine", "dialog", "picture", "scan", "sweep")


class Status(QStatusBar):
    def __init__(self, jobs: Jobs) -> None:
        super().__init__()
        self.jobs = jobs
        self.text, self.bar = label(wrap=False), named(QProgressBar(), "Progress")
        self.bar.setMaximumWidth(220)
        self.text.setMinimumWidth(1)
        self.cancel_button = button("Cancel", self.cancel, "Stop this (Esc)")
        self.setMinimumHeight(self.cancel_button.sizeHint().height() + 6)
        for widget in (self.text, self.bar, self.cancel_button):
            self.addWidget(widget)
        timer = QTimer(self, interval=100)
        timer.timeout.connect(self._refresh)
        timer.start()
        self._refresh()

    def cancel(self) -> None:
        """Stops what is shown; a scan that runs behind an export goes on."""
        if lane := self._busy_lane():
            self.jobs.cancel(*(("scan", "sweep") if lane in ("scan", "sweep") else (lane,)))

    def _busy_lane(self) -> str | None:
        return next((lane for lane in LANES if any(job.lane == lane for job in self.jobs.active)), None)

    def _refresh(self) -> None:
        lane = self._busy_lane()
        job = next((job for job in self.jobs.active if job.lane == lane), None)
        for widget in (self.text, self.bar, self.cancel_button):
            widget.setVisible(job is not None)
        if job:
            text, done, total = job.watcher.latest or ("Working", 0, 0)
            self.text.setText(printable(text[:90]))
            self.bar.setMaximum(1000 if total else 0)
            self.bar.setValue(min(1000 * done // total, 1000) if total else 0)
