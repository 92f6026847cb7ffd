"""The jobs on several files, in the window."""

import math
import os
from pathlib import Path

import numpy as np
import pytest
import torch
from checkpoint_doctor.widgets.dialogs.comparison_dialog import ComparisonDialog
from checkpoint_doctor.widgets.dialogs.evaluation_dialogs import EvaluateDialog, ScoresDialog
from checkpoint_doctor.widgets.dialogs.job_dialogs import AverageDialog, RepairAllDialog, RepairedDialog
from helpers import TESTS, assert_same, load, prefixed, save
from models import trained
from pipelines import write_diffusers, write_neuron
from samples import TENSORS, sample


def cells(table, column):
    return [table.topLevelItem(row).text(column) for row in range(table.topLevelItemCount())]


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
    assert cells(app.view.files.table, 2) == ["", "★ last healthy", "", ""]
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
    assert "fc.weight" in dialog.profile.names and dialog.comparison.unchanged == ["bn.num_batches_tracked"]


def test_evaluate(app, pair):
    x, y = torch.randn(20, 3, 8, 8), torch.randint(5, (20,))
    np.savez("data.npz", x=x, y=y)
    app.choose_architecture(f"{TESTS / 'models.py'}:Net")
    app.menu("Evaluate…")
    (dialog := app.dialog(EvaluateDialog)).data.setText("data.npz")
    app.click(dialog.confirm)
    expected = [f"{(model(x).argmax(1) == y).sum() * 5:.2f} %" for model in pair]
    assert cells(app.dialog(ScoresDialog).table, 1) == expected


def test_a_lone_shard_offers_its_folder(app):
    app.drop(next(sample("shards").glob("*-of-*")))
    app.click(app.card("lone-shard").buttons[0])
    assert app.document.snapshot.checkpoint.tensors.keys() == TENSORS.keys()


def test_a_pipeline_opens_as_its_parts(app):
    write_diffusers("pipe")
    app.drop("pipe")
    assert [document.path.name for document in app.controller.workspace.documents] == ["pipe", "unet", "vqvae"]
    assert cells(app.view.files.table, 2) == ["", "", ""]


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
