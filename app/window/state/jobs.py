"""Runs engine work off the GUI thread, with progress and cancel."""

import traceback
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from typing import Any, TypeVar

from PySide6.QtCore import QObject, Qt, Signal

from ....engine.base.findings import Refusal
from ....engine.base.progress import Cancelled, Watcher, allow_cancel, right_of_way, watched_by
from ....engine.tasks.revision import Revision
from ....widgets.common.lanes import Lane

T = TypeVar("T")


@dataclass(eq=False)
class Job:
    lane: Lane
    revision: Revision | None = None  # The job's result is about this revision, and is of no use without it.
    watcher: Watcher = field(default_factory=Watcher)

    @property
    def is_cancelled(self) -> bool:
        return self.watcher.stop.is_set()

    def cancel(self) -> None:
        self.watcher.stop.set()


class Jobs(QObject):
    """Each lane is one thread that takes its jobs in turn. Results arrive on the GUI thread."""

    refused = Signal(object)
    crashed = Signal(str)
    _posted = Signal(object)

    def __init__(self, parent: QObject) -> None:
        super().__init__(parent)
        self.active: list[Job] = []
        self._lanes: dict[Lane, ThreadPoolExecutor] = {}
        self._posted.connect(self._deliver, Qt.ConnectionType.QueuedConnection)

    def start(
        self,
        lane: Lane,
        work: Callable[[], T],
        done: Callable[[T], object],
        failed: Callable[[Refusal | None], object] | None = None,
        revision: Revision | None = None,
    ) -> Job:
        """Queues the work.

        `failed` gets a refusal, or None after a cancel or a crash; without it a refusal is shown.
        """
        job = Job(lane, revision)
        self.active.append(job)
        if lane not in self._lanes:
            self._lanes[lane] = ThreadPoolExecutor(1, lane)
        self._lanes[lane].submit(self._run, job, work, done, failed)
        return job

    def replace(self, lane: Lane, work: Callable[[], T], done: Callable[[T], object]) -> Job:
        """Cancels whatever the lane was doing, and starts this work on it."""
        self.cancel(lane)
        return self.start(lane, work, done)

    def cancel(self, *lanes: Lane) -> None:
        for job in self.active:
            if not lanes or job.lane in lanes:
                job.cancel()

    def drop(self, revision: Revision | None) -> None:
        """Cancels the jobs about a revision that has been replaced."""
        for job in self.active:
            if revision and job.revision is revision:
                job.cancel()

    def is_running(self, lane: Lane) -> bool:
        return any(job.lane == lane and not job.is_cancelled for job in self.active)

    def close(self) -> None:
        self.cancel()
        for lane in self._lanes.values():
            lane.shutdown(wait=False)
        self._lanes.clear()

    def _run(self, job: Job, work: Callable[[], Any], done: Any, failed: Any) -> None:
        """Runs a job on its worker. A failure is posted at once, before the slow freeing of what the work built."""
        try:
            with watched_by(job.watcher):
                allow_cancel()
                self._post(job, self._succeed, job, work(), done, failed)
        except Cancelled:
            self._post(job, self._fail, job, failed, None, "")
        except Refusal as refusal:
            self._post(job, self._fail, job, failed, refusal.with_traceback(None), "")
        except Exception:
            self._post(job, self._fail, job, failed, None, traceback.format_exc())

    def _post(self, job: Job, outcome: Callable[..., None], *given: Any) -> None:
        self._posted.emit((job, partial(outcome, *given)))

    def _succeed(self, job: Job, result: Any, done: Any, failed: Any) -> None:
        # An export that finished just as it was cancelled exists, and the user must hear of it.
        if job.lane == "export" or not job.is_cancelled:
            done(result)
        elif failed:
            failed(None)

    def _fail(self, job: Job, failed: Any, refusal: Refusal | None, crash: str) -> None:
        if job.is_cancelled:
            refusal = None
        if failed:
            failed(refusal)
        elif refusal:
            self.refused.emit(refusal)
        if crash:
            self.crashed.emit(crash)

    def _deliver(self, posted: tuple[Job, Callable[[], object]]) -> None:
        job, outcome = posted
        self.active.remove(job)
        with right_of_way():
            outcome()
