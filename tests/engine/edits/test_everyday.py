"""Dropping, keeping, renaming and metadata."""

import pytest
import torch
from checkpoint_doctor import repair
from helpers import assert_same, doctor, fixed, load, refused, save
from safetensors import safe_open

KEYS = ["conv1.weight", "conv10.weight", "body.conv1.weight", "body.fc.weight", "head[0]"]


@pytest.fixture
def path():
    return save({"model": {key: torch.randn(2) for key in KEYS}, "epoch": 3})


@pytest.mark.parametrize(
    "words, keys",
    [
        (["--drop", "conv1", "--drop", "head[0]"], ["conv10.weight", "body.conv1.weight", "body.fc.weight"]),
        (["--keep", "model/conv*"], ["conv1.weight", "conv10.weight"]),
        (["--keep", "body.*", "--drop", "*.fc.*", "--rename", "body="], ["conv1.weight"]),
        (["--rename", "conv1=stem"], ["stem.weight", *KEYS[1:]]),
        (["--keep", "conv1", "--rename", "=net"], ["net.conv1.weight"]),
    ],
)
def test_keys_are_chosen_and_renamed_and_a_recipe_repeats_it(path, words, keys):
    record = fixed(path, *words, "--save-recipe", "recipe.json")
    assert list(record["model"]) == keys and record["epoch"] == 3
    assert_same(fixed(path, "--recipe", "recipe.json", out="again.pt"), record)


@pytest.mark.parametrize("words", [["--drop", "conv"], ["--drop", "*"], ["--rename", "fc=x"], ["--rename", "body="]])
def test_an_edit_that_does_not_fit_stops(path, words):
    result = refused(path, *words)
    assert (result.status, result.codes()) == (1, {"edit-misfit"})


def test_the_api_has_the_same_edits(path):
    report = repair(path, "out.safetensors", keep="body", rename={"body": ""}, metadata={"by": "me"}, verify=False)
    assert sorted(load("out.safetensors")) == ["conv1.weight", "fc.weight"] and len(report.left_out) == 3
    assert safe_open("out.safetensors", "pt").metadata() == {"format": "pt", "by": "me"}


def test_metadata_is_set_and_removed(path):
    fixed(path, "--metadata", "note=a=b", "--metadata", "path=private", out="a.safetensors")
    fixed("a.safetensors", "--metadata", "path=", out="b.safetensors")
    assert safe_open("b.safetensors", "pt").metadata() == {"format": "pt", "note": "a=b"}
    assert refused("b.safetensors", "--metadata", "pth=", out="c.safetensors").codes() == {"edit-misfit"}
    assert doctor("fix", path, "-o", "c.pt", "--metadata", "note=x").status == 2
