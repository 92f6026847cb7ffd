"""The Model page: from dropped code to a built model, with nothing run before the user agrees."""

import runpy
import shutil
import sys
import venv
from pathlib import Path

import numpy as np
import pytest
import torch
import torchvision
import transformers
from checkpoint_doctor.app.window.state.settings import Settings
from checkpoint_doctor.widgets.dialogs.architecture_picker import ArchitecturePicker
from checkpoint_doctor.widgets.dialogs.evaluation_dialogs import EvaluateDialog
from checkpoint_doctor.widgets.dialogs.export_dialog import ExportDialog
from checkpoint_doctor.widgets.dialogs.interpreter_dialog import InterpreterDialog
from checkpoint_doctor.widgets.dialogs.outcome_dialogs import TextDialog
from helpers import TESTS, save
from PySide6.QtWidgets import QApplication, QDialog

ATTENTION = """
from torch import nn

class Other(nn.Module):
    def __init__(self):
        super().__init__()
        self.head = nn.Linear(3, 3)

class Attender(nn.Module):
    def __init__(self, width, heads, classes=2):
        super().__init__()
        self.embed = nn.Linear(4, width)
        self.attention = nn.MultiheadAttention(width, heads, batch_first=True)
        self.head = nn.Linear(width, classes)

    def forward(self, x):
        x = self.embed(x)
        return self.head(self.attention(x, x, x)[0][:, 0])
"""
TRAINING = """
import sys
from models.nets import Attender
open("trained", "w").close()
model = Attender(int(sys.argv[1]), int(sys.argv[2]), classes=5)
"""
PLAIN = """
from torch import nn

class Plain(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Linear(4, 6)
        self.head = nn.Linear(6, 2)

    def forward(self, x):
        return self.head(self.body(x).relu())
"""


def write(name, text):
    path = Path(name)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


@pytest.fixture
def attender():
    """A model with three heads, which only its training script's command line ever knew."""
    write("repo/train.py", TRAINING)
    model = runpy.run_path(write("repo/models/nets.py", ATTENTION))["Attender"](12, 3, 5).eval()
    with torch.no_grad():
        model.attention.in_proj_weight *= 8
        model.head.weight *= 20
    save(model.state_dict())
    return model


@pytest.fixture
def plain():
    model = runpy.run_path(write("project/model.py", PLAIN))["Plain"]().eval()
    save(model.state_dict())
    return model


def row(app, name):
    return next(argument for argument in app.view.page.table.arguments if argument.name == name)


def headline(app):
    return app.view.header.headline.text()


def run_copied_program(app):
    app.next("Copy the program")
    return runpy.run_path(write("copied.py", QApplication.clipboard().text()))["model"]


@pytest.mark.framework
def test_job_1_the_model_is_found_in_a_repository_its_guess_is_tested_and_the_program_is_copied(app, attender):
    x = torch.randn(120, 5, 4)
    np.savez("data.npz", x=x.numpy(), y=attender(x).argmax(1).numpy())
    app.drop("in.pt", "repo")
    assert app.view.current.title == "Model" and headline(app) == "Attender looks like the right model"
    assert app.view.page.sheet.models[0][:2] == ("Attender", "models/nets.py") and app.document.target is None
    app.next("Build and check")
    assert app.state == "unproved" and app.view.page.table.arguments[0].name == "heads"
    assert (row(app, "width").value, row(app, "width").source) == ("12", "The weights' shapes")
    assert row(app, "classes").file.name == "train.py"
    app.next("Test the guess")
    app.type((dialog := app.dialog(EvaluateDialog)).data, "data.npz")
    app.click(dialog.confirm)
    assert (row(app, "heads").value, row(app, "heads").source) == ("3", "Found by testing") and app.state == "sound"
    app.next("Export")
    assert app.finish_export().outcome.state == "good"
    torch.testing.assert_close(run_copied_program(app)(x), attender(x))
    assert not list(Path().rglob("trained"))


@pytest.mark.framework
def test_a_guess_stays_amber_after_an_export_and_needs_consent_to_go_into_a_program(app, attender):
    app.drop("in.pt")
    app.drop("repo")
    app.next("Build and check")
    app.click(app.view.header.other)
    outcome = app.finish_export().outcome
    assert outcome.state == "unproved" and [claim.title for claim in outcome.unconfirmed if "heads" in claim.title] == [
        f"Whether heads = {app.document.target.found.built.guesses[0].value} is right"
    ]
    assert len(app.view.page.program.extraSelections()) == 1
    app.click(app.view.page.forms["Model code"])
    form = app.dialog(ExportDialog)
    assert not form.confirm.isEnabled()
    app.click(form.panel.offers["guessed-settings"])
    assert form.confirm.isEnabled()
    app.click(form.dismiss)
    app.click(app.go_to("Model").table.choices["heads", "3"])
    assert not row(app, "heads").is_guess and headline(app) == "Attender fits"


@pytest.mark.framework
def test_no_code_runs_before_the_user_agrees(app, plain):
    write("project/model.py", PLAIN.replace("super().__init__()", "super().__init__(); raise ValueError('It ran')"))
    python = write("project/.venv/bin/python", f"#!/bin/sh\ntouch {Path('ran').absolute()}\n")
    python.chmod(0o755)
    write("project/.venv/pyvenv.cfg", "home = /usr/bin\n")
    app.drop("in.pt", "project")
    assert app.view.page.environment.currentText() == "project/.venv"
    app.click(app.view.page.buttons["Read the code"])
    assert "It ran" in app.dialog(TextDialog).text.toPlainText()
    app.click(app.dialog(TextDialog).dismiss)
    app.menu("Python environment…")
    app.click(app.dialog(InterpreterDialog).confirm)
    app.press(app.window, "F5")
    app.choose_architecture(save(plain.state_dict(), "target.pt"))
    app.export("out.pt", verify=True)
    app.drop("project")
    assert not app.view.page.problems and not Path("ran").exists()
    app.view.page.environment.activated.emit(0)
    app.next("Build and check")
    assert "It ran" in app.view.page.problems.cards[0].finding.detail


@pytest.mark.framework
def test_job_2_the_diagnosis_follows_an_edit_to_the_code(app, plain):
    write("project/other.py", ATTENTION)
    app.drop("in.pt", "project")
    app.next("Build and check")
    app.export("out.pt", verify=True)
    assert app.codes == set() and app.state == "good"
    write("project/model.py", PLAIN.replace("self.head =", "self.gate = nn.Linear(9, 9)\n        self.head ="))
    app.until(lambda: "missing-keys" in app.codes)
    app.wait()
    assert app.state == "error"
    write("project/model.py", PLAIN + "def broken(")
    app.until(lambda: headline(app) == "The model no longer builds")
    assert not any(dialog.isVisible() for dialog in app.window.findChildren(QDialog))
    write("project/model.py", PLAIN)
    app.press(app.window, "F5")
    assert app.codes == set() and app.document.target


@pytest.mark.framework
def test_job_3_a_pickled_model_is_pointed_to_its_code_and_loads_today(app, plain, monkeypatch):
    monkeypatch.syspath_prepend(write("before/old_home.py", PLAIN).parent)
    model = __import__("old_home").Plain().eval()
    save(model, "whole.pt")
    del sys.modules["old_home"]
    shutil.rmtree("before")
    app.drop("whole.pt")
    app.next("Export a working model")
    form = app.dialog(ExportDialog)
    app.click(form.tiles["A model that loads today"])
    app.click(form.panel.ways_on["Choose the model…"])
    app.next("Choose the code's folder")
    app.choose_file("project")
    app.next("Build and check")
    app.next("Export a working model")
    assert app.dialog(ExportDialog).purpose.title == "A model that loads today"
    assert app.finish_export().outcome.state == "good"
    x = torch.randn(3, 4)
    torch.testing.assert_close(run_copied_program(app)(x), model(x))
    sys.modules.pop("model", None)


@pytest.mark.framework
def test_job_8_the_projects_own_environment_builds_the_model_and_checks_the_export(app, plain):
    venv.create("project/.venv", symlinks=sys.platform != "win32")
    (packages,) = Path("project/.venv").rglob("site-packages")
    write(packages / "outer.pth", str(Path(torch.__file__).parents[1]))
    write(packages / "leaflib.py", "from torch.nn import Linear as Dense\n")
    write("project/model.py", "import leaflib\n" + PLAIN.replace("nn.Linear", "leaflib.Dense"))
    app.drop("in.pt", "project")
    page = app.view.page
    assert page.environment.currentText() == "project/.venv"
    page.environment.activated.emit(0)  # This is the app's own Python, which lacks the library.
    app.next("Build and check")
    assert "leaflib" in page.problems.cards[0].finding.detail
    app.next("Choose the environment")
    dialog = app.dialog(InterpreterDialog)
    dialog.table.setCurrentItem(dialog.table.topLevelItem(0))
    app.click(dialog.confirm)
    assert headline(app) == "Plain fits" and page.environment.currentText() == "project/.venv"
    app.next("Export")
    assert app.finish_export().export.proof.level == "strict-load"
    assert app.controller.settings.python is None
    app.choose_architecture(save(plain.state_dict(), "target.pt"))
    assert app.document.python is None
    app.menu("Undo")
    assert app.go_to("Model").environment.currentText() == "project/.venv" and ".venv" in app.document.python


@pytest.mark.framework
def test_a_package_that_only_the_forward_needs_is_not_called_present(app, plain):
    write("project/model.py", "import leaflib\n" + PLAIN.replace("self.body(x).relu()", "leaflib.act(self.body(x))"))
    app.drop("in.pt", "project")
    app.next("Build and check")
    assert ("warning", "It lacks leaflib, which Plain imports") in app.view.page.sheet.environment.checks


@pytest.mark.framework
def test_the_choice_is_remembered_but_not_run_again_unasked(app, attender):
    app.drop("in.pt", "repo")
    app.type(field := app.view.page.table.fields["heads"], "3")
    app.press(field, "Return")
    app.next("Build and check")
    app.menu("Close")
    app.drop("in.pt")
    assert headline(app) == "You chose Attender last time" and app.document.target is None
    assert row(app, "heads").value == "3"
    app.next("Build and check")
    assert headline(app) == "Attender fits"


@pytest.mark.framework
def test_two_classes_that_fit_alike_are_a_guess_until_one_is_clicked(app, plain):
    write("project/twin.py", PLAIN.replace("Plain", "Twin").replace("relu", "tanh"))
    app.drop("in.pt", "project")
    app.next("Build and check")
    assert app.state == "unproved" and "but so does" in headline(app)
    page = app.view.page
    app.click(page.tiles[page.sheet.selected])
    assert app.state == "sound"


@pytest.mark.framework
def test_a_guess_that_cannot_be_tested_without_data_says_so_on_the_page(app, attender):
    app.drop("in.pt", "repo")
    app.next("Build and check")
    app.view.page.settle_wanted.emit("heads", False)
    app.wait()
    assert row(app, "heads").is_guess and row(app, "heads").note
    assert not any(dialog.isVisible() for dialog in app.window.findChildren(QDialog))


def test_a_build_that_hangs_can_be_stopped(app, plain):
    write("project/model.py", "import time\n" + PLAIN.replace("super().__init__()", "time.sleep(600)"))
    app.drop("in.pt", "project")
    app.click(app.view.header.next, wait=False)
    app.until(lambda: app.controller.status.bar.isVisible() and app.view.header.next.text() == "Stop")
    app.next("Stop")
    assert app.view.header.next.text() == "Build and check" and not app.view.page.problems


def test_code_that_is_dropped_first_waits_for_its_checkpoint(app, plain):
    app.drop("project")
    app.choose_file("in.pt")
    assert headline(app) == "Plain looks like the right model"


@pytest.mark.parametrize(("beside", "opened"), [("log.txt", 4), ("README.md", 1)])
def test_a_run_with_a_copy_of_its_script_is_opened_and_a_repository_is_searched(app, plain, beside, opened):
    write(f"project/{beside}", "")
    Path("project/saves").mkdir()
    for epoch in range(3):
        save(plain.state_dict(), f"project/saves/epoch{epoch}.pt")
    app.drop("in.pt")
    app.drop("project")
    assert len(app.controller.workspace.documents) == opened


def test_a_checkpoint_folder_with_a_helper_script_is_not_taken_for_code(app, plain):
    write("saved/zero_to_fp32.py", "def convert(folder):\n    pass\n")
    save(plain.state_dict(), "saved/last.pt")
    app.drop("in.pt")
    app.drop("saved")
    assert app.document.path.name == "last.pt" and app.view.current.title != "Model"


@pytest.mark.framework
def test_another_class_is_chosen_from_the_picker_with_its_values_still_to_be_found(app, attender):
    app.drop("in.pt", "repo")
    app.click(app.view.page.buttons["Choose another class or a library's model…"])
    app.click(app.dialog(ArchitecturePicker).confirm)
    assert app.document.request.args == {} and row(app, "heads").is_guess


@pytest.mark.framework
def test_compare_outputs_takes_the_model_that_the_diagnosis_named(app):
    app.drop(save(torchvision.models.resnet18(num_classes=3).half().state_dict()))
    named = app.document.snapshot.diagnosis.candidates[0].arch
    app.choose_architecture("timm:resnet18")
    app.go_to("Keys").difference.run_wanted.emit(False)
    app.wait()
    assert app.document.comparison.verdict == "same" and app.document.comparison.source == named


def test_a_library_models_head_count_stays_a_guess_until_it_is_chosen(app):
    config = transformers.BertConfig(
        vocab_size=60, hidden_size=48, num_hidden_layers=1, num_attention_heads=6, intermediate_size=64
    )
    app.drop(save(transformers.BertModel(config).state_dict()))
    app.click(app.go_to("Model").tiles[0])
    assert app.state == "unproved" and row(app, "num_attention_heads").is_guess
    app.click(app.view.page.table.choices["num_attention_heads", "6"])
    assert app.state == "sound" and app.document.request.args["num_attention_heads"] == 6


def test_settings_of_version_2_open_whole():
    settings = Settings(Path(shutil.copy(TESTS / "stored/settings-2.ini", "old.ini")))
    choice = settings.code_choice(Path("/data/best, final.pt"))
    assert choice[1:5] == ("/code", "/code/net.py:Net", ["heads=6", "pool=(2, 1)"], "/code/.venv/bin/python")
    assert settings.code_choice(Path("/data/best, final2.pt")) == choice and not settings.code_choice(
        Path("/data/b.pt")
    )
    assert choice.config == "/code/run.yaml"
    assert (settings.theme, settings.models) == ("dark", ["torchvision:resnet18"])
