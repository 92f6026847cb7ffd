"""Starts Qt and shows the window, then fills it once a worker has imported the engine."""

import gc
import os
import sys
import traceback
from collections.abc import Sequence
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING

from PySide6.QtCore import QEvent, QObject, QThread, QTimer
from PySide6.QtGui import QFileOpenEvent
from PySide6.QtWidgets import QApplication

from ...engine.base.interrupts import on_interrupt
from .main_window import TITLE, MainWindow
from .state.settings import Settings

if TYPE_CHECKING:
    from .controller import WindowController

# Each cell that Qt paints must win the GIL from a busy worker, and would wait 5 ms for it by default.
SWITCH_INTERVAL = 5e-5
# A full collection crosses every open index and stalls the window. An index has no cycles, so few are needed.
OLDEST_THRESHOLD = 10_000


class FileOpener(QObject):
    """macOS passes a double-clicked file as an event, not as an argument."""

    def __init__(self, window: MainWindow) -> None:
        super().__init__(window)
        self.window = window

    def eventFilter(self, watched: QObject, event: QEvent) -> bool:
        if isinstance(event, QFileOpenEvent):
            self.window.give([Path(event.file())])
        return isinstance(event, QFileOpenEvent)


class _Importer(QThread):
    def run(self) -> None:
        import_module(".controller", __package__)


def create_window(settings: Settings) -> MainWindow:
    gc.set_threshold(*gc.get_threshold()[:2], OLDEST_THRESHOLD)
    sys.setswitchinterval(SWITCH_INTERVAL)
    QApplication.setStyle("Fusion")  # Only this style follows a palette on every platform.
    return MainWindow(settings)


def fill(window: MainWindow) -> "WindowController":
    from .controller import WindowController

    controller = WindowController(window)
    sys.excepthook = lambda *error: controller.show_crash("".join(traceback.format_exception(*error)))
    QApplication.styleHints().colorSchemeChanged.connect(lambda: controller.set_theme(window.settings.theme))
    if application := QApplication.instance():
        application.aboutToQuit.connect(controller.workspace.shut_down)
    return controller


def run_window(paths: Sequence[Path]) -> int:
    if sys.platform == "linux" and not any(map(os.environ.get, ("DISPLAY", "WAYLAND_DISPLAY", "QT_QPA_PLATFORM"))):
        print("There is no display. Use a command, such as: checkpoint-doctor diagnose PATH", file=sys.stderr)
        return 2  # Without a display, Qt would abort the process.
    application = QApplication(sys.argv[:1])
    application.setApplicationName(TITLE)
    application.setDesktopFileName("checkpoint-doctor")
    window = create_window(Settings())
    importer = _Importer(window)
    on_interrupt(lambda *_: application.exit(0))
    if sys.platform == "darwin":
        application.installEventFilter(FileOpener(window))
    window.give(paths)
    window.show()
    importer.finished.connect(lambda: fill(window))
    QTimer.singleShot(0, importer.start)
    status = application.exec()
    importer.wait()
    return status
