import os
from pathlib import Path

import pytest
import torch
from checkpoint_doctor.app.window.desk import Desk
from checkpoint_doctor.app.window.main_window import MainWindow
from checkpoint_doctor.app.window.settings import Settings
from driver import Driver
from models import trained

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


@pytest.fixture
def app(qtbot):
    window = MainWindow(Settings(Path("settings.ini").absolute()))
    window.show()
    yield (driver := Driver(qtbot, Desk(window)))
    driver.desk.workspace.jobs.cancel()
    driver.wait()
    driver.desk.workspace.shut_down()
    window.close()
    window.deleteLater()
    qtbot.wait(1)
