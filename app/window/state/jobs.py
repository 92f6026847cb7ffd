"""Runs engine work off the GUI thread, with progress and cancel."""

import gc
import traceback
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from typing import Any, TypeVar

from PySide6.QtCore import QObject, Qt, QTimer, Signal

from ....engine.base.findings import Refusal
from ....engine.base.progress import Cancelled, Watcher, allow_cancel, right_of_way, watched_by

T = TypeVar("T")
MOST_COLLECTED = 100_000


@dataclass(eq=False)
class Job:
    lane: str
    watcher: Watcher = field(default_factory=Watcher)

    def cancel(self) -> None:
        self.watcher.stop.set()


class Jobs(QObject):
    """Each lane is one thread that takes its jobs in turn. Results arrive on the GUI thread."""

    refused = Signal(object)
    crashed = Signal(str)
    _posted = Signal(object)

    def __init__(self) -> None:
        super().__init__()
        self.active: list[Job] = []
        self._lanes: dict[str, ThreadPoolExecutor] = {}
        self._posted.connect(self._deliver, Qt.ConnectionType.QueuedConnection)

    def start(
        self,
        lane: str,
        work: Callable[[], T],
        done: Callable[[T], object],
        failed: Callable[[Refusal | None], object] | None = None,
    ) -> Job:
        """`failed` gets the refusal, or None after a cancel or a crash; without it, a refusal is shown."""
        self.active.append(job := Job(lane))
        if lane not in self._lanes:
            self._lanes[lane] = ThreadPoolExecutor(1, lane)
        self._lanes[lane].submit(self._run, job, work, done, failed)
        return job

    def replace(self, lane: str, work: Callable[[], T], done: Callable[[T], object]) -> Job:
        """Makes whatever the lane was doing obsolete."""
        self.cancel(lane)
        return self.start(lane, work, done)

    def cancel(self, *lanes: str) -> None:
        for job in self.active:
            if not lanes or job.lane in lanes:
                job.cancel()

    def close(self) -> None:
        self.cancel()
        for lane in self._lanes.values():
            lane.shutdown(wait=False)
        self._lanes.clear()

    def _run(self, job: Job, work: Callable[[], Any], done: Any, failed: Any) -> None:
        """A failure is posted from inside its handler, before what the work had built is freed."""
        try:
            with watched_by(job.watcher):
                allow_cancel()
                self._post(job, self._succeed, job, work(), done, failed)
        except Cancelled:
            self._post(job, self._fail, failed, None, "")
        except Refusal as refusal:
            self._post(job, self._fail, failed, None if job.watcher.stop.is_set() else refusal.with_traceback(None), "")
        except Exception:
            self._post(job, self._fail, failed, None, traceback.format_exc())

    def _post(self, job: Job, outcome: Callable[..., None], *given: Any) -> None:
        self._posted.emit((job, partial(outcome, *given)))

    def _succeed(self, job: Job, result: Any, done: Any, failed: Any) -> None:
        # An export that finished just as it was cancelled exists, and the user must hear of it.
        if job.lane == "export" or not job.watcher.stop.is_set():
            done(result)
        elif failed:
            failed(None)

    def _fail(self, failed: Any, refusal: Refusal | None, crash: str) -> None:
        if failed:
            failed(refusal)
        elif refusal:
            self.refused.emit(refusal)
        if crash:
            self.crashed.emit(crash)

    def _deliver(self, posted: tuple[Job, Callable[[], object]]) -> None:
        self.active.remove(posted[0])
        with right_of_way():
            posted[1]()


def collect_garbage_when_idle(jobs: Jobs) -> None:
    """Python's own collector would stall the window for as long as it takes to cross a large index.

    It could also destroy Qt objects from a worker. So it runs here instead, on small amounts only.
    """

    def collect() -> None:
        # The count is net of what was freed, so it alone can miss a large index that replaced another.
        if gc.get_count()[0] > MOST_COLLECTED or (not jobs.active and len(gc.get_objects()) > MOST_COLLECTED):
            gc.freeze()  # an index has no cycles, and is freed by its reference counts
        elif not jobs.active:
            gc.collect()

    gc.freeze()
    timer = QTimer(jobs, interval=2000)
    timer.timeout.connect(collect)
    timer.start()
