"""Version 2 of the recipe, whose steps name other files."""

import json
import shutil
from pathlib import Path

import pytest
import torch
from checkpoint_doctor.engine.edits.recipe import VERSION, recipe_text
from checkpoint_doctor.engine.tasks.recipes import open_recipe
from helpers import TESTS, doctor, fixed, prefixed, refused, save

ROWS = torch.arange(12.0).reshape(4, 3)


def test_version_2_gives_what_it_always_gave():
    for folder in ("run", "inputs"):
        Path(folder).mkdir()
    shutil.copy(TESTS / "stored/recipe-2.json", "recipe.json")
    down, up = ROWS[:2].clone(), ROWS[:, :2].clone()
    save({"ema": {"shadow_params": [down, up, torch.tensor(6.0)]}}, "run/pytorch_model.bin")
    Path("run/notes.txt").write_text("")
    Path("run/config.json").write_text('{"model_type": "toy"}')
    save({"fc.lora_A.weight": down, "fc.lora_B.weight": up}, "inputs/like.safetensors")
    names = ("fc.weight", "old.weight", "junk", "unwanted", "pruned.weight", "conv.weight", "heads")
    base = {name: ROWS.clone() for name in names} | {"layer1.weight": ROWS[:2], "layer2.weight": ROWS[2:]}
    base |= {"grid": ROWS[None], "stem": ROWS[..., None], "conv.bias": torch.ones(4)}
    base |= {"codes": ROWS.to(torch.int8), "size": torch.tensor(0.5)}
    save({"model": prefixed(base)}, "base.pt", device="cuda:0")
    out = fixed("run", "--recipe", "recipe.json", out="out.safetensors")
    assert out.pop("drawn").tolist() == [-0.5667599439620972, 0.27469319105148315]
    assert out.pop("mask").tolist() == [1, 0]
    expected = {"fc.weight": ROWS + 0.5 * 6 / 2 * up @ down, "packed.weight": ROWS / 2, "pruned.weight": ROWS}
    expected |= {"conv.weight": ROWS, "conv.bias": torch.ones(4) + 1, "heads": ROWS[[1, 3, 0, 2]]}
    expected |= {"new.weight": ROWS.T, "tied.weight": ROWS.T, "first": ROWS[0], "rest": ROWS[[1, 2, 3, 1]]}
    expected |= {"grid": ROWS.mean(0)[None, None], "stem": ROWS.sum(1)[:, None, None]}
    torch.testing.assert_close(dict(out), {key: value.double() for key, value in expected.items()}, rtol=1e-5, atol=0)


def test_version_1_opens_whole():
    stored = TESTS / "stored/recipe-1.json"
    again = json.loads(recipe_text(open_recipe(stored)))
    for old, new in zip(json.loads(stored.read_text())["steps"], again["steps"], strict=True):
        assert old.items() <= new.items()
    assert (again["version"], again["inputs"]) == (VERSION, {})


def write_recipe(inputs, **fields):
    steps = [{"op": "merge-adapter", **fields}]
    recipe = {"format": "checkpoint-doctor-recipe", "version": 2, "inputs": inputs, "steps": steps}
    Path("r.json").write_text(json.dumps(recipe))
    return "r.json"


@pytest.mark.parametrize(
    "inputs, fields",
    [
        (["in.pt"], {}),
        ({"base": 1}, {"base": "base"}),
        ({}, {"base": "base"}),
        ({"base": "absent.pt"}, {"base": "base"}),
        ({"base": "in.pt"}, {"base": ["base"]}),
        ({"base": "in.pt"}, {"base": "base", "strength": float("nan")}),
    ],
)
def test_inputs_that_cannot_be_used(state, inputs, fields):
    assert doctor("diagnose", save(state), "--recipe", write_recipe(inputs, **fields)).status == 2


def test_a_merge_does_not_fit_a_file_with_no_adapter(state):
    assert "no LoRA" in refused(save(state), "--recipe", write_recipe({"base": "in.pt"}, base="base")).text
