"""Tracks the jobs that a document's revision waits for, and the actions that wait for those jobs."""

from collections.abc import Callable
from typing import Literal, TypeVar

from ....engine.base.findings import Refusal
from ....engine.tasks.revision import Revision
from ....widgets.common.lanes import Lane
from .jobs import Job, Jobs

T = TypeVar("T")
Purpose = Literal["open", "target", "own target", "diagnosis"]


class Pending:
    def __init__(self, jobs: Jobs, changed: Callable[[], object]) -> None:
        self.jobs = jobs
        self.changed = changed
        self.running: dict[Purpose, Job] = {}  # The keys are the jobs' purposes.
        self._waiting: list[Callable[[], object]] = []

    def start(
        self,
        purpose: Purpose,
        lane: Lane,
        work: Callable[[], T],
        done: Callable[[T], None],
        refused: Callable[[Refusal], None],
        revision: Revision | None = None,
    ) -> None:
        """Starts a job, and cancels an earlier one that has the same purpose."""

        def succeeded(result: T) -> None:
            del self.running[purpose]
            done(result)
            self._announce()

        def failed(refusal: Refusal | None) -> None:
            if self.running.get(purpose) is not job:
                return
            del self.running[purpose]
            self._waiting.clear()
            if refusal:
                refused(refusal)
            self._announce()

        if purpose in self.running:
            self.running[purpose].cancel()
        job = self.jobs.start(lane, work, succeeded, failed, revision)
        self.running[purpose] = job
        self.changed()

    def then(self, action: Callable[[], object]) -> None:
        """Calls `action` once every job has succeeded. It is never called if one fails or is stopped."""
        self._waiting.append(action)
        self._announce()

    def cancel(self) -> None:
        for job in self.running.values():
            job.cancel()
        self.running.clear()
        self._waiting.clear()

    def _announce(self) -> None:
        while self._waiting and not self.running:
            self._waiting.pop(0)()
        self.changed()
