"""The status bar says what is running and how far it has come, and offers to cancel it."""

from typing import get_args

from PySide6.QtCore import QTimer
from PySide6.QtWidgets import QProgressBar, QStatusBar

from ...engine.base.wording import printable
from ...widgets.common.controls import ShortLabel, button, label, named
from ...widgets.common.lanes import AwaitedLane, Lane, ScanLane
from .state.jobs import Jobs

SCANS: tuple[Lane, ...] = get_args(ScanLane)
LANES: tuple[Lane, ...] = get_args(AwaitedLane)


class Status(QStatusBar):
    def __init__(self, jobs: Jobs) -> None:
        super().__init__()
        self.jobs = jobs
        self.facts = ShortLabel(muted=True)
        self.text = label(wrap=False)
        self.text.setMinimumWidth(1)
        self.bar = named(QProgressBar(textVisible=False), "Progress")
        self.bar.setFixedWidth(180)
        self.cancel_button = button("Cancel", self.cancel, "Stop this (Esc)", kind="link")
        self.setSizeGripEnabled(False)
        self.setContentsMargins(10, 0, 10, 0)
        self.setFixedHeight(self.fontMetrics().height() + 14)
        self.addWidget(self.facts, 1)
        for widget in (self.text, self.bar, self.cancel_button):
            self.addPermanentWidget(widget)
        timer = QTimer(self, interval=100)
        timer.timeout.connect(self._refresh)
        timer.start()

    def show_facts(self, facts: str) -> None:
        self.facts.setText(facts)
        self._refresh()

    def cancel(self) -> None:
        """Stops the job that is shown. A scan that runs behind an export goes on."""
        lane = self._busy_lane()
        if lane in SCANS:
            self.jobs.cancel(*SCANS)
        elif lane:
            self.jobs.cancel(lane)

    def _busy_lane(self) -> Lane | None:
        return next((lane for lane in LANES if self.jobs.is_running(lane)), None)

    def _refresh(self) -> None:
        lane = self._busy_lane()
        job = next((job for job in self.jobs.active if job.lane == lane and not job.is_cancelled), None)
        self.setVisible(job is not None or bool(self.facts.text()))
        for widget in (self.text, self.bar, self.cancel_button):
            widget.setVisible(job is not None)
        if job:
            text, done, total = job.watcher.latest or ("Working", 0, 0)
            self.text.setText(printable(text[:90]))
            self.bar.setMaximum(1000 if total else 0)
            self.bar.setValue(min(1000 * done // total, 1000) if total else 0)
