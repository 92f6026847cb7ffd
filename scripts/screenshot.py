"""Takes the manual's screenshots, of the built-in example. Usage: xvfb-run python scripts/screenshot.py"""

import tempfile
from pathlib import Path

from checkpoint_doctor.app.window.application import create_window, fill
from checkpoint_doctor.app.window.desk import Desk
from checkpoint_doctor.app.window.settings import Settings
from checkpoint_doctor.engine.targets.resolving import TargetRequest
from PySide6.QtCore import QEventLoop, QTimer
from PySide6.QtWidgets import QApplication

DOCS = Path(__file__).resolve().parents[1] / "docs"


def settle(desk: Desk) -> None:
    while True:
        QTimer.singleShot(400, (loop := QEventLoop()).quit)
        loop.exec()
        if not desk.workspace.jobs.active and not desk.status.bar.isVisible():
            return


def main(settings: Settings) -> None:
    desk = fill(create_window(settings))
    desk.window.resize(1240, 520)
    desk.window.show()
    desk.set_theme("light")
    desk.file_tasks.open_example()
    settle(desk)
    desk.view.document.choose_target(TargetRequest("torchvision:resnet18"), desk.workspace.probe)
    settle(desk)
    desk.window.grab().save(str(DOCS / "diagnosis.png"))
    desk.window.resize(1240, 680)
    desk.set_theme("dark")
    desk.view.fix_all_safe()
    desk.view.tabs.setCurrentWidget(desk.view.tensors)
    settle(desk)
    desk.window.grab().save(str(DOCS / "tensors.png"))
    desk.workspace.shut_down()


if __name__ == "__main__":
    application = QApplication([])
    with tempfile.TemporaryDirectory() as folder:
        main(Settings(Path(folder, "settings.ini")))
