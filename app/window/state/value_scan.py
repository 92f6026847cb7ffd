"""Reads a document's values in the background. A scan that is stopped has found nothing out."""

from collections.abc import Callable
from functools import partial

from ....engine.base.findings import Finding, Refusal, errors_in
from ....widgets.common.lanes import Lane
from .jobs import Job, Jobs
from .measuring import Measured, measure
from .snapshot import Snapshot


class ValueScan:
    def __init__(self, jobs: Jobs, changed: Callable[[], object]) -> None:
        self.jobs = jobs
        self.changed = changed
        self.measured = Measured()
        self.findings: list[Finding] | None = None  # None until the present revision's values have been read
        self.job: Job | None = None
        self._damage: list[Finding] = []

    @property
    def known(self) -> list[Finding]:
        """Returns the findings. The damage that the last whole scan found stands until another scan ends."""
        return self._damage if self.findings is None else self.findings

    def forget(self) -> None:
        """Drops the findings, because the revision has been replaced and its job cancelled."""
        self.findings = None
        self.job = None

    def start(self, snapshot: Snapshot, lane: Lane) -> None:
        """Starts the scan on this lane, or moves it here from another."""
        is_under_way = self.job is not None and (self.job.lane == lane or self.job.is_cancelled)
        if self.findings is not None or is_under_way:
            return

        def ended(result: list[Finding] | Refusal | None) -> None:
            if self.job is not job:
                return
            self.job = None
            if result is not None:
                self.findings = list(result.findings) if isinstance(result, Refusal) else result
                self._damage = errors_in(self.findings)
            self.changed()

        if self.job:
            self.job.cancel()
        work = partial(measure, snapshot.checkpoint, snapshot.tensors, self.measured)
        job = self.jobs.start(lane, work, ended, ended, snapshot.revision)
        self.job = job
