"""No path parts a scale from its integers."""

import json
import shutil
from pathlib import Path

import checkpoint_doctor
import packing
import pytest
import torch
import transformers
from helpers import assert_same, doctor, fixed, load, refused, save
from packing import in_layer
from torch import nn

SIZES = {"vocab_size": 50, "hidden_size": 64, "num_hidden_layers": 1, "num_attention_heads": 2}


@pytest.fixture
def pair():
    """A state dict with two int8 layers, and the floats that it stands for."""
    stored, floats = {}, {}
    for layer in "01":
        pieces, floats[f"{layer}.weight"] = packing.scaled((8, 8), (1, 8), torch.int8)
        floats[f"{layer}.bias"] = torch.randn(8)
        stored |= in_layer(pieces | {"bias": floats[f"{layer}.bias"]}, layer)
    return stored, floats


def test_a_float_target_needs_the_fix_and_a_recipe_replays_it(pair):
    stored, floats = pair
    path, target = save(stored), ["--arch", save(floats, "target.pt")]
    assert refused(path, *target, "--accept", "unexpected-keys").codes() == {"quantized"}
    assert_same(fixed(path, *target, "--accept", "quantized", "--save-recipe", "recipe.json"), floats)
    assert_same(fixed(path, "--recipe", "recipe.json"), floats)


def test_other_names_are_matched_as_weights(pair):
    stored, floats = pair
    renamed = {f"module.net.{key}": tensor for key, tensor in stored.items()}
    assert_same(fixed(save(renamed), "--arch", save(floats, "target.pt"), "--accept", "all"), floats)


def test_a_target_that_is_quantized_alike_takes_the_pieces(pair):
    stored, floats = pair
    target = ["--arch", save(stored, "target.pt")]
    assert_same(fixed(save({f"module.{key}": tensor for key, tensor in stored.items()}), *target), stored)
    assert refused(save(floats), *target, "--accept", "all").codes() == {"quantized"}
    assert refused(save(stored), *target, "--dtype", "float16").codes() == {"quantized"}
    wider = stored | {"1.weight": torch.zeros(9, 8).char(), "1.weight_scale": torch.ones(9, 1), "1.bias": torch.ones(9)}
    refused(save(stored), "--arch", save(wider, "wider.pt"), "--accept", "all")


@pytest.mark.parametrize("words", [["--drop", "*scale"], ["--rename", "0.weight_scale=0.gain"]], ids=" ".join)
def test_an_edit_of_one_piece_is_refused(pair, words):
    assert refused(save(pair[0]), *words).codes() == {"quantized"}


def test_an_edit_of_the_weight_takes_its_pieces(pair):
    path = save(pair[0])
    assert set(fixed(path, "--drop", "0.weight")) == {"0.bias", "1.weight", "1.weight_scale", "1.bias"}
    assert set(fixed(path, "--keep", "0.*scale")) == {"0.weight", "0.weight_scale"}
    assert set(fixed(path, "--keep", "0.weight", "--rename", "0=fc")) == {"fc.weight", "fc.weight_scale"}
    assert set(fixed(save(in_layer(packing.gptq()[0]) | {"a.bias": torch.ones(1)}), "--drop", "*.weight")) == {"a.bias"}


def test_a_weight_whose_scale_is_cut_off_is_lost_with_it():
    pieces, _ = packing.scaled((64, 64), (1, 1))
    path = save({"a.bias": torch.ones(2)} | in_layer(pieces), legacy=True)
    for name, tensor in in_layer(pieces).items():
        data = save({"a.bias": torch.ones(2).double(), **in_layer(pieces)}, "whole.safetensors").read_bytes()
        end = data.index(tensor.view(torch.uint8).numpy().tobytes()) + 8
        path.write_bytes(data[:end])
        assert set(fixed(path, "--accept", "all")) == {"a.bias"}, name


def test_an_average_is_of_the_weights(pair):
    stored, floats = pair
    other = {key: tensor * 3 if "scale" in key else -tensor for key, tensor in stored.items()}
    first = save({"model": stored, "best": torch.ones(1)}, "a.pt")
    result = doctor("average", first, save(other, "b.pt"), "-o", "mean.pt", "--no-verify")
    expected = {key: -tensor if "weight" in key else 0 * tensor for key, tensor in floats.items()}
    torch.testing.assert_close(dict(load("mean.pt")), expected)
    assert "quantized" in result.codes("info") and [entry["name"] for entry in result["left_out"]] == ["best"]


def test_a_comparison_is_of_the_weights(pair):
    stored, floats = pair
    result = doctor("diff", save(floats, "a.pt"), save(stored, "b.pt"))
    assert not (result["added"] or result["removed"] or result["changed"])


@pytest.mark.parametrize("key", ["weight", "table"])
def test_integers_with_no_scale_never_fill_floats(key):
    model = nn.ParameterDict({key: nn.Parameter(torch.zeros(4, 8))})
    with pytest.raises(checkpoint_doctor.CheckpointError, match="no scale"):
        checkpoint_doctor.load_into(model, save({key: torch.ones(4, 8).char()}), accept="all")
    assert not model[key].any()


@pytest.mark.parametrize("family", ["llama", "gpt2"])
def test_a_bitsandbytes_folder(family):
    """GPT-2's layers are transposed as they are quantized, the square one too."""
    pytest.importorskip("bitsandbytes")
    causal = transformers.AutoModelForCausalLM
    extra = {"intermediate_size": 64} if family == "llama" else {}
    plain = causal.from_config(transformers.AutoConfig.for_model(family, **SIZES, **extra)).eval()
    plain.save_pretrained("float")
    settings = transformers.BitsAndBytesConfig(load_in_4bit=True, bnb_4bit_use_double_quant=True)
    quantized = causal.from_pretrained("float", quantization_config=settings, device_map="cpu")
    quantized.save_pretrained("packed")
    expected = quantized.dequantize(torch.float32).state_dict()
    for path in ("packed", shutil.copy("packed/model.safetensors", "without-config.safetensors")):
        checkpoint_doctor.load_into(plain, path, accept="quantized")
        for key, weight in plain.state_dict().items():
            is_turned = family == "gpt2" and ".c_" in key and key.endswith("weight")
            torch.testing.assert_close(weight, expected[key].T if is_turned else expected[key])
    assert doctor("diagnose", "packed")["findings"] == []
    assert doctor("fix", "packed", "-o", "out/", "--dtype", "float32", "--no-verify").status == 0
    torch.testing.assert_close(causal.from_pretrained("out").state_dict(), plain.state_dict())
    assert doctor("average", "packed", "packed", "-o", "mean/", "--no-verify").status == 0
    torch.testing.assert_close(causal.from_pretrained("mean").state_dict(), plain.state_dict())
    shutil.copy("packed/config.json", "out")  # floats, under a config that says they are not
    assert doctor("diagnose", "out").codes() == {"quantized"}
    assert doctor("fix", "out", "-o", "again/", "--accept", "quantized", "--no-verify").status == 0
    assert "quantization_config" not in json.loads(Path("again/config.json").read_text())
