"""One request means the same to every command, and no option is ignored."""

import json
from pathlib import Path

import pytest
import torch
from checkpoint_doctor import CheckpointError, diagnose, repair
from helpers import doctor, save
from safetensors.torch import save_file


@pytest.fixture
def pipeline(state):
    Path("pipe/unet").mkdir(parents=True)
    Path("pipe/model_index.json").write_text(json.dumps({"_class_name": "Mine", "unet": ["mine", "Net"]}))
    save_file(state, "pipe/unet/diffusion_pytorch_model.safetensors", {"format": "pt"})
    return "pipe"


def refusal_of(result):
    assert result.status == 2
    return result.finding("bad-request")["message"]


@pytest.mark.parametrize(
    "option", [("--arch", "torchvision:resnet18"), ("--drop", "x"), ("--strength", "0"), ("--keep-objects",)]
)
def test_every_command_refuses_an_option_that_a_pipeline_would_ignore(pipeline, option):
    commands = [("diagnose",), ("fix", "-o", "out/"), ("fix", "-o", "out/", "--dry-run")]
    (message,) = {refusal_of(doctor(name, pipeline, *rest, *option)) for name, *rest in commands}
    assert "cannot be applied to a pipeline" in message
    assert not Path("out").exists()


@pytest.mark.parametrize("option", [("--dtype", "fp16"), ("--rename", "a=b"), ("--keep-tied", "a")])
def test_every_command_refuses_to_change_weights_whose_objects_are_kept(state, option):
    path = save(state)
    commands = [("diagnose",), ("fix", "-o", "out.pt"), ("fix", "-o", "out.pt", "--dry-run")]
    (message,) = {refusal_of(doctor(name, path, *rest, "--keep-objects", *option)) for name, *rest in commands}
    assert "objects are kept" in message


def test_a_dry_run_refuses_to_keep_objects_that_a_file_does_not_hold(state):
    save_file(state, "in.safetensors")
    assert "no objects" in refusal_of(doctor("fix", "in.safetensors", "-o", "out.pt", "--keep-objects", "--dry-run"))


def test_a_dry_run_of_a_pipeline_refuses_a_folder_that_is_taken(pipeline):
    assert doctor("fix", pipeline, "-o", "out/", "--no-verify").status == 0
    assert doctor("fix", pipeline, "-o", "out/", "--dry-run").status == 2


def test_a_finding_names_its_part_in_a_field(pipeline):
    Path("pipe/unet/diffusion_pytorch_model.safetensors").unlink()
    finding = doctor("diagnose", pipeline).finding("missing-submodel")
    assert finding["part"] == "unet" and finding["message"].startswith("unet: ")


@pytest.mark.parametrize(
    ("keywords", "said"),
    [
        ({"arch": "torchvision:resnet18", "arch_args": {"norm_layer": torch.nn.GELU}}, "not plain data"),
        ({"arch_args": {"width": 3}}, "no target is named"),
        ({"extend_positions": 9, "new_positions": "interp"}, "interpolate"),
        ({"new_positions": "copy"}, "no new positions"),
        ({"extend_positions": "9"}, "whole number"),
        ({"recipe": "a\0b"}, "NUL"),
        ({"recipe_inputs": {"base": "x"}}, "no recipe"),
        ({"strength": float("nan")}, "finite"),
        ({"dtype": "int8"}, "dtype"),
        ({"to": "gguf"}, "format"),
        ({"keep": [3]}, "text"),
        ({"rename": {"a": None}}, "text"),
        ({"accept": "renamed-key"}, "Did you mean renamed-keys?"),
        ({"quick": True, "deep": True}, "both"),
    ],
)
def test_the_api_names_a_value_that_it_cannot_use(state, keywords, said):
    with pytest.raises(CheckpointError) as raised:
        repair(save(state), "out.pt", **keywords)
    assert said in str(raised.value)


def test_an_option_with_nothing_to_act_on_is_pointed_out(state):
    report = diagnose(save(state), strength=0.5)
    assert report.ok and [finding.code for finding in report.findings] == ["unused-option"]


def test_a_recipe_version_in_quotes_is_not_taken_for_a_newer_one(state):
    recipe = json.loads((Path(__file__).parents[2] / "stored/recipe-2.json").read_bytes())
    Path("recipe.json").write_text(json.dumps(recipe | {"version": "2"}))
    message = refusal_of(doctor("diagnose", save(state), "--recipe", "recipe.json"))
    assert "must be a number" in message and "upgrade" not in message
