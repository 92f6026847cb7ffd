"""Takes the manual's pictures.

Usage: xvfb-run -s "-screen 0 1366x768x24" python scripts/screenshot.py [FOLDER]

With a folder, it also saves every page there in both themes, for a look at the layout.
"""

import shutil
import sys
import tempfile
from pathlib import Path

import torch
from checkpoint_doctor.app.window.actions.export_purposes import INFERENCE
from checkpoint_doctor.app.window.application import create_window, fill
from checkpoint_doctor.app.window.state.settings import Settings
from checkpoint_doctor.engine.targets.resolving import TargetRequest
from checkpoint_doctor.widgets.dialogs.export_dialog import ExportDialog
from PySide6.QtCore import QEventLoop, QTimer
from PySide6.QtWidgets import QApplication, QWidget
from screenshot_files import write_fine_tune, write_project, write_run

DOCS = Path(__file__).resolve().parents[1] / "docs"
RESNET_18 = {"layer_type": "basic", "depths": [2, 2, 2, 2], "hidden_sizes": [64, 128, 256, 512], "num_labels": 7}


class Camera:
    """Drives a window, and saves pictures of it."""

    def __init__(self, settings: Settings, review_folder: Path | None) -> None:
        self.controller = fill(create_window(settings))
        self.review_folder = review_folder
        self.window = self.controller.window
        self.view = self.controller.view
        self.window.resize(1366, 768)
        self.window.show()
        self.controller.set_theme("light")

    def settle(self) -> None:
        while True:
            loop = QEventLoop()
            QTimer.singleShot(400, loop.quit)
            loop.exec()
            if not self.controller.workspace.jobs.active and not self.controller.status.bar.isVisible():
                return

    def open(self, *paths: Path) -> None:
        self.window.give(paths)
        self.settle()

    def close_all(self) -> None:
        workspace = self.controller.workspace
        while workspace.documents:
            workspace.close(workspace.documents[0])

    def show(self, title: str) -> None:
        next(page for page in self.view.available if page.title == title).show()
        self.settle()

    def take(self, name: str, widget: QWidget | None = None, folder: Path = DOCS) -> None:
        self.settle()
        (widget or self.window).grab().save(str(folder / f"{name}.png"))

    def review(self, scene: str, *titles: str) -> None:
        if not self.review_folder:
            return
        for theme in ("dark", "light"):
            self.controller.set_theme(theme)
            for title in titles:
                self.show(title)
                self.take(f"{scene}-{title}-{theme}".replace(" ", "-").lower(), folder=self.review_folder)


def picture_the_example(camera: Camera) -> None:
    actions = camera.controller.actions
    actions.files.open_example()
    camera.settle()
    document = camera.view.document
    actions.targets.choose(document, TargetRequest("torchvision:resnet18"))
    camera.show("Diagnosis")
    camera.take("diagnosis")
    camera.review("example", "Diagnosis", "Details")
    actions.fixes.fix_all_safe()
    actions.targets.choose(document, TargetRequest("transformers:ResNetForImageClassification", RESNET_18))
    camera.settle()
    camera.show("Keys")
    camera.take("keys")
    camera.review("example", "Keys")
    actions.targets.choose(document, None)
    camera.controller.set_theme("dark")
    camera.show("Tensors")
    camera.take("tensors")
    camera.review("example", "Tensors")
    camera.controller.set_theme("light")


def picture_a_project(camera: Camera, folder: Path) -> None:
    camera.open(write_project(folder))
    camera.take("overview")
    camera.review("project", "Overview")
    camera.open(folder)
    camera.view.take_next_step()
    camera.take("model")
    camera.review("project", "Model", "Test run")
    camera.controller.actions.exports.export(purpose=INFERENCE.title)
    camera.settle()
    form = camera.window.findChildren(ExportDialog)[-1]
    camera.take("export", form)
    form.confirm.click()
    camera.take("done")
    camera.review("project", "Last export")


def take_pictures(folder: Path, review_folder: Path | None) -> None:
    torch.manual_seed(0)
    camera = Camera(Settings(folder / "settings.ini"), review_folder)
    picture_the_example(camera)
    camera.close_all()
    picture_a_project(camera, folder / "leaf-classifier")
    camera.close_all()
    camera.open(write_run(folder / "leafvit"))
    camera.take("training-run")
    camera.review("run", "Training run")
    camera.close_all()
    camera.open(*write_fine_tune(folder))
    camera.show("Compare")
    camera.take("compare")
    camera.review("pair", "Compare", "All files")
    camera.controller.workspace.shut_down()


if __name__ == "__main__":
    application = QApplication([])
    projects = Path(tempfile.gettempdir(), "projects")  # Some pictures show this path, so it has no random part.
    projects.mkdir()
    try:
        take_pictures(projects, Path(sys.argv[1]) if sys.argv[1:] else None)
    finally:
        shutil.rmtree(projects)
