"""One open checkpoint, with its target and its undo stack."""

from collections.abc import Callable, Sequence
from pathlib import Path

from PySide6.QtCore import QObject, Signal
from PySide6.QtGui import QUndoCommand, QUndoStack

from ....engine.base.edit import Edit
from ....engine.base.findings import Finding, Fix, Refusal
from ....engine.base.wording import counted, printable
from ....engine.checks.context import Options
from ....engine.core.architecture import Architecture
from ....engine.core.checkpoint import Checkpoint
from ....engine.formats.opening import open_or_explain
from ....engine.probe.client import Probe
from ....engine.targets.resolving import TargetRequest, resolve
from ....engine.tasks.pipeline import Pipeline, examine_pipeline, is_pipeline
from ....engine.tasks.revision import Revision
from ....widgets.common.controls import free_elsewhere
from .jobs import Job, Jobs
from .snapshot import Measured, Snapshot, measure, take_snapshot

Steps = Sequence[tuple[str, Sequence[Edit]]]


class Document(QObject):
    changed = Signal()
    opened_pipeline = Signal(object)

    def __init__(self, path: Path, jobs: Jobs) -> None:
        super().__init__()
        self.path, self.jobs = path, jobs
        self.source: Checkpoint | None = None
        self.snapshot: Snapshot | None = None
        self.pipeline: Pipeline | None = None
        self.request: TargetRequest | None = None
        self.target: Architecture | None = None
        self.value_findings: list[Finding] | None = None  # None until the values have been read
        self.failure: tuple[Finding, ...] = ()
        self.is_stale = False  # the file has changed on disk
        self.measured = Measured()
        self.undo = QUndoStack(self)
        self._steps: list[Sequence[Edit]] = []  # of every command on the stack, undone ones too
        self._shown_index = 0
        self._work: Job | None = None
        self._scan: Job | None = None
        self.undo.indexChanged.connect(self._follow_stack)

    @property
    def edits(self) -> list[Edit]:
        return [edit for step in self._steps[: self.undo.index()] for edit in step]

    @property
    def revision(self) -> Revision:
        assert self.source
        return Revision(self.source, tuple(self.edits), self.target, self.request)

    @property
    def is_busy(self) -> bool:
        return self._work is not None

    @property
    def is_scanning(self) -> bool:
        return self._scan is not None

    @property
    def findings(self) -> Sequence[Finding]:
        if self.pipeline or not self.snapshot:
            return self.pipeline.findings if self.pipeline else self.failure
        return self.snapshot.diagnosis.with_findings(self.value_findings or ()).findings

    @property
    def facts(self) -> str:
        if self.pipeline:
            return f"Pipeline · {counted(len(self.pipeline.parts), 'part')}"
        return self.snapshot.facts if self.snapshot else ""

    def load(self, mode: str | None = None) -> None:
        """Opens it, or opens it again; the edits are kept if they still fit. `mode` is for a pipeline."""
        edits, target = self.edits, self.target

        def work() -> Pipeline | tuple[Checkpoint, Snapshot, bool]:
            if is_pipeline(self.path):
                return examine_pipeline(self.path, Options(), mode)
            original = open_or_explain(self.path)
            target_now = target if original.format != "unknown" else None
            try:
                return original, take_snapshot(original, edits, target_now), True
            except Refusal:
                return original, take_snapshot(original, (), target_now), False

        def done(result: Pipeline | tuple[Checkpoint, Snapshot, bool]) -> None:
            self.is_stale, self.measured, self.failure = False, Measured(), ()
            if isinstance(result, Pipeline):
                self.pipeline = result
                self.opened_pipeline.emit(result)
                return
            self.source = result[0]
            if not result[2]:
                self._steps, self._shown_index = [], 0
                self.undo.clear()
            self._show(result[1])

        self._start(work, done)

    def choose_target(self, request: TargetRequest | None, probe: Probe) -> None:
        original, edits = self.source, self.edits
        if not original:
            return

        def work() -> tuple[Architecture | None, Snapshot]:
            target = resolve(request, probe, original) if request else None
            return target, take_snapshot(original, edits, target)

        def done(result: tuple[Architecture | None, Snapshot]) -> None:
            self.request, self.target = request, result[0]
            self._show(result[1])

        self._start(work, done)

    def apply_fixes(self, fixes: Sequence[Fix | None]) -> None:
        self.apply([(fix.title, fix.edits) for fix in fixes if fix])

    def apply(self, steps: Steps) -> None:
        """They join the undo stack only once they are known to fit."""
        original, target = self.source, self.target
        edits = [*self.edits, *(edit for _, step in steps for edit in step)]
        if not original or self.is_busy:
            return

        def done(snapshot: Snapshot) -> None:
            for title, step in steps:
                self._steps[self.undo.index() :] = [step]
                self._shown_index = len(self._steps)
                self.undo.push(QUndoCommand(printable(title)))
            self._show(snapshot)

        self._start(lambda: take_snapshot(original, edits, target), done)

    def scan(self, lane: str = "scan") -> None:
        """Reads the values in the background."""
        snapshot, measured = self.snapshot, self.measured
        if not snapshot or self.value_findings is not None or (self._scan and self._scan.lane == lane):
            return

        def ended(result: list[Finding] | Refusal | None) -> None:
            if self._scan is job:
                self._scan = None
                self.value_findings = list(result.findings) if isinstance(result, Refusal) else result
                self.changed.emit()

        self._stop_scan()
        self._scan = job = self.jobs.start(lane, lambda: measure(snapshot, measured), ended, ended)

    def close(self) -> None:
        self.undo.indexChanged.disconnect(self._follow_stack)
        self._stop_scan()
        if self._work:
            self._work.cancel()
        free_elsewhere(self.source, self.snapshot, self.measured)
        self.source = self.snapshot = self._work = None
        self.measured = Measured()

    def _stop_scan(self) -> None:
        if self._scan:
            self._scan.cancel()
            self._scan = None

    def _follow_stack(self, index: int) -> None:
        original, edits, target = self.source, self.edits, self.target
        if original and (index != self._shown_index or self.is_busy):
            self._start(lambda: take_snapshot(original, edits, target), self._show)

    def _show(self, snapshot: Snapshot) -> None:
        self._stop_scan()
        free_elsewhere(self.snapshot)
        self.snapshot, self.value_findings, self._shown_index = snapshot, None, self.undo.index()
        self.scan("sweep")

    def _start(self, work: Callable[[], object], done: Callable[..., None]) -> None:
        def succeeded(result: object) -> None:
            self._work = None
            done(result)
            self.changed.emit()

        def failed(refusal: Refusal | None) -> None:
            if self._work is not job:
                return
            self._work = None
            self.undo.setIndex(self._shown_index)  # a cancelled undo has not happened
            if refusal and self.snapshot:
                self.jobs.refused.emit(refusal)
            elif refusal:
                self.failure = refusal.findings
            self.changed.emit()

        if self._work:
            self._work.cancel()
        self._work = job = self.jobs.start("engine", work, succeeded, failed)
        self.changed.emit()
