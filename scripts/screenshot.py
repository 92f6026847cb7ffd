"""Takes the manual's screenshots, of the built-in example. Usage: xvfb-run python scripts/screenshot.py"""

import tempfile
from pathlib import Path

from checkpoint_doctor.app.window.application import create_window, fill
from checkpoint_doctor.app.window.controller import WindowController
from checkpoint_doctor.app.window.state.settings import Settings
from checkpoint_doctor.engine.targets.resolving import TargetRequest
from PySide6.QtCore import QEventLoop, QTimer
from PySide6.QtWidgets import QApplication

DOCS = Path(__file__).resolve().parents[1] / "docs"


def settle(controller: WindowController) -> None:
    while True:
        QTimer.singleShot(400, (loop := QEventLoop()).quit)
        loop.exec()
        if not controller.workspace.jobs.active and not controller.status.bar.isVisible():
            return


def main(settings: Settings) -> None:
    controller = fill(create_window(settings))
    controller.window.resize(1240, 520)
    controller.window.show()
    controller.set_theme("light")
    controller.file_actions.open_example()
    settle(controller)
    controller.view.document.choose_target(TargetRequest("torchvision:resnet18"), controller.workspace.probe)
    settle(controller)
    controller.window.grab().save(str(DOCS / "diagnosis.png"))
    controller.window.resize(1240, 680)
    controller.set_theme("dark")
    controller.view.fix_all_safe()
    controller.view.tabs.setCurrentWidget(controller.view.tensors)
    settle(controller)
    controller.window.grab().save(str(DOCS / "tensors.png"))
    controller.workspace.shut_down()


if __name__ == "__main__":
    application = QApplication([])
    with tempfile.TemporaryDirectory() as folder:
        main(Settings(Path(folder, "settings.ini")))
