"""diffusers folders, as diffusers saves them, and AWS Neuron folders, as mocks of the documented layout."""

import json
import shutil
from pathlib import Path

import pytest
import torch
from helpers import assert_same, doctor, fixed, prefixed, refused
from model_folders import OFFLINE, assert_loads_as, files_in, halve, rekey, saved
from pipelines import write_diffusers, write_neuron, write_neuron_model


@pytest.mark.framework
def test_a_pipeline_is_one_document_in_and_one_folder_out():
    pipeline = write_diffusers("pipe")
    weights = "pipe/unet/diffusion_pytorch_model.safetensors"
    # diffusers still reads its old name for a query, so that is no fault.
    rekey(lambda state: prefixed({k.replace(".to_q.", ".query."): v for k, v in state.items()}, "_orig_mod."), weights)
    result = doctor("diagnose", "pipe", "--timeout", 300)
    assert result.codes("error") == {"wrapper-prefix"} and [part["name"] for part in result["parts"]] == [
        "unet",
        "vqvae",
    ]
    result = doctor("fix", "pipe", "-o", "out", "--dtype", "float16", "--timeout", 300)
    assert result["proof"]["checks"] == ["from-pretrained"] and files_in("out") == files_in("pipe")
    loaded = type(pipeline).from_pretrained("out", torch_dtype=torch.float16)
    assert_same(loaded.unet.state_dict(), pipeline.unet.half().state_dict())


def test_faults_of_parts_stop_the_whole_pipeline():
    write_diffusers("pipe").save_pretrained("pipe", variant="fp16")
    halve("pipe/unet/diffusion_pytorch_model.fp16.safetensors")
    assert doctor("diagnose", "pipe", *OFFLINE).codes() == {"damaged-companion"}
    assert doctor("fix", "pipe", "-o", "out.safetensors", *OFFLINE).status == 2
    for path in Path("pipe/vqvae").glob("*.safetensors"):
        path.unlink()
    shutil.rmtree("pipe/scheduler")
    findings = refused("pipe", *OFFLINE, out="out")["findings"]
    assert [f["keys"] for f in findings if f["code"] == "missing-submodel"] == [["vqvae"], ["scheduler"]]


def test_sentence_transformers_with_its_model_in_a_subfolder():
    model = saved("BertModel", "pipe/0_Transformer")
    Path("pipe/modules.json").write_text("[]")
    Path("pipe/config_sentence_transformers.json").write_text("{}")
    assert doctor("fix", "pipe", "-o", "out", "--no-verify", *OFFLINE).status == 0
    assert files_in("out") == files_in("pipe")
    assert_loads_as("out/0_Transformer", model)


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
