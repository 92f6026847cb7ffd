"""What fills the window: the files at the side, the document in the middle, the menus and the status bar."""

from collections.abc import Callable
from functools import partial

from PySide6.QtCore import QObject, Qt, QTimer
from PySide6.QtWidgets import QHeaderView, QSplitter, QUndoView

from ...engine.base.findings import Refusal
from ...engine.base.wording import printable, short_list
from ...widgets.common.controls import Dialog, label, named, panel
from ...widgets.common.theme import apply_theme
from ...widgets.dialogs.outcome_dialogs import CrashDialog, RefusalDialog
from ...widgets.views.files_view import FileTable
from .actions.file_actions import FileActions
from .actions.group_actions import GroupActions
from .document_view import DocumentView
from .main_window import TITLE, MainWindow
from .menus import Menus
from .state.document import Document
from .state.workspace import Workspace
from .status import Status


class WindowController(QObject):
    def __init__(self, window: MainWindow) -> None:
        super().__init__(window)
        self.window, self.settings = window, window.settings
        self.workspace = workspace = Workspace(window.settings)
        self.file_actions = FileActions(window, workspace)
        self.group_actions = GroupActions(window, workspace, self.file_actions.save_picture)
        self.view, self.status = DocumentView(workspace), Status(workspace.jobs)
        self.files, self.applied = FileTable("Open files", ["Files"]), named(QUndoView(workspace.undo), "Applied fixes")
        self.files.header().setSectionResizeMode(QHeaderView.ResizeMode.Stretch)
        self.applied.setEmptyLabel("As opened")
        self.applied.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        side = panel(self.files, label("Applied", bold=True), self.applied)
        side.setContentsMargins(6, 6, 0, 4)
        self.splitter = QSplitter(childrenCollapsible=False)
        self.splitter.addWidget(side)
        self.splitter.addWidget(self.view)
        self.splitter.setStretchFactor(1, 1)
        self.splitter.setSizes([190, 1010])
        self._splitters = {"side": self.splitter, "tensors": self.view.tensors.splitter}
        for name, splitter in self._splitters.items():
            splitter.restoreState(self.settings.layout(name))
        window.pages.addWidget(self.splitter)
        window.setStatusBar(self.status)
        self.menus = Menus(self)
        self._connect()
        self.refresh()
        self._open_given()

    def _connect(self) -> None:
        workspace, view = self.workspace, self.view
        self.window.may_close = self._may_close
        self.window.paths_given.connect(self._open_given)
        self.window.welcome.example_wanted.connect(self.file_actions.open_example)
        workspace.changed.connect(self.refresh)
        workspace.jobs.refused.connect(self.show_refusal)
        workspace.jobs.crashed.connect(self.show_crash)
        self.files.itemSelectionChanged.connect(lambda: self._select(self.files.currentIndex().row()))
        view.files.table.activated.connect(lambda index: self._select(index.row(), show=True))
        view.files.job_wanted.connect(self.run_group_action)
        view.export_wanted.connect(self.file_actions.export)
        view.tensors.csv_wanted.connect(self.file_actions.save_table)
        for source in (view.tensors, view.details):
            source.png_made.connect(self.file_actions.save_picture)

    def refresh(self) -> None:
        window, workspace, document = self.window, self.workspace, self.workspace.current
        window.pages.setCurrentWidget(self.splitter if document else window.welcome)
        rows = workspace.rows()
        self.files.blockSignals(True)
        for table in (self.files, self.view.files.table):
            table.show_files(rows)
        if document:
            self.files.setCurrentIndex(self.files.model().index(workspace.documents.index(document), 0))
            name = printable(workspace.name_of(document)).replace("[*]", "[*][*]")
            window.setWindowTitle(f"{name}[*] — {TITLE}")
            window.setWindowModified(not document.undo.isClean())
        else:
            window.setWindowModified(False)
            window.setWindowTitle(TITLE)
            window.welcome.set_recent(self.settings.recent)
        self.files.blockSignals(False)
        self.view.refresh()
        self.menus.refresh()

    def run_group_action(self, job: str) -> None:
        self.group_actions.run(job, self.view.files.selected())

    def set_theme(self, theme: str) -> None:
        self.settings.theme = theme
        apply_theme(theme)
        self.view.forget()
        self.refresh()

    def show_refusal(self, refusal: Refusal) -> None:
        RefusalDialog(self.window, refusal.findings).open()

    def show_crash(self, details: str) -> None:
        if not self.window.findChildren(CrashDialog):  # an error in painting would come again and again
            CrashDialog(self.window, details).open()

    def close_document(self) -> None:
        if document := self.workspace.current:
            close = partial(self.workspace.close, document)
            if self._is_kept([document], close):
                close()

    def _open_given(self) -> None:
        paths, self.window.given = self.window.given, []
        if paths:
            self.workspace.open(paths)

    def _may_close(self) -> bool:
        def leave() -> None:
            self.workspace.shut_down()
            self.window.close()

        if not self._is_kept(self.workspace.documents, leave):
            return False
        for name, splitter in self._splitters.items():
            self.settings.save_layout(name, splitter.saveState())
        self.workspace.shut_down()
        return True

    def _is_kept(self, documents: list[Document], discard: Callable[[], None]) -> bool:
        """Whether every fix has been exported. If not, it asks the user, who may choose to `discard` them."""
        if not (names := [document.path.name for document in documents if not document.undo.isClean()]):
            return True
        dialog = Dialog(self.window, "Unexported fixes", "&Discard them", 460)
        dialog.lay_out(label(printable(f"The fixes to {short_list(names)} have not been exported, and will be lost.")))
        dialog.dismiss.setDefault(True)
        dialog.dismiss.setFocus()
        dialog.accepted.connect(lambda: QTimer.singleShot(0, self, discard))  # once the dialog has gone
        dialog.open()
        return False

    def _select(self, place: int, show: bool = False) -> None:
        if 0 <= place < len(self.workspace.documents):
            self.workspace.select(self.workspace.documents[place])
        if show:
            self.view.tabs.setCurrentIndex(0)
