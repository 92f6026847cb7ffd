"""Holds the open documents, knows which is in view, and notices when their files change."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

from PySide6.QtCore import QObject, QTimer, Signal
from PySide6.QtGui import QUndoGroup

from ....engine.base.findings import obstacles
from ....engine.core.blobs import stamp
from ....engine.probe.client import Probe
from ....engine.tasks import checkpoint_paths
from ....engine.tasks.pipeline import Pipeline
from ....widgets.views.files.all_files_view import FileRow
from .document import Document
from .jobs import Jobs
from .settings import Settings
from .standing import losses


class Workspace(QObject):
    changed = Signal()
    opened = Signal(object, object)  # It carries the documents of one drop, and the one that was in view before.
    exported = Signal(object)  # It carries the result of an export that was made from several files.
    visited = Signal(object)  # It carries a document that the user has opened from a list.

    def __init__(self, parent: QObject, settings: Settings) -> None:
        super().__init__(parent)
        self.settings = settings
        self.jobs = Jobs(self)
        self.undo = QUndoGroup(self)
        self.documents: list[Document] = []
        self.current: Document | None = None
        # Changes to many documents at once are gathered into one refresh.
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
        """Returns the files that nothing may be saved over."""
        files: list[Path] = []
        for document in self.documents:
            files += document.revision.files if document.source else [document.path]
        return tuple(files)

    def open(self, paths: Sequence[Path], remember: bool = True) -> None:
        paths = [path.absolute() for path in paths]
        if remember:
            for path in paths:
                self.settings.remember(path)

        def find() -> list[Path]:
            return [found for path in paths for found in checkpoint_paths.checkpoints_in(path)]

        def show(found: list[Path]) -> None:
            before = self.current
            documents = self._add(found)
            self.select(documents[0])
            self.opened.emit(documents, before)

        if paths:
            self.jobs.start("engine", find, show)

    def select(self, document: Document | None) -> None:
        self.current = document
        self.undo.setActiveStack(document.undo if document else None)  # type: ignore[arg-type]
        self._on_change()

    def visit(self, document: Document) -> None:
        """Brings a document into view, on the page that it would open on."""
        self.select(document)
        self.visited.emit(document)

    def step(self, by: int) -> None:
        if self.current:
            self.select(self.documents[(self.documents.index(self.current) + by) % len(self.documents)])

    def family(self, document: Document) -> list[Document]:
        """Returns the folder that the document belongs to, followed by that folder's parts."""
        whole = document.whole or document
        return [whole, *whole.parts]

    def close(self, document: Document) -> None:
        family = self.family(document)
        place = self.documents.index(family[0])
        for member in family:
            self.documents.remove(member)
            self.undo.removeStack(member.undo)
            member.close()
        self.select(self.documents[min(place, len(self.documents) - 1)] if self.documents else None)

    def shut_down(self) -> None:
        self._watch.stop()
        while self.documents:
            self.close(self.documents[-1])
        self.jobs.close()

    def rows(self) -> list[FileRow]:
        checked = [(d, d.source) for d in self.documents if d.source and not d.whole]  # parts are no series
        healthy = [file for d, file in checked if _is_healthy(d)]
        last = checkpoint_paths.latest({file.path: file.modified for file in healthy}) if len(checked) > 1 else None
        rows = []
        for document in self.documents:
            standing = document.standing
            note = "★ last healthy" if document.path == last else ""
            size = document.source.size if document.source else None
            training = document.snapshot.training if document.snapshot else None
            name = self.name_of(document)
            rows.append(FileRow(name, str(document.path), standing.state, standing.headline, note, size, training))
        return rows

    def name_of(self, document: Document) -> str:
        """Returns the document's name, with its folder where the name alone says little."""
        path = document.path
        if path.parent.name == "snapshots":  # This is a model in the Hugging Face cache.
            return path.parents[1].name.removeprefix("models--").replace("--", "/")
        if document.whole:
            return f"{self.name_of(document.whole)}/{path.name}"
        shared = sum(other.path.name == path.name for other in self.documents) > 1
        return f"{path.parent.name}/{path.name}" if shared else path.name

    def look_for_changes(self) -> None:
        """Polls the files on a worker.

        A file watcher would miss network disks, and a slow disk would stall the window.
        """
        originals = {d: d.source for d in self.documents if d.source and not d.is_stale}

        def work() -> list[Document]:
            return [d for d, original in originals.items() if tuple(map(_stamp, original.files)) != original.stamps]

        def done(stale: list[Document]) -> None:
            for document in stale:
                document.is_stale = document.source is originals[document]
                self._on_change()

        if originals and not self.jobs.is_running("watch"):
            self.jobs.start("watch", work, done)

    def _add(self, paths: Sequence[Path]) -> list[Document]:
        known = {document.path: document for document in self.documents}
        for path in paths:
            if path not in known:
                document = Document(self, path, self.jobs, lambda: self.probe)
                known[path] = document
                self.documents.append(document)
                self.undo.addStack(document.undo)
                document.changed.connect(self._on_change)
                document.opened_pipeline.connect(partial(self._add_parts, document))
                document.load()
        return [known[path] for path in paths]

    def _add_parts(self, whole: Document, pipeline: Pipeline) -> None:
        stale = [part for part in whole.parts if part.is_stale]
        whole.parts = self._add([part.path for part in pipeline.parts if part.present])
        for part in whole.parts:
            part.whole = whole
        for part in stale:
            part.load()

    def _on_change(self) -> None:
        if self.current and self.current.is_scanning:
            self.current.scan()  # This moves its scan ahead of the files that are not in view.
        if not self._soon.isActive():
            self._soon.start(0 if len(self.documents) < 10 else 150)


def _is_healthy(document: Document) -> bool:
    """Until its values have been read, it may yet turn out to hold NaN. One that was salvaged is still cut short."""
    return document.value_findings is not None and not obstacles(document.findings) and not losses(document.revision)


def _stamp(path: Path) -> tuple[int, int] | None:
    try:
        return stamp(path.stat())
    except OSError:
        return None
