"""Holds what is known about one open checkpoint. Its revision is its whole state, and the rest is a cache."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

from PySide6.QtCore import QObject, Signal
from PySide6.QtGui import QUndoStack

from ....engine.base.findings import Finding
from ....engine.base.wording import counted
from ....engine.core.architecture import Architecture
from ....engine.core.checkpoint import Checkpoint
from ....engine.targets.resolving import TargetRequest
from ....engine.tasks.fixing.run_results import OutputComparison
from ....engine.tasks.pipeline import Pipeline, in_part
from .history import Change, DocumentRevision
from .jobs import Jobs
from .pending import Pending
from .snapshot import Snapshot
from .standing import DocumentStatus, ValuesRead, standing_of
from .value_scan import ValueScan


class DocumentState(QObject):
    """Answers the pages' questions about a document. `Document` adds the operations that change it."""

    changed = Signal()
    closed = Signal()

    def __init__(self, parent: QObject, path: Path, jobs: Jobs) -> None:
        super().__init__(parent)
        self.path = path
        self.jobs = jobs
        self.undo = QUndoStack(self)
        self.snapshot: Snapshot | None = None  # The snapshot lags behind the revision while a diagnosis runs.
        self.pipeline: Pipeline | None = None
        self.whole: Self | None = None  # This is the pipeline of which the document is a part.
        self.parts: list[Self] = []
        self.comparison: OutputComparison | None = None  # It compares the revision's outputs with the original model's.
        self.failure: tuple[Finding, ...] = ()
        self.target_failure: tuple[Finding, ...] = ()  # These say why the chosen model no longer builds.
        self.values = ValueScan(jobs, self.changed.emit)
        self.is_stale = False  # It is true once the file has changed on disk.
        self.rejected_pairs: set[Any] = set()  # The user has unticked these on the Keys page.
        self._revision: DocumentRevision | None = None
        self._exported: DocumentStatus | None = None  # It holds while the undo stack is clean.
        self._pending = Pending(jobs, self.changed.emit)

    @property
    def revision(self) -> DocumentRevision:
        assert self._revision
        return self._revision

    @property
    def source(self) -> Checkpoint | None:
        return self._revision.source if self._revision else None

    @property
    def target(self) -> Architecture | None:
        return self._revision.target if self._revision else None

    @property
    def request(self) -> TargetRequest | None:
        return self._revision.target_request if self._revision else None

    @property
    def has_lost_target(self) -> bool:
        """Says whether the chosen model failed to build when its code was read again."""
        return self.request is not None and self.target is None

    @property
    def changes(self) -> tuple[Change, ...]:
        return self._revision.changes if self._revision else ()

    @property
    def is_readable(self) -> bool:
        return self.source is not None and self.source.is_readable

    @property
    def can_export(self) -> bool:
        return self.is_readable or (self.pipeline is not None and self.pipeline.mode is None)

    @property
    def has_tensors(self) -> bool:
        return bool(self.snapshot and self.snapshot.tensors.tensors)

    @property
    def is_adapter(self) -> bool:
        return self.snapshot is not None and self.snapshot.is_adapter

    @property
    def is_busy(self) -> bool:
        return bool(self._pending.running)

    @property
    def is_scanning(self) -> bool:
        return self.values.job is not None

    @property
    def value_findings(self) -> list[Finding] | None:
        return self.values.findings

    @property
    def is_diagnosed(self) -> bool:
        return self.snapshot is not None and self.snapshot.revision is self._revision

    @property
    def exported(self) -> DocumentStatus | None:
        """Returns how the export of this very revision went, or None if it has not been exported."""
        is_clean = self.undo.isClean() and all(part.exported for part in self.parts)
        return self._exported if is_clean else None

    @property
    def has_unexported_changes(self) -> bool:
        is_changed = bool(self.changes) or any(part.changes for part in self.parts)
        return is_changed and not self.exported

    @property
    def known_value_findings(self) -> list[Finding]:
        if self.pipeline:
            return [found for part in self.parts for found in in_part(part.path.name, part.known_value_findings)]
        return self.values.known

    @property
    def findings(self) -> Sequence[Finding]:
        if self.pipeline:
            return self._pipeline_findings(self.pipeline)
        if not self.snapshot:
            return self.failure
        if not self.is_diagnosed and not self.is_busy:
            return self.values.known
        from_run = self.comparison.findings if self.comparison else ()
        found = self.snapshot.diagnosis.with_findings([*self.known_value_findings, *from_run]).findings
        unbuilt = self.target_failure if self.has_lost_target else ()
        return [*unbuilt, *(finding for finding in found if not self.revision.has_fixed(finding))]

    @property
    def problems(self) -> list[Finding]:
        return [finding for finding in self.findings if finding.severity != "info"]

    @property
    def facts(self) -> str:
        if self.pipeline:
            return f"Pipeline · {counted(len(self.pipeline.parts), 'part')}"
        return self.snapshot.facts if self.snapshot else ""

    @property
    def standing(self) -> DocumentStatus:
        members: Sequence[DocumentState] = [*self.parts] or [self]
        if self.is_busy or any(member.is_busy for member in members):
            return DocumentStatus("unchecked", "Checking…" if self.snapshot or self.pipeline else "Opening…")
        if self.failure or (self.pipeline and not self.parts):
            return standing_of(self.findings, [], "unread")
        if not all(member.is_diagnosed for member in members):
            return DocumentStatus("unchecked", "Not checked", "The check was stopped before it had an answer")
        if self.has_lost_target and self.target_failure:
            return DocumentStatus("error", "The model no longer builds", self.target_failure[0].summary)
        values: ValuesRead = "unread"
        if all(member.value_findings is not None for member in members):
            values = "read"
        elif any(member.is_scanning for member in members):
            values = "reading"
        return standing_of(self.findings, [member.revision for member in members], values, self.exported)

    def _pipeline_findings(self, pipeline: Pipeline) -> list[Finding]:
        """Returns the pipeline's findings. For a part that the user has changed, they come from that part."""
        edited = [part for part in self.parts if part.snapshot and (part.changes or part.request)]
        names = {part.path.name for part in edited}
        findings = [finding for finding in pipeline.findings if finding.part not in names]
        for part in self.parts:
            findings += in_part(part.path.name, part.findings if part in edited else part.known_value_findings)
        return sorted(findings, key=lambda finding: finding.severity != "error")
