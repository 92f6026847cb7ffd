"""The export dialog's cards, and the page on which an export ends."""

import importlib
import runpy
from pathlib import Path

import pytest
import torch
import torchvision
from checkpoint_doctor.widgets.dialogs.export_dialog import ExportDialog
from checkpoint_doctor.widgets.dialogs.outcome_dialogs import TextDialog
from helpers import TESTS, assert_same, load, prefixed, save
from models import Net, trained
from PySide6.QtWidgets import QApplication, QDialog
from torch import nn


def open_form(app, purpose=None):
    app.press(app.window, "Ctrl+E")
    form = app.dialog(ExportDialog)
    if purpose:
        app.click(form.tiles[purpose])
    return form


def titles(claims):
    return [claim.title for claim in claims]


def run_copied_program(app):
    app.next("Copy the program")
    Path("copied.py").write_text(QApplication.clipboard().text())
    return runpy.run_path("copied.py")


@pytest.mark.framework
def test_job_3_a_pickled_model_without_its_code_becomes_one_that_loads_today(app):
    model = nn.Sequential(nn.Linear(4, 6), nn.GELU("tanh"), nn.Linear(6, 2)).eval()
    del model[1].approximate  # An old torch saved its GELU like this.
    app.drop(save(model, "old.pt", "cuda:0"))
    app.next("Export a working model")
    assert app.dialog(ExportDialog).purpose.title == "A model that loads today"
    assert app.finish_export().outcome.state == "good"
    x = torch.randn(3, 4)
    torch.testing.assert_close(run_copied_program(app)["model"](x), model[2](nn.functional.gelu(model[0](x))))


@pytest.mark.framework
def test_job_3_a_class_whose_code_is_lost_is_written_out_and_its_forward_is_not_called_known(app):
    app.drop(save(trained()))
    app.next("Export a working model")
    assert app.dialog(ExportDialog).purpose.title == "Model code"
    outcome = app.finish_export().outcome
    assert outcome.state != "good" and any("forward" in claim.title + claim.detail for claim in outcome.unconfirmed)
    assert_same(load("in-code/model.safetensors"), load_state("in.pt"))


def load_state(path):
    return torch.load(path, weights_only=False).state_dict()


@pytest.mark.framework
def test_the_weights_of_a_pickled_model_are_said_to_lose_its_layers(app):
    app.drop(save(trained()))
    assert titles(open_form(app, "Inference").preview.left_out) == ["The model's layers and their settings"]


@pytest.mark.framework
def test_job_4_a_repaired_classifier_is_exported_to_onnx(app):
    onnxruntime = pytest.importorskip("onnxruntime")
    model = torchvision.models.squeezenet1_1(num_classes=7).eval()
    app.drop(save(prefixed(model.state_dict()), "best.pth", "cuda:0"))
    form = open_form(app, "ONNX")
    assert not form.confirm.isEnabled()
    app.click(form.dismiss)
    app.click(app.card("detected").buttons[0])
    form = open_form(app, "ONNX")
    app.type(form.model_input, "2x3x64x64")
    app.wait()
    assert "same-outputs" in app.finish_export().export.proof.checks and app.state == "good"
    session = onnxruntime.InferenceSession("best.onnx")
    x = torch.randn(3, 3, 64, 64)
    (scores,) = session.run(None, {session.get_inputs()[0].name: x.numpy()})
    torch.testing.assert_close(torch.from_numpy(scores), model(x), atol=1e-4, rtol=1e-4)


@pytest.mark.framework
def test_job_9_a_training_checkpoint_is_made_small_and_safe_to_share(app):
    model = trained()
    optimizer = torch.optim.Adam(model.parameters())
    model(torch.randn(2, 3, 8, 8)).sum().backward()
    optimizer.step()
    average = trained().state_dict()
    record = {"model": model.state_dict(), "ema": average, "optimizer": optimizer.state_dict(), "data": "/srv/secret"}
    app.drop(save(record, "best.pth"))
    assert open_form(app).purpose.title == "Resuming"
    app.click(app.dialog(ExportDialog).tiles["Sharing"])
    outcome = app.finish_export().outcome
    assert titles(outcome.left_out) == ["Optimizer state", "EMA copy", "Records and settings"]
    assert outcome.left_out[1].size == sum(tensor.nbytes for tensor in average.values())
    assert "Loading it cannot run code" in titles(outcome.confirmed)
    assert not any("weights are those" in title for title in titles(outcome.confirmed))
    assert_same(load("best-small.safetensors"), model.half().state_dict())
    assert b"secret" not in Path("best-small.safetensors").read_bytes()
    assert not any(dialog.isVisible() for dialog in app.window.findChildren(QDialog))
    app.view.page.listing_wanted.emit()
    assert "optimizer/state/0/exp_avg" in app.dialog(TextDialog).text.toPlainText()


@pytest.mark.framework
def test_the_page_has_a_program_that_runs_and_leads_to_the_other_forms(app):
    model = trained().eval()
    app.drop(save(model.state_dict()))
    app.choose_architecture(f"{TESTS / 'models.py'}:Net")
    open_form(app)
    outcome = app.finish_export().outcome
    assert outcome.headline == "Exported. It loads into Net"
    assert "The program below runs" in titles(outcome.confirmed)
    x = torch.randn(2, 3, 8, 8)
    torch.testing.assert_close(run_copied_program(app)["model"](x), model(x))
    app.click(app.view.page.save)
    app.choose_file("use.py")
    assert Path("use.py").read_text().strip() == outcome.program.strip()
    app.click(app.view.page.forms["ONNX"])
    assert app.dialog(ExportDialog).choice.out.name == "in.onnx"


def test_a_bare_state_dict_is_not_offered_for_resuming_and_a_second_export_has_a_free_name(app, state):
    app.drop(save(prefixed(state)))
    for name in ("in-fixed.pt", "in-fixed-2.pt"):
        form = open_form(app)
        assert "Resuming" not in form.tiles and form.choice.out.name == name
        form.verify.setChecked(False)
        app.finish_export()
        assert_same(load(name), state)


def test_a_torchscript_file_stays_a_program_and_no_card_promises_a_copy_that_it_cannot_write(app):
    torch.jit.save(torch.jit.script(nn.Linear(3, 2)), "program.pt")
    app.drop("program.pt")
    form = open_form(app)
    assert form.choice.keep_objects and "Whole file" not in form.tiles
    app.click(form.tiles["PyTorch file"])
    assert form.confirm.isEnabled()


def test_a_model_folder_is_not_written_without_a_config(app, state):
    app.drop(save(state))
    form = open_form(app, "Model folder")
    assert not form.confirm.isEnabled() and "config" in form.preview.obstacles[0].detail
    assert list(form.panel.ways_on) == ["Choose the model…"]


def test_names_are_converted_to_mindspore_though_a_torch_model_is_chosen(app):
    mindspore = importlib.import_module("mindspore")
    cells = importlib.import_module("cells")
    model = trained().eval()
    app.drop(save(prefixed(model.state_dict(), "net.")))
    app.choose_architecture(save(Net().state_dict(), "target.pt"))
    open_form(app, "MindSpore").verify.setChecked(False)
    app.finish_export()
    cell = cells.Net()
    assert mindspore.load_param_into_net(cell, mindspore.load_checkpoint("in-fixed.ckpt")) == ([], [])
    x = torch.randn(2, 3, 8, 8)
    torch.testing.assert_close(torch.tensor(cells.output(cell, x)), model(x).detach(), atol=1e-5, rtol=1e-4)


def test_a_refused_export_is_shown_on_the_page_with_a_way_on(app, state):
    app.drop(save(state))
    form = open_form(app)
    Path("in-fixed.pt").write_text("It was made after the preview.")
    app.click(form.confirm)
    assert app.view.current.title == "Last export" and app.state == "error"
    app.next("Change the export")
    assert app.dialog(ExportDialog).choice.out.name == "in-fixed-2.pt"


def test_the_page_says_when_its_export_is_out_of_date(app, state):
    app.drop(save(prefixed(state)))
    app.export("out.pt")
    app.menu("Undo")
    assert app.state == "pending"
    app.next("Export again")


def test_damaged_values_stop_the_preview_unless_they_are_left_out(app, state):
    app.drop(save({"model": state, "ema": state | {"fc.bias": torch.full([5], torch.nan)}}))
    form = open_form(app)
    assert form.preview.obstacles[0].code == "non-finite" and list(form.panel.ways_on) == ["Go to the diagnosis"]
    app.click(form.tiles["Inference"])
    form.weights.setCurrentText("model")
    app.wait()
    assert form.confirm.isEnabled()
