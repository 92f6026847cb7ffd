"""The open documents, which of them is in view, and whether their files still are as they were."""

from collections.abc import Sequence
from pathlib import Path

from PySide6.QtCore import QObject, QTimer, Signal
from PySide6.QtGui import QUndoGroup

from ....engine.base.findings import obstacles
from ....engine.base.verdict import headline, worst
from ....engine.core.blobs import stamp
from ....engine.probe.client import Probe
from ....engine.tasks import survey
from ....engine.tasks.pipeline import Pipeline
from ....widgets.views.files_view import FileRow
from .document import Document
from .jobs import Jobs
from .settings import Settings


class Workspace(QObject):
    changed = Signal()

    def __init__(self, settings: Settings) -> None:
        super().__init__()
        self.settings, self.jobs, self.undo = settings, Jobs(), QUndoGroup(self)
        self.documents: list[Document] = []
        self.current: Document | None = None
        # Many documents changing at once make one refresh.
        self._soon = QTimer(self, singleShot=True, interval=0)
        self._soon.timeout.connect(self.changed)
        self._watch = QTimer(self, interval=1500)
        self._watch.timeout.connect(self.look_for_changes)
        self._watch.start()

    @property
    def probe(self) -> Probe:
        return Probe(self.settings.python)

    @property
    def protected(self) -> tuple[Path, ...]:
        """Files that nothing may be saved over."""
        opened = [file for d in self.documents for file in (d.source.files if d.source else (d.path,))]
        return (*opened, *(file for d in self.documents if d.request for file in d.request.files))

    def open(self, paths: Sequence[Path], remember: bool = True) -> None:
        paths = [path.absolute() for path in paths]
        for path in paths if remember else ():
            self.settings.remember(path)
        self.jobs.start("engine", lambda: [found for path in paths for found in survey.checkpoints_in(path)], self._add)

    def select(self, document: Document | None) -> None:
        self.current = document
        self.undo.setActiveStack(document.undo if document else None)  # type: ignore[arg-type]
        self._on_change()

    def close(self, document: Document) -> None:
        place = self.documents.index(document)
        self.documents.remove(document)
        self.undo.removeStack(document.undo)
        document.close()
        self.select(self.documents[min(place, len(self.documents) - 1)] if self.documents else None)

    def shut_down(self) -> None:
        self._watch.stop()
        while self.documents:
            self.close(self.documents[-1])
        self.jobs.close()

    def rows(self) -> list[FileRow]:
        pipelines = {d.path for d in self.documents if d.pipeline}  # whose parts are no series of checkpoints
        checked = [(d, d.source) for d in self.documents if d.source and d.path.parent not in pipelines]
        # Until its values have been read, a file may yet turn out to hold NaN.
        healthy = [file for d, file in checked if d.value_findings is not None and not obstacles(d.findings)]
        last = survey.latest({file.path: file.modified for file in healthy}) if len(checked) > 1 else None
        rows = []
        for document in self.documents:
            findings, known = document.findings, document.snapshot or document.pipeline or document.failure
            note = "★ last healthy" if document.path == last else "reading values…" if document.is_scanning else ""
            verdict = headline(findings) if known else "Opening…" if document.is_busy else "Not opened"
            severity = worst(findings) if known else "info"
            rows.append(FileRow(self.name_of(document), str(document.path), severity, verdict, document.facts, note))
        return rows

    def name_of(self, document: Document) -> str:
        """With its folder, where the name alone says little."""
        path = document.path
        if path.parent.name == "snapshots":  # the Hugging Face cache
            return path.parents[1].name.removeprefix("models--").replace("--", "/")
        shared = sum(other.path.name == path.name for other in self.documents) > 1
        return f"{path.parent.name}/{path.name}" if shared else path.name

    def look_for_changes(self) -> None:
        """By asking, on a worker: file watchers miss network disks, and a slow disk must not stall the window."""
        originals = {d: d.source for d in self.documents if d.source and not d.is_stale}

        def work() -> list[Document]:
            return [d for d, original in originals.items() if tuple(map(_stamp, original.files)) != original.stamps]

        def done(stale: list[Document]) -> None:
            for document in stale:
                document.is_stale = document.source is originals[document]
                self._on_change()

        if originals and not any(job.lane == "watch" for job in self.jobs.active):
            self.jobs.start("watch", work, done)

    def _add(self, paths: Sequence[Path], select: bool = True) -> None:
        known = {document.path: document for document in self.documents}
        for path in paths:
            if path not in known:
                known[path] = document = Document(path, self.jobs)
                self.documents.append(document)
                self.undo.addStack(document.undo)
                document.changed.connect(self._on_change)
                document.opened_pipeline.connect(self._add_parts)
                document.load()
        if paths and select:
            self.select(known[paths[0]])

    def _add_parts(self, pipeline: Pipeline) -> None:
        self._add([part.path for part in pipeline.parts if part.present], select=False)

    def _on_change(self) -> None:
        if self.current and self.current.is_scanning:
            self.current.scan()  # ahead of the files that are not in view
        if not self._soon.isActive():
            self._soon.start(0 if len(self.documents) < 10 else 150)


def _stamp(path: Path) -> tuple[int, int] | None:
    try:
        return stamp(path.stat())
    except OSError:
        return None
