"""The jobs on several files, in the window."""

import argparse
import math
import os
from pathlib import Path

import numpy as np
import pytest
import torch
from checkpoint_doctor.engine.edits.keys import Rename
from checkpoint_doctor.widgets.dialogs.evaluation_dialogs import EvaluateDialog
from checkpoint_doctor.widgets.dialogs.job_dialogs import AverageDialog, RepairAllDialog
from helpers import TESTS, assert_same, load, prefixed, save
from models import trained
from PIL import Image
from pipelines import write_diffusers, write_neuron
from PySide6.QtWidgets import QLabel
from samples import TENSORS, sample


def cells(table, column):
    return [table.topLevelItem(row).text(column) for row in range(table.topLevelItemCount())]


@pytest.fixture
def pair(app):
    models = trained(), trained()
    app.drop(save(prefixed(models[0].state_dict()), "a.pt", "cuda:0"), save(models[1].state_dict(), "b.safetensors"))
    return models


@pytest.mark.framework
def test_a_training_folder_is_judged_and_repaired(app, state):
    Path("run").mkdir()
    save(state | {"fc.bias": torch.ones(5)}, "run/epoch9.pt", "cuda:0")
    save(state, "run/epoch10.pt", "cuda:0")
    save(state | {"fc.bias": torch.full((5,), math.nan)}, "run/epoch11.pt")
    Path("run/epoch12.pt").write_bytes(b"")
    app.drop("run")
    assert app.view.page.saves.table.texts("Note") == ["", "First NaN", "Last good", ""]
    app.menu("Repair all…")
    app.click(app.dialog(RepairAllDialog).confirm)
    assert [text[0] for text in app.view.page.table.texts("Result")] == [*"✔✔✖✖"]
    assert_same(load("run/repaired/epoch10.pt"), state)


def test_average(app, pair):
    app.menu("Average…")
    app.dialog(AverageDialog).shares[1].setValue(3)
    app.export("mean.pt", start=None)
    torch.testing.assert_close(load("mean.pt")["fc.bias"], (pair[0].fc.bias + 3 * pair[1].fc.bias) / 4)


def test_an_average_of_other_classes_stops_until_the_user_insists(app):
    app.drop(*(save({"model": trained().state_dict(), "classes": [*names]}, f"{names}.pt") for names in ("ab", "ba")))
    app.menu("Average…")
    app.click(app.dialog(AverageDialog).verify)
    app.click(app.dialog(AverageDialog).confirm)
    assert app.state == "error" and not Path("average.pt").exists()
    app.click(app.view.header.other)
    assert "fc.weight" in load("average.pt")


@pytest.mark.framework
def test_evaluate(app, pair):
    x, y = torch.randn(20, 3, 8, 8), torch.randint(5, (20,))
    np.savez("data.npz", x=x, y=y)
    app.choose_architecture(f"{TESTS / 'models.py'}:Net")
    app.menu("Evaluate…")
    (dialog := app.dialog(EvaluateDialog)).data.setText("data.npz")
    app.click(dialog.confirm)
    expected = [f"{(model(x).argmax(1) == y).sum() * 5:.2f} %" for model in pair]
    assert app.view.page.table.texts("Accuracy") == ["not run", *expected]  # the first file, as it is


@pytest.mark.framework
def test_a_model_and_its_moving_average_get_a_score_each(app):
    models, x = {"model": trained(), "ema": trained()}, torch.randn(20, 3, 8, 8)
    np.savez("data.npz", x=x, y=np.zeros(20))
    app.drop(save({name: model.state_dict() for name, model in models.items()}))
    app.choose_architecture(f"{TESTS / 'models.py'}:Net")
    app.menu("Evaluate…")
    app.type(app.dialog(EvaluateDialog).data, "data.npz")
    app.click(app.dialog(EvaluateDialog).confirm)
    table = app.view.page.table
    losses = [torch.nn.functional.cross_entropy(model(x), torch.zeros(20).long()).item() for model in models.values()]
    assert table.texts("File") == ["in.pt: model", "in.pt: ema"]
    assert [*map(float, table.texts("Loss"))] == pytest.approx(losses, rel=1e-3)


def test_a_lone_shard_offers_its_folder(app):
    app.drop(next(sample("shards").glob("*-of-*")))
    app.click(app.card("lone-shard").buttons[0])
    assert app.document.snapshot.checkpoint.tensors.keys() == TENSORS.keys()


def test_a_pipeline_opens_as_its_parts(app):
    write_diffusers("pipe")
    app.drop("pipe")
    assert [document.path.name for document in app.controller.workspace.documents] == ["pipe", "unet", "vqvae"]


def test_neuron_placement_follows_the_mode(app):
    app.drop(write_neuron("pipe"))
    app.menu("Parts")
    assert cells(app.view.parts.table, 2) == ["both", "both", "one", "both", "one"]
    app.view.parts.mode.textActivated.emit("none")
    app.wait()
    assert cells(app.view.parts.table, 3) == ["3"] * 5


def test_a_cache_is_scanned_for_cut_off_downloads(app, state):
    Path("hub/models--a--b/blobs").mkdir(parents=True)
    os.truncate(save(state, "whole.safetensors").rename(cut := "hub/models--a--b/blobs/0a.incomplete"), 1200)
    app.menu("The Hugging Face cache")
    assert app.document.path == Path(cut).absolute() and app.codes == {"truncated"}


def test_a_file_is_listed_as_it_is_on_disk_whatever_is_pending(app, state):
    save({"model": state, "args": argparse.Namespace(lr=1)}, "a.pt")
    app.drop("a.pt", save({"x.weight": torch.ones(2)}, "b.pt"))
    app.menu("Fix all safe")
    assert app.go_to("All files").saves.table.texts("State") == ["Good after a safe fix", "Good"]
    assert app.view.header.headline.text() == "1 of 2 files needs a safe fix"


@pytest.mark.framework
def test_job_10_a_classifier_is_tried_on_images_before_and_after_a_fix(app):
    Path("model.py").write_text(
        "from torch import nn\n"
        "def Net():\n"
        "    return nn.Sequential(nn.Conv2d(3, 3, 1, bias=False), nn.AdaptiveAvgPool2d(1), nn.Flatten())\n"
    )
    for name in ("blue", "green", "red"):
        Path("images", name).mkdir(parents=True)
        for side in (6, 9):
            Image.new("RGB", (side, 7), name).save(f"images/{name}/{side}.png")
    app.drop(save({"colour.weight": torch.eye(3).flip(0).reshape(3, 3, 1, 1).clone()}))
    app.choose_architecture("model.py:Net")
    app.document.apply([("Rename", [Rename({"colour.weight": "0.weight"})])])
    app.wait()
    app.menu("Evaluate…")
    app.type(app.dialog(EvaluateDialog).data, "images")
    app.click(app.dialog(EvaluateDialog).confirm)
    scores = app.view.page
    assert scores.table.texts("File") == ["in.pt, before the changes", "in.pt, after the changes"]
    assert scores.table.texts("Accuracy") == ["not run", "100.00 %"]
    shown = " ".join(label.text() for label in scores.findChildren(QLabel))
    assert "divided by 255, not normalized" in shown and "red: 2 of 2" in shown and "--" not in shown
    app.next("Change the input")
    assert app.dialog(EvaluateDialog).data.text() == "images"
    assert app.controller.actions.groups.accuracy(app.document) == 1
    app.document.undo.undo()
    assert app.controller.actions.groups.accuracy(app.document) is None
