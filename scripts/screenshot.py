"""Takes the manual's pictures, of the built-in example, and gives the package its copy of the window's help.

Usage: xvfb-run -s "-screen 0 1366x768x24" python scripts/screenshot.py
"""

import re
import tempfile
from pathlib import Path

from checkpoint_doctor.app.window.application import create_window, fill
from checkpoint_doctor.app.window.controller import WindowController
from checkpoint_doctor.app.window.state.settings import Settings
from checkpoint_doctor.engine.targets.resolving import TargetRequest
from checkpoint_doctor.widgets.dialogs.export_dialog import ExportDialog
from PySide6.QtCore import QEventLoop, QTimer
from PySide6.QtWidgets import QApplication, QWidget

ROOT = Path(__file__).resolve().parents[1]
DOCS = ROOT / "docs"
RESNET_18 = {"layer_type": "basic", "depths": [2, 2, 2, 2], "hidden_sizes": [64, 128, 256, 512], "num_labels": 7}


def without_links(page: str) -> str:
    """The package does not carry the manual's pictures and other pages."""
    page = re.sub(r"!\[.*\]\(.*\)\n+", "", page)
    return re.sub(r"\[([^]]*)\]\([^)]*\)", r"\1", page)


def settle(controller: WindowController) -> None:
    while True:
        loop = QEventLoop()
        QTimer.singleShot(400, loop.quit)
        loop.exec()
        if not controller.workspace.jobs.active and not controller.status.bar.isVisible():
            return


def take_pictures(settings: Settings) -> None:
    controller = fill(create_window(settings))
    window = controller.window
    view = controller.view

    def take(name: str, widget: QWidget = window) -> None:
        settle(controller)
        widget.grab().save(str(DOCS / f"{name}.png"))

    window.resize(1280, 640)
    window.show()
    controller.set_theme("light")
    controller.actions.files.open_example()
    settle(controller)
    controller.actions.targets.choose(view.document, TargetRequest("torchvision:resnet18"))
    take("diagnosis")
    controller.actions.fixes.fix_all_safe()
    controller.actions.targets.choose(
        view.document, TargetRequest("transformers:ResNetForImageClassification", RESNET_18)
    )
    view.show_page(view.keys)
    take("keys")
    controller.actions.targets.choose(view.document, None)
    controller.actions.exports.export()
    settle(controller)
    form = window.findChildren(ExportDialog)[0]
    form.path.setText("~/example-fixed.pt")
    take("export", form)
    form.close()
    controller.set_theme("dark")
    view.show_page(view.tensors)
    take("tensors")
    controller.workspace.shut_down()


if __name__ == "__main__":
    manual = (DOCS / "window.md").read_text("utf-8")
    (ROOT / "resources/help.md").write_text(without_links(manual), "utf-8")
    application = QApplication([])
    with tempfile.TemporaryDirectory() as folder:
        take_pictures(Settings(Path(folder, "settings.ini")))
