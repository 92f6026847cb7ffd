"""Checks the listed files in the background, and keeps their review up to date for the Training run page."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from PySide6.QtCore import QObject, QTimer, Signal

from ....engine.base.findings import Finding, Refusal
from ....engine.base.outcomes import outcome_of
from ....engine.base.progress import allow_cancel, right_of_way
from ....engine.core.checkpoint import Checkpoint
from ....engine.formats.opening import open_or_explain
from ....engine.tasks.request import Request
from ....engine.tasks.training.checking import check_save
from ....engine.tasks.training.review import Review, digest_on_disk, review
from ....engine.tasks.training.saves import Health, Save, health_of, save_of
from ....widgets.common.lanes import Lane
from .document import Document
from .jobs import Job
from .workspace import Workspace

LANE: Lane = "review"
PAUSE = 0.4  # At least so many seconds pass between two reviews while the files are being checked.
Known = tuple[Checkpoint | None, Sequence[Finding] | None]  # Each is None until the file's document has it.


@dataclass
class _Checker:
    """Does the work, on one worker at a time. The window's thread reads only `latest`."""

    latest: Review | None = None
    saves: dict[Path, Save] = field(default_factory=dict)
    times: dict[Path, int | None] = field(default_factory=dict)
    digests: dict[Save, bytes | None] = field(default_factory=dict)
    _next_review: float = 0

    def check(self, paths: Sequence[Path], known: Mapping[Path, Known], request: Request) -> Review:
        """Reads every index first, so that the curve is drawn at once. Open documents read their own values."""
        self.saves = {path: self.saves[path] for path in paths if self._is_fresh(path)}
        for path in paths:
            allow_cancel()
            source, findings = known.get(path, (None, None))
            save = self.saves.get(path)
            if source and findings is not None and (not save or save.health is Health.UNCHECKED):
                self.saves[path] = save_of(source, findings)
            elif not save:
                opened = source or outcome_of(partial(open_or_explain, path))
                self.saves[path] = _refused(path, opened) if isinstance(opened, Refusal) else save_of(opened, None)
            self._review_now_and_then(paths)
        self.latest = review(self._listed(paths), self.digests.get)
        for path in reversed(paths):
            if path not in known and self.saves[path].health is Health.UNCHECKED:
                self.saves[path] = check_save(request, path)
                self._review_now_and_then(paths)
        saves = self._listed(paths)
        self.latest = review(saves, self.digests.get)
        if all(save.health is not Health.UNCHECKED for save in saves):
            self.latest = review(saves, self._digest)
        return self.latest

    def _is_fresh(self, path: Path) -> bool:
        status = outcome_of(path.stat)
        before = self.times.get(path)
        self.times[path] = None if isinstance(status, Refusal) else status.st_mtime_ns
        return path in self.saves and before == self.times[path]

    def _listed(self, paths: Sequence[Path]) -> list[Save]:
        return [self.saves.get(path) or Save(path, Health.UNCHECKED) for path in paths]

    def _review_now_and_then(self, paths: Sequence[Path]) -> None:
        started = time.monotonic()
        if started > self._next_review:
            self.latest = review(self._listed(paths), self.digests.get)
            # A long run takes longer to review and to draw, so that is done less often.
            self._next_review = started + max(PAUSE, 30 * (time.monotonic() - started))

    def _digest(self, save: Save) -> bytes | None:
        if save not in self.digests:
            self.digests[save] = digest_on_disk(save)
        return self.digests[save]


def _refused(path: Path, refusal: Refusal) -> Save:
    return Save(path, *health_of(refusal.findings))


class RunReview(QObject):
    changed = Signal()

    def __init__(self, workspace: Workspace) -> None:
        super().__init__(workspace)
        self.workspace = workspace
        self.review: Review | None = None
        self.is_complete = False  # Every file has been checked, and the copies have been found.
        self._checker = _Checker()
        self._job: Job | None = None
        self._asked: object = None
        self._ticker = QTimer(self, interval=int(PAUSE * 500))
        self._ticker.timeout.connect(self._take_latest)
        workspace.changed.connect(self._follow)
        workspace.opened.connect(lambda: self.check_again())

    @property
    def is_running(self) -> bool:
        """Says whether anything is still being read, here or by an open document."""
        return self._job is not None or any(one.is_busy or one.is_scanning for one in self.workspace.documents)

    def check_again(self) -> None:
        """Takes up whatever was stopped, and checks the files that have changed on disk."""
        self._asked = None
        self._follow()

    def _follow(self) -> None:
        paths = tuple(self.workspace.listed)
        documents = [document for document in self.workspace.documents if _speaks_for_its_file(document)]
        asked = paths, [(document.source, _findings_of(document) is None) for document in documents]
        if asked == self._asked:
            return
        self._asked = asked
        self.workspace.jobs.cancel(LANE)
        if len(paths) < 2:
            self.review = None
            self._job = None
            return
        if not self.review or [save.path for save in self.review.saves] != list(paths):
            self.is_complete = False

        def ended(result: Review | Refusal | None) -> None:
            if self._job is job:
                self._job = None
                self._ticker.stop()
                self.review = self._checker.latest
                saves = result.saves if isinstance(result, Review) else None
                self.is_complete = saves is not None and all(save.health is not Health.UNCHECKED for save in saves)
                self.changed.emit()

        known = {document.path: (document.source, _findings_of(document)) for document in documents}
        work = partial(self._checker.check, paths, known, Request(probe=self.workspace.probe))
        job = self._job = self.workspace.jobs.start(LANE, work, ended, ended)
        self._ticker.start()

    def _take_latest(self) -> None:
        if not self.is_complete and self._checker.latest is not self.review:
            self.review = self._checker.latest
            with right_of_way():  # A long run takes twice as long to show while the worker competes for the GIL.
                self.changed.emit()


def _speaks_for_its_file(document: Document) -> bool:
    """A document with changes or a chosen model has findings that are no longer those of the file on disk."""
    return not (document.changes or document.request or document.pipeline or document.failure)


def _findings_of(document: Document) -> Sequence[Finding] | None:
    is_checked = document.is_diagnosed and not document.is_busy and document.value_findings is not None
    return document.findings if is_checked else None
