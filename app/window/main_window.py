"""Provides the frame: the welcome page, drops and closing. It imports no engine, so it is painted at once."""

from collections.abc import Callable, Sequence
from importlib import resources
from pathlib import Path

from PySide6.QtCore import QEvent, Qt, Signal
from PySide6.QtGui import QCloseEvent, QDragEnterEvent, QDragLeaveEvent, QDropEvent, QIcon
from PySide6.QtWidgets import QMainWindow, QStackedWidget

from ...engine.base.progress import right_of_way
from ...widgets.common.controls import PathKind, choose_paths, size_within_screen
from ...widgets.common.theme import apply_theme
from ...widgets.views.frame.welcome import Welcome
from .state.settings import Settings

TITLE = "Checkpoint Doctor"
MENUS = ("File", "Edit", "View", "Tools", "Help")


class MainWindow(QMainWindow):
    asked = Signal()

    def __init__(self, settings: Settings) -> None:
        super().__init__()
        apply_theme(settings.theme)
        self.settings = settings
        # What the user asks for waits here until the controller takes it, as the engine may still be loading.
        self.given: list[Path] = []
        self.job = ""
        self.may_close: Callable[[], bool] = lambda: True
        self.setWindowTitle(TITLE)
        self.setWindowIcon(QIcon(str(resources.files("checkpoint_doctor.resources") / "icon.svg")))
        self.setAcceptDrops(True)
        self.welcome = Welcome()
        self.pages = QStackedWidget()
        self.welcome.set_recent(settings.recent)
        self.welcome.open_wanted.connect(self.choose_files)
        self.welcome.recent_chosen.connect(lambda path: self.give([path]))
        self.welcome.job_wanted.connect(self.ask_for)
        self.pages.addWidget(self.welcome)
        # The menus are made now and filled later, so that the layout does not jump.
        self.menus = {title: self.menuBar().addMenu(f"&{title}") for title in MENUS}
        self.setCentralWidget(self.pages)
        self.welcome.open.setFocus()
        size_within_screen(self, 1300, 720)
        self.restoreGeometry(settings.layout("window"))

    def give(self, paths: Sequence[Path]) -> None:
        self.given += paths
        if paths:
            self.welcome.invitation.setText("Opening…")
        self.asked.emit()

    def ask_for(self, job: str) -> None:
        self.job = job
        self.asked.emit()

    def choose_files(self, kind: PathKind, title: str = "") -> None:
        start = str(Path(self.settings.recent[0]).parent) if self.settings.recent else ""
        choose_paths(self, title or "Open", lambda paths: self.give([Path(path) for path in paths]), kind, start)

    def event(self, event: QEvent) -> bool:
        if event.type() != QEvent.Type.UpdateRequest:
            return super().event(event)
        with right_of_way():  # Qt paints every widget of the window inside this one event.
            return super().event(event)

    def dragEnterEvent(self, event: QDragEnterEvent) -> None:
        if any(url.isLocalFile() for url in event.mimeData().urls()):
            self._accept_as_copy(event)
            self.welcome.show_drag(True)

    def dragLeaveEvent(self, event: QDragLeaveEvent) -> None:
        self.welcome.show_drag(False)

    def dropEvent(self, event: QDropEvent) -> None:
        self.welcome.show_drag(False)
        self.give([Path(url.toLocalFile()) for url in event.mimeData().urls() if url.isLocalFile()])
        self._accept_as_copy(event)

    def _accept_as_copy(self, event: QDropEvent) -> None:
        """Accepts a drop as a copy, because a file manager deletes what it believes was moved."""
        event.setDropAction(Qt.DropAction.CopyAction)
        event.accept()

    def closeEvent(self, event: QCloseEvent) -> None:
        event.setAccepted(self.may_close())
        self.settings.save_layout("window", self.saveGeometry())
        self.settings.store.sync()
