"""Holds the open documents, knows which is in view, and notices when their files change."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

from PySide6.QtCore import QObject, QTimer, Signal
from PySide6.QtGui import QUndoGroup

from ....engine.core.blobs import stamp
from ....engine.core.checkpoint import Checkpoint
from ....engine.formats.opening import open_or_explain
from ....engine.probe.client import Probe
from ....engine.tasks import checkpoint_paths
from ....engine.tasks.pipeline import Pipeline
from ....engine.tasks.revision import Input, Revision
from .document import Document
from .jobs import Jobs
from .settings import Settings

MOST_DOCUMENTS = 8  # If more files than this come at once, only the first is opened in full.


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
        # Every file that the user has opened is listed. One of a large folder gets its document when it is visited.
        self.listed: list[Path] = []
        self.arrived = 0  # So many files came with the last drop. A visit to one file sets it to 1.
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
        files = list(self.listed)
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
            self.listed = list(dict.fromkeys([*self.listed, *found]))
            self.arrived = len(found)
            documents = self._add(found if len(found) <= MOST_DOCUMENTS else found[:1])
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
        self.arrived = 1
        self.select(document)
        self.visited.emit(document)

    def step(self, by: int) -> None:
        if self.current:
            parts = {document.path: [part.path for part in document.parts] for document in self.documents}
            paths = [path for whole in self.listed for path in (whole, *parts.get(whole, ()))]
            self.select(self.document_of(paths[(paths.index(self.current.path) + by) % len(paths)]))

    def document_of(self, path: Path) -> Document:
        """Returns the file's document, and opens it if it has none yet."""
        if path not in self.listed and all(document.path != path for document in self.documents):
            self.listed.append(path)
        return self._add([path])[0]

    def source_of(self, path: Path) -> Checkpoint | None:
        return next((document.source for document in self.documents if document.path == path), None)

    def input_of(self, path: Path) -> Input:
        """Returns the file for a worker: with its changes if it is open, and otherwise as it is on disk."""
        revisions = [document.revision for document in self.documents if document.path == path and document.source]
        return Input(path, lambda: revisions[0] if revisions else Revision(open_or_explain(path)))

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
        self.listed = [path for path in self.listed if path != family[0].path] if self.documents else []
        self.select(self.documents[min(place, len(self.documents) - 1)] if self.documents else None)

    def shut_down(self) -> None:
        self._watch.stop()
        while self.documents:
            self.close(self.documents[-1])
        self.jobs.close()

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


def _stamp(path: Path) -> tuple[int, int] | None:
    try:
        return stamp(path.stat())
    except OSError:
        return None
