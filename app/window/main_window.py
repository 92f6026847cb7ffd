"""The window: the files at the side, the document in the middle, and drops anywhere."""

from collections.abc import Callable
from importlib import resources
from pathlib import Path

from PySide6.QtCore import Qt, QTimer
from PySide6.QtGui import QCloseEvent, QDragEnterEvent, QDropEvent, QIcon
from PySide6.QtWidgets import QHeaderView, QMainWindow, QSplitter, QStackedWidget, QUndoView

from ...engine.findings import Refusal
from ...engine.wording import printable, some
from ...widgets.files_view import FileTable
from ...widgets.outcome_dialogs import CrashDialog, RefusalDialog
from ...widgets.parts import Dialog, choose_path, label, named, panel
from ...widgets.theme import apply_theme
from ...widgets.welcome import Welcome
from .document import Document
from .document_view import DocumentView
from .file_tasks import FileTasks
from .group_tasks import GroupTasks
from .menus import Menus
from .settings import Settings
from .status import Status
from .workspace import Workspace

TITLE = "Checkpoint Doctor"


class MainWindow(QMainWindow):
    def __init__(self, settings: Settings) -> None:
        super().__init__()
        apply_theme(settings.theme)
        self.setWindowIcon(QIcon(str(resources.files("checkpoint_doctor.resources") / "icon.svg")))
        self.setAcceptDrops(True)
        self.workspace = workspace = Workspace(settings)
        self.file_tasks = FileTasks(self, workspace)
        self.group_tasks = GroupTasks(self, workspace, self.file_tasks.save_picture)
        self.welcome, self.view, self.status = (
            Welcome(self.windowIcon()),
            DocumentView(workspace),
            Status(workspace.jobs),
        )
        self.files, self.applied = FileTable("Open files", ["Files"]), named(QUndoView(workspace.undo), "Applied fixes")
        self.files.header().setSectionResizeMode(QHeaderView.ResizeMode.Stretch)
        self.applied.setEmptyLabel("As opened")
        self.applied.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.splitter = QSplitter(childrenCollapsible=False)
        side = panel(self.files, label("Applied", bold=True), self.applied)
        side.setContentsMargins(6, 6, 0, 4)
        self.splitter.addWidget(side)
        self.splitter.addWidget(self.view)
        self.splitter.setStretchFactor(1, 1)
        self.splitter.setSizes([190, 1010])
        self.pages = QStackedWidget()
        self.pages.addWidget(self.welcome)
        self.pages.addWidget(self.splitter)
        self.setCentralWidget(self.pages)
        self.setStatusBar(self.status)
        self.menus = Menus(self)
        self._may_close = False
        self._connect()
        self.resize(1240, 680)
        self.restoreGeometry(settings.layout("window"))
        self.splitter.restoreState(settings.layout("side"))
        self.view.tensors.splitter.restoreState(settings.layout("tensors"))
        self.refresh()

    def _connect(self) -> None:
        workspace, view = self.workspace, self.view
        workspace.changed.connect(self.refresh)
        workspace.jobs.refused.connect(self.show_refusal)
        workspace.jobs.crashed.connect(self.show_crash)
        self.welcome.open_wanted.connect(lambda: self.choose_files("many"))
        self.welcome.example_wanted.connect(self.file_tasks.open_example)
        self.welcome.recent_chosen.connect(lambda path: workspace.open([path]))
        self.files.itemSelectionChanged.connect(lambda: self._select(self.files.currentIndex().row()))
        view.files.table.activated.connect(lambda index: self._select(index.row(), show=True))
        view.files.job_wanted.connect(self.run_group_task)
        view.export_wanted.connect(self.file_tasks.export)
        view.tensors.csv_wanted.connect(self.file_tasks.save_table)
        for source in (view.tensors, view.details):
            source.png_made.connect(self.file_tasks.save_picture)

    def refresh(self) -> None:
        workspace, document = self.workspace, self.workspace.current
        self.pages.setCurrentWidget(self.splitter if document else self.welcome)
        rows = workspace.rows()
        self.files.blockSignals(True)
        for table in (self.files, self.view.files.table):
            table.show_files(rows)
        if document:
            self.files.setCurrentIndex(self.files.model().index(workspace.documents.index(document), 0))
            name = printable(workspace.name_of(document)).replace("[*]", "[*][*]")
            self.setWindowTitle(f"{name}[*] — {TITLE}")
            self.setWindowModified(not document.undo.isClean())
        else:
            self.setWindowModified(False)
            self.setWindowTitle(TITLE)
            self.welcome.set_recent(workspace.settings.recent)
        self.files.blockSignals(False)
        self.view.refresh()
        self.menus.refresh()

    def choose_files(self, kind: str) -> None:
        start = str(self.workspace.current.path.parent) if self.workspace.current else ""
        choose_path(self, "Open", lambda path: self.workspace.open([Path(path)]), kind, start)

    def run_group_task(self, job: str) -> None:
        self.group_tasks.run(job, self.view.files.selected())

    def set_theme(self, theme: str) -> None:
        self.workspace.settings.theme = theme
        apply_theme(theme)
        self.view.forget()
        self.refresh()

    def show_refusal(self, refusal: Refusal) -> None:
        RefusalDialog(self, refusal.findings).open()

    def show_crash(self, details: str) -> None:
        if not self.findChildren(CrashDialog):  # an error in painting would come again and again
            CrashDialog(self, details).open()

    def close_document(self) -> None:
        if document := self.workspace.current:
            self._unless_kept([document], lambda: self.workspace.close(document))

    def dragEnterEvent(self, event: QDragEnterEvent) -> None:
        if any(url.isLocalFile() for url in event.mimeData().urls()):
            self._accept_as_copy(event)

    def dropEvent(self, event: QDropEvent) -> None:
        self.workspace.open([Path(url.toLocalFile()) for url in event.mimeData().urls() if url.isLocalFile()])
        self._accept_as_copy(event)

    def _accept_as_copy(self, event: QDropEvent) -> None:
        """A file manager deletes what it believes was moved."""
        event.setDropAction(Qt.DropAction.CopyAction)
        event.accept()

    def closeEvent(self, event: QCloseEvent) -> None:
        def leave() -> None:
            self._may_close = True
            self.close()

        if not self._may_close and any(not document.undo.isClean() for document in self.workspace.documents):
            event.ignore()
            self._unless_kept(self.workspace.documents, leave)
            return
        settings = self.workspace.settings
        settings.save_layout("window", self.saveGeometry())
        settings.save_layout("side", self.splitter.saveState())
        settings.save_layout("tensors", self.view.tensors.splitter.saveState())
        settings.store.sync()
        self.workspace.shut_down()

    def _unless_kept(self, documents: list[Document], discard: Callable[[], None]) -> None:
        if not (names := [document.path.name for document in documents if not document.undo.isClean()]):
            discard()
            return
        dialog = Dialog(self, "Unexported fixes", "&Discard them", 460)
        dialog.lay_out(label(printable(f"The fixes to {some(names)} have not been exported, and will be lost.")))
        dialog.dismiss.setDefault(True)
        dialog.dismiss.setFocus()
        dialog.accepted.connect(lambda: QTimer.singleShot(0, self, discard))  # once the dialog has gone
        dialog.open()

    def _select(self, place: int, show: bool = False) -> None:
        if 0 <= place < len(self.workspace.documents):
            self.workspace.select(self.workspace.documents[place])
        if show:
            self.view.tabs.setCurrentIndex(0)
