import os
import sys
from pathlib import Path

import pytest
import torch
from checkpoint_doctor.app.window.controller import WindowController
from checkpoint_doctor.app.window.main_window import MainWindow
from checkpoint_doctor.app.window.state.settings import Settings
from checkpoint_doctor.widgets.dialogs.export_dialog import ExportDialog
from conversions import jobs  # noqa: F401
from driver import Barrier, Driver, run_events
from models import trained
from PySide6.QtWidgets import QApplication

os.environ.setdefault("QT_QPA_PLATFORM", "offscreen")
os.environ["HF_HUB_OFFLINE"] = "1"
pytest.register_assert_rewrite("helpers")


@pytest.fixture(autouse=True)
def own_folder(tmp_path, monkeypatch):
    """Each test works in a folder of its own, and never sees the user's settings."""
    monkeypatch.chdir(tmp_path)
    for name in ("XDG_CONFIG_HOME", "XDG_DATA_HOME"):
        monkeypatch.setenv(name, str(tmp_path / ".home"))
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path / "hub"))
    torch.manual_seed(0)


@pytest.fixture
def state():
    return trained().state_dict()


@pytest.fixture(scope="session")
def qt():
    # Not pytest-qt's: that plugin fails any test, with or without a window, in which MindSpore prints its NumPy error.
    application = QApplication([])
    application.setStyle("Fusion")
    return application


@pytest.fixture
def hold(app, monkeypatch):
    """Makes barriers, and lets them go before the window closes."""
    barriers = []

    def make(module, name):
        barriers.append(Barrier(monkeypatch, module, name))
        return barriers[-1]

    yield make
    for barrier in barriers:
        barrier.released.set()


@pytest.fixture
def app(qt, monkeypatch):
    raised = []  # an error in a slot goes to the hook, and not to the test
    monkeypatch.setattr(sys, "excepthook", lambda kind, error, trace: raised.append(error))
    window = MainWindow(Settings(Path("settings.ini").absolute()))
    window.show()
    yield (driver := Driver(WindowController(window)))
    for dialog in window.findChildren(ExportDialog):
        dialog.close()
    driver.controller.workspace.jobs.cancel()
    driver.wait()
    driver.controller.workspace.shut_down()
    window.close()
    window.deleteLater()
    run_events(1)
    for error in raised:
        if "compiled using NumPy 1.x" not in str(error):  # MindSpore prints that, and works
            raise error
