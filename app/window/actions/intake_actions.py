"""Takes whatever is dropped, pasted or chosen. It opens checkpoints, and turns code or an error into their model."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

from PySide6.QtCore import QMimeData, QObject, QUrl, Signal
from PySide6.QtGui import QGuiApplication
from PySide6.QtWidgets import QWidget

from ....engine.base.findings import BadRequest
from ....engine.targets.error_text import parse_error
from ....engine.targets.resolving import TargetRequest
from ..state.document import Document
from ..state.workspace import Workspace
from .dropped import Dropped, sort_dropped
from .export_actions import ExportActions
from .target_actions import TargetActions

MOST_PASTED_PATHS = 500
_INVITATIONS = {
    "error": "Now drop or choose the checkpoint that raised the error",
    "code": "Now drop or choose the checkpoint that this code should load",
    "merge": "Drop or choose the base model; then drop the adapter on it",
}


class IntakeActions(QObject):
    files_wanted = Signal(str, str)  # It carries the kind of file dialog, and its title.
    invited = Signal(str)  # It carries what the empty window should ask for.

    def __init__(self, window: QWidget, workspace: Workspace, targets: TargetActions, exports: ExportActions) -> None:
        super().__init__(window)
        self.workspace = workspace
        self.targets = targets
        self.exports = exports
        self._then: Callable[[Document], object] | None = None  # It is called for the next file that is opened.
        self._code: Path | None = None  # It was dropped for the next files that are opened.
        workspace.opened.connect(self._on_opened)

    def take(self, paths: Sequence[Path]) -> None:
        self.invited.emit("")
        document = self.workspace.current
        has_checkpoint = document is not None and (document.is_readable or document.is_busy)
        self.workspace.jobs.start("engine", partial(sort_dropped, paths, has_checkpoint=has_checkpoint), self._use)

    def paste(self) -> None:
        data = QGuiApplication.clipboard().mimeData()
        self.workspace.jobs.start("engine", partial(_meaning_of, _text_of(data)), self._use_pasted)

    def start_job(self, job: str) -> None:
        """Starts one of the jobs that the empty window offers."""
        if job == "error":
            self.paste()
            return
        self._then = self._export if job == "convert" else None
        self.invited.emit(_INVITATIONS.get(job, ""))
        self.files_wanted.emit("folder" if job == "run" else "many", _INVITATIONS.get(job, ""))

    def _use(self, dropped: Dropped) -> None:
        document = self.workspace.current
        use_config = partial(self._use_target, TargetRequest(str(dropped.config)))
        if dropped.checkpoints:
            self._code = dropped.code or self._code
            self._then = use_config if dropped.config else self._then
            self.workspace.open(dropped.checkpoints)
        elif dropped.code and document and (document.is_readable or document.is_busy):
            document.when_settled(partial(self._use_code, dropped.code, document))
        elif dropped.code:
            self._code = dropped.code
            self.invited.emit(_INVITATIONS["code"])
            self.files_wanted.emit("many", _INVITATIONS["code"])
        elif document:
            document.when_settled(partial(use_config, document))

    def _use_pasted(self, pasted: list[Path] | TargetRequest) -> None:
        document = self.workspace.current
        if isinstance(pasted, list):
            self.take(pasted)
        elif document:
            document.when_settled(partial(self._use_target, pasted, document))
        else:
            self._then = partial(self._use_target, pasted)
            self.invited.emit(_INVITATIONS["error"])
            self.files_wanted.emit("many", _INVITATIONS["error"])

    def _on_opened(self, documents: Sequence[Document], _: Document | None) -> None:
        self.invited.emit("")
        if self._code:
            for document in documents:
                self.targets.search_of(document).look_in(self._code)
            self._code = None
        if self._then:
            documents[0].when_settled(partial(self._then, documents[0]))
            self._then = None

    def _use_target(self, request: TargetRequest, document: Document) -> None:
        if document.is_readable:
            self.targets.choose(document, request)

    def _use_code(self, code: Path, document: Document) -> None:
        if document.is_readable:
            self.targets.use_code(document, code)

    def _export(self, _: Document) -> None:
        self.exports.export()


def _text_of(data: QMimeData | None) -> str:
    if not data:
        return ""
    files = [url.toLocalFile() for url in data.urls() if url.isLocalFile()]
    return "\n".join(files) or data.text()


def _meaning_of(text: str) -> list[Path] | TargetRequest:
    if parse_error(text):
        return TargetRequest(f"{text}\n")  # The line break says that this is no path.
    lines = [line.strip().strip("'\"") for line in text.splitlines() if line.strip()]
    paths = [_existing(line) for line in lines[:MOST_PASTED_PATHS]]
    if lines and all(paths):
        return [path for path in paths if path]
    if len(lines) == 1 and ("/" in lines[0] or "\\" in lines[0]):
        raise BadRequest.of("bad-request", "There is no such file", lines[0][:300])
    detail = (
        "Copy a file's path, or a load_state_dict error with its missing keys, unexpected keys or size mismatches, "
        "and press Ctrl+V. For any other error, just open the file: its diagnosis will name the cause."
    )
    raise BadRequest.of("bad-request", "The clipboard holds neither a path nor a list of keys", detail)


def _existing(line: str) -> Path | None:
    try:
        path = Path(QUrl(line).toLocalFile() if line.startswith("file:") else line).expanduser()
        return path if line and path.exists() else None
    except (OSError, ValueError, RuntimeError):  # It is too long for a name, or names the home of no user.
        return None
