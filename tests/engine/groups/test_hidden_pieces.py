"""Tensors and formulas that lie outside a layer, and that change what its stored pieces mean."""

import json
from pathlib import Path

import gguf
import packing
import pytest
import torch
import transformers
from helpers import doctor, fixed, load, refused, save
from torch import nn
from torch.nn.utils import parametrizations, parametrize

FLOATS = ("--dtype", "float32")
FOLD = ("--accept", "reparametrized")


def quantized(state, **settings):
    Path("config.json").write_text(json.dumps({"quantization_config": settings}))
    return save(state, "model.safetensors")


def test_awqs_divisor_of_an_activation_goes_into_the_next_layer():
    pieces, weight = packing.awq()
    divisor = torch.rand(96) + 0.5
    state = packing.in_layer(pieces, "mlp.down") | {"mlp.act.scales": divisor}
    result = fixed(quantized(state, quant_method="awq"), *FLOATS)
    torch.testing.assert_close(dict(result), {"mlp.down.weight": weight / divisor})
    state |= packing.in_layer(packing.awq()[0], "mlp.other")
    assert "no one quantized layer" in refused(quantized(state, quant_method="awq"), *FLOATS).text


@pytest.mark.parametrize("bits", [2, 4, 8])
def test_gptqmodels_zero_points_borrow_from_their_neighbours(bits):
    pieces, weight = packing.gptq(bits, version=2)
    pieces["qzeros"] = (pieces["qzeros"].long() - sum(1 << shift for shift in range(0, 32, bits))).int()
    settings = {"quant_method": "gptq", "checkpoint_format": "gptq", "meta": {"quantizer": ["gptqmodel:2.0"]}}
    torch.testing.assert_close(fixed(quantized(packing.in_layer(pieces), **settings), *FLOATS)["fc.weight"], weight)


def test_scales_of_the_attention_cache_are_named_as_left_out_and_a_learned_vector_stays():
    state = packing.in_layer(packing.scaled((8, 8), (1, 8))[0], "attn.k_proj")
    state |= {"attn.k_scale": torch.ones(()), "attn.q_scale": torch.ones(8)}
    result = doctor("fix", quantized(state, quant_method="fp8"), *FLOATS, "--no-verify", "-o", "out.pt")
    assert [entry["name"] for entry in result["left_out"]] == ["attn.k_scale"]
    assert sorted(load("out.pt")) == ["attn.k_proj.weight", "attn.q_scale"]


@pytest.mark.parametrize("stateless", [False, True])
def test_a_chain_of_parametrizations_is_not_taken_for_its_first_link(stateless):
    layer = parametrizations.weight_norm(nn.Linear(8, 8))
    if stateless:
        parametrize.register_parametrization(layer, "weight", nn.Tanh())
    else:
        parametrizations.spectral_norm(layer)
    assert "formula" in refused(save(layer.state_dict()), *FOLD).finding("reparametrized")["message"]


@pytest.mark.parametrize("axis, steps", [(0, 0), (0, 20), (1, 20)])
def test_spectral_norm_of_a_square_weight_is_folded_along_its_own_axis(axis, steps):
    torch.manual_seed(0)
    layer, x = nn.utils.spectral_norm(nn.Linear(8, 8, bias=False), dim=axis), torch.eye(8)
    for _ in range(steps):
        layer(x)
    result = fixed(save(layer.eval().state_dict()), *FOLD)
    torch.testing.assert_close(result["weight"].T, layer(x).detach(), rtol=1e-3, atol=1e-5)


def test_a_cast_spares_the_layers_that_the_library_keeps_in_float32():
    config = transformers.T5Config(vocab_size=40, d_model=16, d_kv=4, d_ff=8, num_layers=1, num_heads=2)
    transformers.T5ForConditionalGeneration(config).save_pretrained("t5")
    result = doctor("fix", "t5", "--dtype", "float16", "--no-verify", "-o", "out/")
    wide = {key for key, tensor in load("out/model.safetensors").items() if tensor.dtype == torch.float32}
    assert wide == set(result.finding("kept-in-float32")["keys"]) and all(".wo." in key for key in wide)
    assert json.loads(Path("out/config.json").read_text())["dtype"] == "float16"


def test_a_gguf_family_that_is_not_known_to_be_plain_is_not_converted():
    writer = gguf.GGUFWriter("model.gguf", "mamba")
    writer.add_tensor("blk.0.ssm_a", -torch.ones(4, 2).numpy())
    writer.write_header_to_file(), writer.write_kv_data_to_file(), writer.write_tensors_to_file(), writer.close()
    target = save({"layers.0.mixer.A_log": torch.zeros(4, 2)}, "target.pt")
    assert refused("model.gguf", "--arch", target, "--accept", "all").codes("error") == {"gguf-architecture"}
