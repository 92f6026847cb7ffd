"""Starts Qt and the window."""

import signal
import sys
import traceback
from collections.abc import Sequence
from pathlib import Path

from PySide6.QtCore import QEvent, QObject, QTimer
from PySide6.QtGui import QFileOpenEvent
from PySide6.QtWidgets import QApplication

from .jobs import collect_garbage_when_idle
from .main_window import TITLE, MainWindow
from .settings import Settings

# Each cell that Qt paints must win the GIL from a busy worker, and would wait 5 ms for it by default.
SWITCH_INTERVAL = 5e-5


class FileOpener(QObject):
    """macOS passes a double-clicked file as an event, not as an argument."""

    def __init__(self, window: MainWindow) -> None:
        super().__init__(window)
        self.workspace = window.workspace

    def eventFilter(self, watched: QObject, event: QEvent) -> bool:
        if isinstance(event, QFileOpenEvent):
            self.workspace.open([Path(event.file())])
        return isinstance(event, QFileOpenEvent)


def create_window(settings: Settings) -> MainWindow:
    sys.setswitchinterval(SWITCH_INTERVAL)
    QApplication.setStyle("Fusion")  # the one style that follows a palette on every platform
    window = MainWindow(settings)
    collect_garbage_when_idle(window.workspace.jobs)
    return window


def run_window(paths: Sequence[Path]) -> int:
    application = QApplication(sys.argv[:1])
    application.setApplicationName(TITLE)
    application.setDesktopFileName("checkpoint-doctor")
    window = create_window(Settings())
    sys.excepthook = lambda *error: window.show_crash("".join(traceback.format_exception(*error)))
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: application.exit(0))
    if sys.platform == "darwin":
        application.installEventFilter(FileOpener(window))
    application.styleHints().colorSchemeChanged.connect(lambda: window.set_theme(window.workspace.settings.theme))
    window.show()
    if paths:
        QTimer.singleShot(0, lambda: window.workspace.open(paths))
    status = application.exec()
    window.workspace.shut_down()
    return status
