"""Opens a checkpoint, changes its revision, and starts the jobs that bring what is known about it up to date."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from PySide6.QtCore import QObject, Signal

from ....engine.base.edit import Edit
from ....engine.base.findings import Refusal
from ....engine.checks.context import Options
from ....engine.core.architecture import Architecture
from ....engine.core.checkpoint import Checkpoint
from ....engine.formats.opening import open_or_explain
from ....engine.probe.client import Probe
from ....engine.targets.library_facts import with_library
from ....engine.targets.resolving import TargetRequest, resolve
from ....engine.tasks.fixing.run_results import OutputComparison
from ....engine.tasks.own_target import with_own_target
from ....engine.tasks.pipeline import Pipeline, examine_pipeline, is_pipeline
from ....engine.tasks.revision import Revision
from ....widgets.common.controls import free_elsewhere
from ....widgets.common.lanes import Lane, ScanLane
from .document_state import DocumentState
from .history import Change, DocumentRevision, RevisionCommand
from .jobs import Job, Jobs
from .measuring import Measured
from .snapshot import Snapshot, take_snapshot
from .standing import DocumentStatus

T = TypeVar("T")


class Document(DocumentState):
    opened_pipeline = Signal(object)

    def __init__(self, parent: QObject, path: Path, jobs: Jobs, probe: Callable[[], Probe]) -> None:
        super().__init__(parent, path, jobs)
        self.python: str | None = None  # An interpreter for this document alone, such as its project's own.
        self._usual_probe = probe

    def probe(self) -> Probe:
        return Probe(self.python) if self.python else self._usual_probe()

    def start(
        self,
        lane: Lane,
        work: Callable[[DocumentRevision], T],
        done: Callable[[T], object],
        failed: Callable[[Refusal | None], object] | None = None,
    ) -> Job:
        """Starts a job on the present revision. The job is cancelled as soon as that revision is replaced."""
        return self.jobs.start(lane, partial(work, self.revision), done, failed, self.revision)

    def when_settled(self, action: Callable[[], object]) -> None:
        """Calls `action` once all that the user has asked for is in the revision, unless a job fails or is stopped."""
        self._pending.then(action)

    def load(self, mode: str | None = None) -> None:
        """Opens the file, or opens it again and keeps the changes that still fit. `mode` is for a Neuron pipeline."""
        before = self._revision

        def done(result: Pipeline | Snapshot) -> None:
            self.is_stale = False
            self.values.measured = Measured()
            self.failure = ()
            self._exported = None
            if isinstance(result, Pipeline):
                self.pipeline = result
                self.opened_pipeline.emit(result)
            elif self._revision is not before:  # The user edited the document while it was being opened.
                self._swap(self.revision.on(result.revision.source, None))
            else:
                if result.revision.changes != self.changes:
                    self.undo.clear()
                self._swap(result.revision, result)
            if self.source and self.source.package:
                self._find_own_target(self.source)
            self.rebuild_target()

        self._pending.start("open", "engine", partial(_open, self.path, before, mode, self.probe()), done, self._refuse)

    def choose_target(self, request: TargetRequest | None, failed: Callable[[Refusal], None] | None = None) -> None:
        """Builds the model, and judges the file against it. Without `failed`, the window shows a refusal."""
        source = self.source
        probe = self.probe()
        if not source:
            return

        def done(target: Architecture | None) -> None:
            chosen = request
            if request and request.path and target and target.found and not target.found.rivals:
                chosen = request.for_class(target.found.built.arch)  # After an edit, no other class takes its place.
            self.revise("Choose the model", target=target or self.revision.own_target, target_request=chosen)

        def work() -> Architecture | None:
            return resolve(request, probe, source) if request else None

        self._pending.start("target", "target", work, done, failed or self._refuse)

    def rebuild_target(self) -> None:
        """Builds the chosen model again, because its code may have been edited since."""
        request = self.request
        if not request or not self.is_readable:
            return

        def done(target: Architecture | None) -> None:
            if self.request is request:
                self._exported = None  # The export was checked against the model as it was.
                self._swap(replace(self.revision, target=target))

        def failed(refusal: Refusal) -> None:
            self.target_failure = refusal.findings  # No dialog opens, as the user may be in the middle of an edit.
            done(None)  # The old model no longer says anything about the code.

        work = partial(resolve, request, self.probe(), self.revision.source)
        self._pending.start("target", "target", work, done, failed)

    def apply(self, steps: Sequence[tuple[str, Sequence[Edit]]]) -> None:
        """Adds a change for each step, which is a title and its edits."""
        self.add_changes([Change(title, edits) for title, edits in steps])

    def add_changes(self, changes: Sequence[Change]) -> None:
        """Adds the changes to the revision at once. If they turn out not to fit, they are taken back."""
        new = [change for change in changes if not (change.finding and self.revision.has_fixed(change.finding))]
        if new:
            self._push(new[-1].title, self.revision.with_changes([*self.changes, *new]))

    def remove_change(self, change: Change) -> None:
        rest = [other for other in self.changes if other is not change]
        self._push(f"Remove: {change.title}", self.revision.with_changes(rest))

    def revise(self, title: str, **fields: Any) -> None:
        self._push(title, replace(self.revision, **fields))

    def mark_exported(self, standing: DocumentStatus) -> None:
        self._exported = standing
        self.undo.setClean()
        self.changed.emit()

    def note_comparison(self, comparison: OutputComparison) -> None:
        self.comparison = comparison
        self.changed.emit()

    def check(self) -> None:
        """Resumes whichever check was cancelled."""
        if self.pipeline:
            for part in self.parts:
                part.check()
        elif not self._revision:
            self.load()
        elif not self.is_diagnosed:
            self._diagnose()
        else:
            self.scan()
            self.changed.emit()

    def scan(self, lane: ScanLane = "scan") -> None:
        if self.snapshot and self.is_diagnosed:
            self.values.start(self.snapshot, lane)

    def close(self) -> None:
        self._pending.cancel()
        self.jobs.drop(self._revision)
        self.values.forget()
        free_elsewhere(self._revision, self.snapshot, self.values.measured)
        self.undo.clear()
        self._revision = None
        self.snapshot = None
        self.values.measured = Measured()
        self.closed.emit()

    def _find_own_target(self, source: Checkpoint) -> None:
        """Builds the model that a folder's config names. That may take seconds, so the folder is shown first."""

        def done(found: Revision) -> None:
            if found.target or found.source is not source:
                self._swap(self.revision.on(found.source, found.target))

        self._pending.start(
            "own target", "target", partial(with_own_target, Revision(source), self.probe()), done, self._refuse
        )

    def _push(self, title: str, revision: DocumentRevision) -> None:
        self.undo.push(RevisionCommand(title, self.revision, revision, self._go_to))

    def _go_to(self, revision: DocumentRevision) -> None:
        self._swap(self.revision.returned_to(revision))

    def _swap(self, revision: DocumentRevision, snapshot: Snapshot | None = None) -> None:
        self.jobs.drop(self._revision)
        self._revision = revision
        self.values.forget()
        self.comparison = None
        if snapshot:
            self._show(snapshot)
        else:
            self._diagnose()

    def _diagnose(self) -> None:
        work = partial(take_snapshot, self.revision)
        self._pending.start("diagnosis", "engine", work, self._show, self._take_back, self.revision)

    def _show(self, snapshot: Snapshot) -> None:
        free_elsewhere(self.snapshot)
        self.snapshot = snapshot
        self.scan("sweep")

    def _refuse(self, refusal: Refusal) -> None:
        if self.snapshot:
            self.jobs.refused.emit(refusal)
        else:
            self.failure = refusal.findings

    def _take_back(self, refusal: Refusal) -> None:
        """Removes the last change, which the engine has refused."""
        self._refuse(refusal)
        command = self.undo.command(self.undo.index() - 1)
        if isinstance(command, RevisionCommand):
            before = command.before.on(self.revision.source, self.revision.own_target)
            command.setObsolete(True)  # The stack now deletes the command instead of undoing it.
            self.undo.undo()
            self._swap(before)


def _open(path: Path, before: DocumentRevision | None, mode: str | None, probe: Probe) -> Pipeline | Snapshot:
    if is_pipeline(path):
        return examine_pipeline(path, Options(), mode, probe)
    source = with_library(open_or_explain(path), probe)
    if not before or not source.is_readable:
        return take_snapshot(DocumentRevision(source))
    try:
        return take_snapshot(before.on(source, None))
    except Refusal:
        return take_snapshot(replace(before.on(source, None), edits=(), changes=(), declined=frozenset()))
