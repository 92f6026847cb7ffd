"""diffusers folders, as diffusers saves them, and AWS Neuron folders, as mocks of the documented layout."""

import json
from pathlib import Path

import pytest
import torch
from helpers import assert_same, doctor, fixed, load, refused
from pipelines import write_diffusers, write_neuron, write_neuron_model


def test_a_diffusers_pipeline_is_its_parts():
    pipeline = write_diffusers("pipe")
    result = doctor("diagnose", "pipe", "--deep")
    assert result.status == 0 and [part["name"] for part in result["parts"]] == ["unet", "vqvae"]
    assert doctor("fix", "pipe", "-o", "parts", "--no-verify").status == 0
    assert_same(load("parts/unet/diffusion_pytorch_model.safetensors"), pipeline.unet.state_dict())
    next(Path("pipe/vqvae").glob("*.safetensors")).unlink()
    assert doctor("diagnose", "pipe").finding("missing-submodel")["keys"] == ["vqvae"]


@pytest.mark.parametrize(
    "mode, doubled",
    [
        ("unet", {"unet", "controlnet_0", "controlnet_1"}),
        ("all", {"unet", "controlnet_0", "controlnet_1", "text_encoder", "vae_decoder"}),
        ("none", set()),
    ],
)
def test_cores_and_the_batch_that_follows(mode, doubled):
    parts = doctor("diagnose", write_neuron("pipe"), "--data-parallel-mode", mode)["parts"]
    assert {part["name"] for part in parts if part["cores"] == 2} == doubled
    assert all(part["batch_size"] == 3 * part["cores"] for part in parts)


def test_parts_that_are_absent_or_disagree():
    write_neuron("pipe")
    Path("pipe/controlnet_1/model.neuron").unlink()
    config = Path("pipe/unet/config.json")
    config.write_text(json.dumps({"neuron": json.loads(config.read_text())["neuron"] | {"compiler_version": "9"}}))
    result = doctor("diagnose", "pipe")
    assert result.finding("missing-submodel")["keys"] == ["controlnet_1"]
    assert "compiler_version" in result.finding("neuron-mismatch")["message"]


def test_weights_beside_the_program_are_extracted():
    weight = torch.randn(3, 3)
    write_neuron_model("model.neuron", {"model->fc->weight": weight})
    assert "cannot be made to run on a CPU" in doctor("diagnose", "model.neuron").finding("neuron-compiled")["message"]
    assert_same(fixed("model.neuron"), {"fc.weight": weight})
    write_neuron_model("model.neuron", {})
    assert refused("model.neuron").codes() >= {"no-weights"}
