"""Builds the window's contents, connects them, and asks before anything is lost."""

from collections.abc import Callable, Sequence
from functools import partial

from PySide6.QtCore import QObject, QTimer

from ...engine.base.findings import Refusal
from ...engine.base.wording import printable, short_list
from ...widgets.common.theme import apply_theme
from ...widgets.dialogs.outcome_dialogs import CrashDialog, QuestionDialog, RefusalDialog
from ...widgets.views.frame.welcome import INVITATION
from .actions.window_actions import WindowActions
from .document_view import DocumentView
from .main_window import TITLE, MainWindow
from .menus import Commands, Menus
from .pages.tensors import TensorsPage
from .pages.training_run import TrainingRunPage
from .state.document import Document
from .state.workspace import Workspace
from .status import Status


class WindowController(QObject):
    def __init__(self, window: MainWindow) -> None:
        super().__init__(window)
        self.window = window
        self.settings = window.settings
        self.workspace = workspace = Workspace(self, window.settings)
        self.actions = WindowActions(window, workspace)
        self.view = DocumentView(window.pages, workspace, self.actions)
        self.status = Status(workspace.jobs)
        commands = Commands(
            run_group_action=self.run_group_action,
            close_document=self.close_document,
            set_theme=self.set_theme,
            stop=self.status.cancel,
        )
        self.menus = Menus(window, workspace, self.view, self.actions, commands)
        window.pages.addWidget(self.view)
        window.setStatusBar(self.status)
        self._connect()
        self.refresh()
        self._take_given()

    def _connect(self) -> None:
        window, workspace, view = self.window, self.workspace, self.view
        window.may_close = self._may_close
        window.asked.connect(self._take_given)
        self.actions.intake.files_wanted.connect(window.choose_files)
        self.actions.intake.invited.connect(lambda text: window.welcome.invitation.setText(text or INVITATION))
        self.actions.fixes.other_file_wanted.connect(partial(window.choose_files, "many"))
        workspace.changed.connect(self.refresh)
        workspace.opened.connect(lambda documents, _: view.show_first_page(documents))
        workspace.visited.connect(lambda document: view.show_first_page([document]))
        workspace.jobs.refused.connect(self.show_refusal)
        workspace.jobs.crashed.connect(self.show_crash)
        view.header.model_wanted.connect(self.actions.targets.pick)
        view.sidebar.export_wanted.connect(self.actions.exports.export)
        view.subject_changed.connect(self.status.show_facts)
        view.subject_changed.connect(lambda _: self.menus.refresh())  # It is sent for each new page, too.

    def refresh(self) -> None:
        window = self.window
        document = self.workspace.current
        was_empty = window.pages.currentWidget() is window.welcome
        window.pages.setCurrentWidget(self.view if document else window.welcome)
        if document:
            name = printable(self.workspace.name_of(document)).replace("[*]", "[*][*]")
            window.setWindowTitle(f"{name}[*] — {TITLE}")
            window.setWindowModified(document.has_unexported_changes)
        else:
            window.setWindowModified(False)
            window.setWindowTitle(TITLE)
            window.welcome.set_recent(self.settings.recent)
        self.view.refresh()
        if document and was_empty:
            self.view.header.next.setFocus()

    def run_group_action(self, job: str) -> None:
        """Runs a job from the Tools menu. It takes the selected files only while their list is in view."""
        files = self.view.find_page(TrainingRunPage).view
        is_selecting = self.view.page is files and job != "repair"
        self.actions.groups.run_on(job, files.saves.chosen() if is_selecting else [])

    def set_theme(self, theme: str) -> None:
        self.settings.theme = theme
        apply_theme(theme)
        self.view.forget()
        self.refresh()

    def show_refusal(self, refusal: Refusal) -> None:
        RefusalDialog(self.window, refusal.findings, self.actions.recovery.actions_for).open()

    def show_crash(self, details: str) -> None:
        # An error in painting would otherwise open a dialog at each paint.
        if not self.window.findChildren(CrashDialog):
            CrashDialog(self.window, details).open()

    def close_document(self) -> None:
        if document := self.workspace.current:
            close = partial(self.workspace.close, document)
            if not self._asks_about_changes(self.workspace.family(document), close):
                close()

    def _take_given(self) -> None:
        paths = self.window.given
        job = self.window.job
        self.window.given = []
        self.window.job = ""
        if job == "example":
            self.actions.files.open_example()
        elif job:
            self.actions.intake.start_job(job)
        if paths:
            self.actions.intake.take(paths)

    def _may_close(self) -> bool:
        def leave() -> None:
            self.workspace.shut_down()
            self.window.close()

        if self.workspace.jobs.is_running("export"):
            text = "If you quit now, it is stopped, and nothing half-written is left behind."
            self._ask("An export is still running", text, "&Stop it and quit", leave)
            return False
        if self._asks_about_changes(self.workspace.documents, leave):
            return False
        self.view.find_page(TensorsPage).save_layout()
        self.workspace.shut_down()
        return True

    def _asks_about_changes(self, documents: Sequence[Document], discard: Callable[[], None]) -> bool:
        names = [
            document.path.name for document in documents if document.has_unexported_changes and not document.pipeline
        ]
        if names:
            text = f"The changes to {short_list(names)} have not been exported, and will be lost."
            self._ask("Unexported changes", text, "&Discard them", discard)
        return bool(names)

    def _ask(self, title: str, text: str, action: str, then: Callable[[], None]) -> None:
        dialog = QuestionDialog(self.window, title, text, action)
        dialog.accepted.connect(lambda: QTimer.singleShot(0, self, then))  # The timer waits until the dialog has gone.
        dialog.open()
