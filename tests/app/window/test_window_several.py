"""The jobs on several files, in the window."""

import math
import os
from pathlib import Path

import numpy as np
import pytest
import torch
from checkpoint_doctor.engine.edits.keys import Rename
from checkpoint_doctor.widgets.dialogs.comparison_dialog import ComparisonDialog
from checkpoint_doctor.widgets.dialogs.evaluation_dialogs import EvaluateDialog, ScoresDialog
from checkpoint_doctor.widgets.dialogs.job_dialogs import AverageDialog, RepairAllDialog, RepairedDialog
from helpers import TESTS, assert_same, load, prefixed, save
from models import trained
from PIL import Image
from pipelines import write_diffusers, write_neuron
from PySide6.QtCore import QPoint, Qt
from PySide6.QtTest import QTest
from PySide6.QtWidgets import QLabel
from samples import TENSORS, sample


def cells(table, column):
    return [table.topLevelItem(row).text(column) for row in range(table.topLevelItemCount())]


def column(app, title):
    return cells(app.view.files.table, app.view.files.columns.index(title))


def click_row(table, place, modifier=Qt.NoModifier):
    QTest.mouseClick(
        table.viewport(), Qt.LeftButton, modifier, table.visualRect(table.model().index(place, 0)).center()
    )


@pytest.fixture
def pair(app):
    models = trained(), trained()
    app.drop(save(prefixed(models[0].state_dict()), "a.pt", "cuda:0"), save(models[1].state_dict(), "b.safetensors"))
    return models


def test_a_training_folder_is_judged_and_repaired(app, state):
    Path("run").mkdir()
    save(state, "run/epoch9.pt", "cuda:0")
    save(state, "run/epoch10.pt", "cuda:0")
    save(state | {"fc.bias": torch.full((5,), math.nan)}, "run/epoch11.pt")
    Path("run/epoch12.pt").write_bytes(b"")
    app.drop("run")
    assert ["last healthy" in text for text in column(app, "Health")] == [False, True, False, False]
    app.menu("Repair all…")
    app.click(app.dialog(RepairAllDialog).confirm)
    assert [text[0] for text in cells(app.dialog(RepairedDialog).table, 1)] == [*"✔✔✖✖"]
    assert_same(load("run/repaired/epoch10.pt"), state)


def test_average(app, pair):
    app.menu("Average…")
    app.dialog(AverageDialog).shares[1].setValue(3)
    app.export("mean.pt", start=None)
    torch.testing.assert_close(load("mean.pt")["fc.bias"], (pair[0].fc.bias + 3 * pair[1].fc.bias) / 4)


def test_compare(app, pair):
    app.menu("Compare")
    dialog = app.dialog(ComparisonDialog)
    assert "fc.weight" in dialog.profile.names


def test_evaluate(app, pair):
    x, y = torch.randn(20, 3, 8, 8), torch.randint(5, (20,))
    np.savez("data.npz", x=x, y=y)
    app.choose_architecture(f"{TESTS / 'models.py'}:Net")
    app.menu("Evaluate…")
    (dialog := app.dialog(EvaluateDialog)).data.setText("data.npz")
    app.click(dialog.confirm)
    expected = [f"{(model(x).argmax(1) == y).sum() * 5:.2f} %" for model in pair]
    assert cells(app.dialog(ScoresDialog).table, 1) == ["not run", *expected]  # the first file, as it is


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


def test_job_6_sort_by_the_metric_find_the_first_nan_and_average_the_best_three(app):
    Path("run").mkdir()
    states = [trained().state_dict() for _ in range(6)]
    for broken in states[4:]:
        broken["fc.weight"][2, 5] = math.nan
    for epoch, loss in enumerate([0.9, 0.4, 0.3, 0.5, math.nan, math.nan]):
        save({"model": states[epoch], "epoch": epoch, "step": 500 * epoch, "val_loss": loss}, f"run/save{epoch}.pt")
    app.drop("run")
    app.menu("All files")
    files = app.view.files
    assert files.columns == ["File", "Epoch", "Step", "val_loss", "Size", "Health"]

    files.sort.setCurrentText("Sort by Step")
    assert [text.startswith("Holds damaged") for text in column(app, "Health")].index(True) == 4
    click_row(files.table, 4)
    app.press(files.table, "Return")
    assert app.document.path.name == "save4.pt"
    app.click(app.card("non-finite").buttons[0])
    app.until(lambda: app.view.tensors.inspector.heatmap.caption.text() == "[2, 5] = nan")
    assert app.view.tensors.name == "model/fc.weight"

    app.menu("All files")
    header = files.table.header()
    heading = QPoint(header.sectionViewportPosition(files.columns.index("val_loss")) + 10, 10)
    QTest.mouseClick(header.viewport(), Qt.LeftButton, pos=heading)
    assert column(app, "val_loss") == ["0.3", "0.4", "0.5", "0.9", "nan", "nan"]
    assert files.selected() == [4]  # the selection went with its file
    click_row(files.table, 0)
    click_row(files.table, 2, Qt.ShiftModifier)
    app.click(files.jobs["average"])
    app.export("best.pt", start=None)
    torch.testing.assert_close(load("best.pt")["fc.weight"], sum(state["fc.weight"] for state in states[1:4]) / 3)


def test_pending_fixes_are_not_health(app, pair):
    app.menu("All files")
    assert [file.state for file in app.view.files.files] == ["error", "sound"]
    app.menu("Fix all safe")
    assert [file.state for file in app.view.files.files] == ["pending", "sound"]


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
    scores = app.dialog(ScoresDialog)
    assert cells(scores.table, 0) == ["in.pt, before the changes", "in.pt, after the changes"]
    assert cells(scores.table, 1) == ["not run", "100.00 %"]
    shown = " ".join(label.text() for label in scores.findChildren(QLabel))
    assert "divided by 255, not normalized" in shown and "red: 2 of 2" in shown and "--" not in shown
    scores.again.emit()
    assert app.dialog(EvaluateDialog).data.text() == "images"
    assert app.controller.actions.groups.accuracy(app.document) == 1
    app.document.undo.undo()
    assert app.controller.actions.groups.accuracy(app.document) is None
