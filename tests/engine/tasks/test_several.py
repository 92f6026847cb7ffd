"""Averaging, comparing, evaluating, and many files at once."""

import json
import math
import os
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import arch, assert_same, doctor, flip, load, prefixed, save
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


@pytest.mark.framework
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


@pytest.mark.framework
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


def test_a_diff_covers_every_tensor_of_both_files():
    weight = torch.ones(2, 2)
    first = {"model": {"a.weight": weight}, "log_alpha": weight, "tables": {7: weight}}
    second = {"model": {"a.weight": weight}, "log_alpha": 2 * weight, "tables": {7: 3 * weight}}
    second["critic"] = {"b.weight": weight}
    result = doctor("diff", save(first, "a.pt"), save(second, "b.pt"))
    assert [change["name"] for change in result["changed"]] == ["log_alpha", "tables/7"]
    assert (result["added"], result["unchanged"]) == (["critic/b.weight"], 1)


def test_a_diff_says_in_one_sentence_which_blocks_changed():
    def network(*changed):
        names = ["model.embed", *(f"model.layers.{n}.{part}" for n in range(6) for part in ("attn", "mlp")), "head"]
        return {f"{name}.weight": torch.full((2, 2), 1.25 if name in changed else 1.0) for name in names}

    result = doctor("diff", save(network(), "a.pt"), save(network("model.layers.5.mlp", "head"), "b.pt"))
    assert result["summary"].startswith("Only layers.5 and head changed.")
    changes = {block["name"]: block["relative"] for block in result["blocks"] if block["differing"]}
    assert changes == pytest.approx({"layers.5": 0.25 / math.sqrt(2), "head": 0.25})


def test_frozen_layers_whose_statistics_moved_are_not_said_to_have_learned(state):
    moved = state | {"bn.running_mean": state["bn.running_mean"] + 1, "fc.bias": state["fc.bias"] + 1}
    assert doctor("diff", save(state, "a.pt"), save(moved, "b.pt"))["summary"].startswith("Only the weights of fc ")


@pytest.mark.parametrize("words", [["stats"], ["inspect", "--hash"], ["diff", "sound.pt"]])
def test_figures_of_bytes_that_fail_their_checksum_say_so(state, words):
    save(state, "sound.pt")
    flip(save(state), state["fc.weight"])
    result = doctor(*words, "in.pt")
    assert result.status == 1 and result.finding("checksum")["keys"] == ["fc.weight"]


def write_folder(name, state, files):
    Path(name).mkdir()
    save(state | {"fc.bias": torch.rand(5)}, f"{name}/model.safetensors")
    for file, content in files.items():
        Path(name, file).write_text(content if isinstance(content, str) else json.dumps(content))
    return f"{name}/model.safetensors"


@pytest.mark.parametrize(
    "code, file, first, second",
    [
        ("labels-differ", "config.json", {"id2label": {0: "no", 1: "yes"}}, {"id2label": {0: "yes", 1: "no"}}),
        ("configs-differ", "config.json", {"rope_theta": 1e4}, {"rope_theta": 1e6}),
        ("vocabularies-differ", "vocab.txt", "cat\ndog\n", "dog\ncat\n"),
        ("vocabularies-differ", "tokenizer.json", {"model": {"vocab": {"a": 0}}}, {"model": {"vocab": [["b", 0]]}}),
        (None, "vocab.txt", "cat\ndog\n", "cat\r\ndog\r\n"),
        (None, "config.json", {"id2label": {0: "LABEL_0"}, "dropout": 0}, {"id2label": {0: "no"}, "dropout": 1}),
    ],
)
def test_rows_that_stand_for_other_things_are_not_averaged(state, code, file, first, second):
    if file == "config.json":
        first, second = ({"model_type": "mine", **config} for config in (first, second))
    paths = write_folder("a", state, {file: first}), write_folder("b", state, {file: second})
    assert averaged(*paths, "--accept", "all").codes("error") == ({code} if code else set())
    if code:
        assert not Path("mean.pt").exists() and doctor("diff", *paths).codes() == {code}
        assert averaged(*paths, "--accept", code).status == 0


def test_classes_that_are_stored_in_the_checkpoints_must_agree_too(state):
    first = save({"model": state, "classes": ["ant", "bee"]}, "a.pt")
    second = save({"model": state, "class_to_idx": {"ant": 1, "bee": 0}}, "b.pt")
    assert averaged(first, second).codes("error") == {"labels-differ"}


def test_a_fine_tune_is_compared_with_its_base_under_the_prefix_of_its_body():
    table, weight = torch.ones(3, 2), torch.ones(2, 2)
    base = {"embed.weight": table, "lm.weight": table, "embed.position_ids": torch.arange(3), "top.weight": weight}
    base |= {f"low.{n}.weight": weight + n for n in range(2)}
    tuned = {f"bert.{key}": value.clone() for key, value in base.items() if key[:2] != "lm" and "ids" not in key}
    tuned |= {"bert.top.weight": 2 * weight, "classifier.weight": weight}
    result = doctor("diff", save(base, "a.pt"), save(tuned, "b.safetensors"))
    assert result["summary"].startswith("Only top and classifier changed.")
