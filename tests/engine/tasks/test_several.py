"""Averaging, comparing, evaluating, and many files at once."""

import math
import os
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import arch, assert_same, doctor, load, prefixed, save
from models import Net, trained


def averaged(*words):
    return doctor("average", *words, "-o", "mean.pt", "--no-verify")


def test_a_weighted_mean_across_formats_and_wrappers():
    a, b, c = (trained().state_dict() for _ in range(3))
    b["bn.num_batches_tracked"] = torch.tensor(99)
    record = {"model": prefixed(a), "optimizer": {"state": {0: {"exp_avg": torch.ones(2)}}, "param_groups": []}}
    paths = save(record, "a.pt", "cuda:0"), save(b, "b.safetensors"), save(c, "c.pth", legacy=True)
    result = averaged(*paths, "--share", 1, "--share", 2, "--share", 5)
    expected = {k: ((a[k].double() + 2 * b[k].double() + 5 * c[k].double()) / 8).float() for k in a}
    assert_same(load("mean.pt"), expected | {"bn.num_batches_tracked": torch.tensor(99)})
    assert "batchnorm-statistics" in result.codes("info")


def test_half_precision_is_accumulated_in_float64():
    paths = [save({"a.weight": torch.tensor([60000.0, n]).half()}, f"{n}.pt") for n in range(5)]
    averaged(*paths)
    assert_same(load("mean.pt"), {"a.weight": torch.tensor([60000.0, 2]).half()})


@pytest.mark.parametrize(
    "change, key",
    [
        ({"fc.bias": torch.full((5,), math.nan)}, "fc.bias"),
        ({"fc.bias": torch.zeros(1)}, "fc.bias"),
        ({"more.weight": torch.zeros(1)}, "more.weight"),
        ({"order": torch.tensor([2, 1])}, "order"),
    ],
)
def test_what_stops_an_average_names_the_file_and_the_tensor(state, change, key):
    state["order"] = torch.tensor([1, 2])
    result = averaged(save(state, "a.pt"), save(state | change, "odd.pt"), "--accept", "all")
    assert result.status == 1 and not Path("mean.pt").exists()
    assert any("odd.pt" in finding["message"] and key in finding["keys"] for finding in result["findings"])


def test_diff(state):
    other = state | {
        "fc.weight": state["fc.weight"] + torch.randn(5, 8),
        "fc.bias": torch.ones(9),
        "new.w": torch.ones(1),
    }
    del other["conv.bias"]
    result = doctor("diff", save({"state_dict": prefixed(state)}, "a.pt"), save(other, "b.safetensors"))
    a, b = state["fc.weight"].double().flatten(), other["fc.weight"].double().flatten()
    figures = (a - b).abs().max(), (a - b).norm() / a.norm(), torch.cosine_similarity(a, b, 0)
    ((name, *found, _),) = (change.values() for change in result["changed"])
    assert name == "fc.weight" and found == pytest.approx([figure.item() for figure in figures])
    assert (result["added"], result["removed"], result["reshaped"][0]["name"]) == (["new.w"], ["conv.bias"], "fc.bias")


def test_evaluation_agrees_with_torch():
    models, x, y = [trained(), trained()], torch.randint(256, (37, 3, 8, 8)).byte(), torch.randint(5, (37,))
    np.savez_compressed("data.npz", x=x, y=y)
    paths = [save(prefixed(model.state_dict()), f"{n}.pt", "cuda:0") for n, model in enumerate(models)]
    Path("bad.pt").write_text("")
    options = ["--data", "data.npz", "--normalize", "128,64", "--batch-size", 10, *arch("Net")]
    *results, bad = doctor("evaluate", *paths, "bad.pt", *options)["results"]
    for model, result in zip(models, results, strict=True):
        scores = model((x.float() - 128) / 64).detach()
        assert result["accuracy"] == (scores.argmax(1) == y).sum().item() / 37
        assert result["loss"] == pytest.approx(torch.nn.functional.cross_entropy(scores, y).item(), rel=1e-5)
    assert bad["accuracy"] is None


def test_labels_beyond_the_classes_are_refused(state):
    np.savez("data.npz", x=np.zeros((2, 3, 8, 8)), y=[1, 5])
    assert "5 classes" in doctor("evaluate", save(state), "--data", "data.npz", *arch("Net")).text


@pytest.fixture
def run(state):
    Path("run").mkdir()
    for epoch in (2, 9, 10, 11, 12):
        save(prefixed(state | ({"fc.bias": torch.full((5,), math.nan)} if epoch == 11 else {})), f"run/epoch{epoch}.pt")
    os.truncate("run/epoch12.pt", 100)
    return "run"


def test_the_last_healthy_checkpoint(run):
    assert [line["healthy"] for line in doctor("diagnose", run, "--deep").lines] == [True, True, True, False, False]
    assert "Last healthy checkpoint: run/epoch10.pt" in doctor("diagnose", run, "--deep", as_json=False).text


def test_one_bad_file_never_stops_the_rest(run):
    Path("run/epoch1.pt").write_text("<html>")
    assert doctor("fix", run, "-o", "repaired", "--no-verify", "--deep").status == 1
    assert sorted(os.listdir("repaired")) == ["epoch10.pt", "epoch2.pt", "epoch9.pt"]
    Net().load_state_dict(load("repaired/epoch10.pt"))
