"""Recipes. Those in tests/stored were saved by a release, and must never be edited."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
from checkpoint_doctor.engine.edits.recipe import EDITS, VERSION
from helpers import TESTS, arch, assert_same, doctor, fixed, prefixed, refused, save
from models import Transformer, trained


@pytest.mark.framework
def test_a_recipe_replays_on_another_file_without_the_target():
    first, second = (prefixed(trained(Transformer(fused=True)).state_dict()) for _ in range(2))
    target = [*arch("Transformer"), "--accept", "renamed-keys", "--accept", "unconfirmed-layout"]
    fixed(save(first, device="cuda:0"), *target, "--save-recipe", "recipe.json")
    assert_same(fixed(save(second, device="cuda:1"), "--recipe", "recipe.json"), fixed("in.pt", *target))


def test_version_1_gives_what_it_always_gave():
    rows = torch.arange(12.0).reshape(4, 3)
    weights = {"old.weight": rows, "layer1.weight": rows[:2], "layer2.weight": rows[2:], "junk": rows}
    weights |= {"grid": rows[None], "stem": rows[..., None]}
    path = save({"model": prefixed(weights), "best": np.float32(1)}, device="cuda:0")
    out = fixed(path, "--recipe", TESTS / "stored/recipe-1.json")
    assert out.pop("drawn").tolist() == [-0.5667599439620972, 0.27469319105148315]  # the seed is part of the format
    assert out.pop("mask").tolist() == [1, 0]
    expected = {"new.weight": rows.T, "tied.weight": rows.T, "first": rows[0], "rest": rows[[1, 2, 3, 1]]}
    expected |= {"grid": rows.mean(0)[None, None], "stem": rows.sum(1)[:, None, None]}
    assert_same(out, {key: value.double() for key, value in expected.items()})


def test_version_3_gives_what_it_always_gave():
    rows = torch.arange(20.0).reshape(5, 4)
    weights = {"fc.weight": rows[:4], "rnn.bias_ih": rows[0], "rnn.bias_hh": rows[1], "grid": rows[None]}
    weights |= {"sn.weight_orig": torch.tensor([[3.0, 0, 0], [0, 1, 0]])}
    weights |= {"sn.weight_u": torch.tensor([0.1, 0.1]), "sn.weight_v": torch.tensor([0.1, 0.1, 0.1])}
    optimizer = {"state": {0: {"momentum_buffer": rows[:4] + 1}}, "param_groups": [{"params": [0]}]}
    path = save({"model": weights, "optimizer": optimizer, "data": "/home/someone/data"})
    result = doctor("fix", path, "-o", "out.pt", "--no-verify", "--recipe", TESTS / "stored/recipe-3.json")
    assert "unconfirmed-order" in result.codes("warning")
    out = torch.load("out.pt")
    assert list(out) == ["model", "data"] and "someone" not in out["data"]
    expected = {"fc.bias": torch.zeros(4), "rnn.bias": rows[0] + rows[1]}
    expected |= {"grid": torch.stack([rows[:4].mean(0), rows[4]])[None]}
    expected |= {"sn.weight_u": torch.tensor([1.0, 0]), "sn.weight_v": torch.tensor([1.0, 0, 0])}
    torch.testing.assert_close({key: out["model"][key].abs() for key in expected}, expected, atol=1e-3, rtol=0)


def test_the_stored_recipes_have_every_kind_of_step():
    recipes = [json.loads((TESTS / f"stored/recipe-{number}.json").read_text()) for number in range(1, VERSION + 1)]
    assert {step["op"] for recipe in recipes for step in recipe["steps"]} == EDITS.keys()


def write_recipe(*steps, version=1):
    Path("r.json").write_text(json.dumps({"format": "checkpoint-doctor-recipe", "version": version, "steps": steps}))
    return "r.json"


@pytest.mark.parametrize(
    "step, said",
    [
        ({"op": "drop", "keys": ["head.weight"]}, "no head.weight"),
        ({"op": "rename", "names": {"fc.bias": "fc.weight"}}, "both be named"),
        ({"op": "transpose", "key": "conv.weight"}, "8 × 3 × 3 × 3"),
        ({"op": "split", "key": "fc.weight", "parts": ["a", "b"], "sizes": [2, 2]}, "does not split"),
    ],
)
def test_a_step_that_does_not_fit_stops_with_its_reason(state, step, said):
    assert said in refused(save(state), "--recipe", write_recipe(step)).finding("edit-misfit")["message"]


def test_a_newer_or_malformed_recipe_is_refused(state):
    assert "upgrade" in refused(save(state), "--recipe", write_recipe(version=99)).text
    assert doctor("diagnose", "in.pt", "--recipe", write_recipe({"op": "drop", "keys": "fc.bias"})).status == 2
