"""Each quantization scheme gives the weight that its library gives."""

import json
from pathlib import Path

import gguf
import numpy as np
import packing
import pytest
import torch
from checkpoint_doctor.engine.formats.opening import open_checkpoint
from checkpoint_doctor.engine.groups.discovery import groups_of
from helpers import assert_same, doctor, fixed, refused, save
from packing import in_layer
from torch import nn
from torch.ao import quantization as ao
from transformers.integrations.mxfp4 import convert_moe_packed_tensors


def folder(state, **settings):
    Path("model").mkdir()
    save(state, "model/model.safetensors")
    Path("model/config.json").write_text(json.dumps({"quantization_config": settings} if settings else {}))
    return "model"


def assert_dequantizes(path, weight, key="fc.weight"):
    result = fixed(path, "--dtype", "float32")
    assert list(result) == [key]
    torch.testing.assert_close(result[key], weight, rtol=1e-6, atol=1e-9)
    (group,) = groups_of(open_checkpoint(Path(path)))
    for start, stop in ((0, 1), (3, 70), (65, 131), (weight.numel() - 5, weight.numel())):  # any run can be read
        assert np.array_equal(group.weights[key].values(start, stop), result[key].flatten()[start:stop])


CASES = {
    "fp8 tensor": (lambda: packing.scaled((8, 24), (8, 24), name="scale_weight", stored_shape=()), {}),
    "fp8 channel": (lambda: packing.scaled((24, 24), (1, 24)), {"quant_method": "fbgemm_fp8"}),
    "fp8 e5m2": (lambda: packing.scaled((8, 24), (8, 24), torch.float8_e5m2, stored_shape=(1,)), {}),
    "fp8 short blocks": (lambda: packing.scaled((576, 300), (128, 128), name="weight_scale_inv"), {}),
    "fp8 stated blocks": (
        lambda: packing.scaled((300, 300), (128, 128), name="weight_scale_inv"),
        {"quant_method": "fp8", "weight_block_size": [128, 128]},
    ),
    "fp8 experts": (lambda: packing.scaled((3, 16, 32), (1, 8, 8), name="weight_scale_inv"), {}),
    "int8 square channel": (lambda: packing.scaled((24, 24), (1, 24), torch.int8, stored_shape=(24,)), {}),
    "int8 convolution": (lambda: packing.scaled((6, 4, 3, 3), (1, 4, 3, 3), torch.int8, stored_shape=(6,)), {}),
    "int8 groups": (lambda: packing.scaled((8, 192), (1, 96), torch.int8), {}),
    **{f"gptq {bits}": (lambda bits=bits: packing.gptq(bits), {"quant_method": "gptq"}) for bits in (2, 3, 4, 8)},
    "gptq reordered": (lambda: packing.gptq(shuffled=True), {"quant_method": "gptq", "desc_act": True}),
    "gptq v2": (lambda: packing.gptq(version=2), {"quant_method": "gptq", "checkpoint_format": "gptq_v2"}),
    "awq": (packing.awq, {}),
    **{f"compressed {bits}": (lambda bits=bits: packing.compressed(bits), {}) for bits in (3, 4, 8)},
    "compressed reordered": (lambda: packing.compressed(shuffled=True), {"quant_method": "compressed-tensors"}),
    "compressed nvfp4": (lambda: packing.nvfp4("compressed-tensors"), {}),
    "modelopt nvfp4": (lambda: packing.nvfp4("modelopt"), {"quant_method": "modelopt"}),
}


@pytest.mark.parametrize("case", CASES)
def test_layouts(case):
    make, settings = CASES[case]
    pieces, weight = make()
    assert_dequantizes(folder(in_layer(pieces), **settings), weight)


def test_symmetric_gptq_with_no_config_tells_its_version():
    pieces, _ = packing.gptq()
    weights = []
    for word in (0x77777777, 0x88888888 - (1 << 32)):
        path = save(in_layer(pieces | {"qzeros": torch.full_like(pieces["qzeros"], word)}))
        weights.append(fixed(path, "--dtype", "float32"))
    assert_same(*weights)


def test_the_version_of_other_gptq_with_no_config_is_a_guess_that_must_be_accepted():
    pieces, weight = packing.gptq()
    words = (save(in_layer(pieces)), "--dtype", "float32")
    assert refused(*words).codes("error") == {"unconfirmed-layout"}
    torch.testing.assert_close(fixed(*words, "--accept", "unconfirmed-layout")["fc.weight"], weight)


def test_mxfp4():
    blocks, scales = torch.randint(256, (2, 6, 3, 16)).byte(), torch.randint(118, 130, (2, 6, 3)).byte()
    path = save({"experts.down_proj_blocks": blocks, "experts.down_proj_scales": scales})
    assert_dequantizes(path, convert_moe_packed_tensors(blocks, scales).float(), "experts.down_proj")


@pytest.mark.parametrize("kind, double, storage", [("nf4", False, torch.uint8), ("fp4", True, torch.bfloat16)])
def test_bitsandbytes_4_bit(kind, double, storage):
    functional = pytest.importorskip("bitsandbytes.functional")
    options = {"quant_type": kind, "compress_statistics": double, "quant_storage": storage}
    packed, state = functional.quantize_4bit(torch.randn(140, 128), **options)
    pieces = {"fc.weight": packed} | in_layer(state.as_dict(packed=True), "fc.weight")
    assert_dequantizes(save(pieces), functional.dequantize_4bit(packed, state))


def test_bitsandbytes_int8():
    functional = pytest.importorskip("bitsandbytes.functional")
    numbers, scales, _ = functional.int8_vectorwise_quant(torch.randn(16, 16).half())
    pieces = {"weight": numbers, "SCB": scales, "weight_format": torch.tensor(0).byte()}
    assert_dequantizes(save(in_layer(pieces)), functional.int8_vectorwise_dequant(numbers, scales))


def test_gguf():
    kind = gguf.GGMLQuantizationType.Q4_1
    blocks = gguf.quantize(torch.randn(8, 64).numpy(), kind)
    writer = gguf.GGUFWriter("in.gguf", "any")
    writer.add_tensor("fc.weight", blocks, raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    assert_dequantizes("in.gguf", torch.from_numpy(gguf.dequantize(blocks, kind)))


def test_torch_static_quantization():
    layers = [nn.Conv2d(3, 4, 3, bias=False), nn.Flatten(), nn.Linear(4, 5)]
    model = nn.Sequential(ao.QuantStub(), *layers, ao.DeQuantStub()).eval()
    model.qconfig = ao.get_default_qconfig()
    prepared = ao.prepare(model)
    prepared(torch.randn(8, 3, 3, 3))
    quantized = ao.convert(prepared)
    result = doctor("fix", save(quantized.state_dict()), "-o", "out.pt", "--dtype", "float32", "--no-verify")
    expected = {f"{n}.weight": quantized[n].weight().dequantize() for n in (1, 3)} | {"3.bias": quantized[3].bias()}
    torch.testing.assert_close(dict(torch.load("out.pt")), expected)
    assert {"0.scale", "1.zero_point"} <= {entry["name"] for entry in result["left_out"]}
    assert not doctor("diagnose", "in.pt", "--arch", save(quantized.state_dict(), "alike.pt"))["findings"]
    assert doctor("diagnose", "out.pt", "--arch", "alike.pt").codes() == {"quantized"}


@pytest.mark.parametrize("dtype", [torch.qint8, torch.float16])
def test_torch_dynamic_quantization(dtype):
    linear = ao.quantize_dynamic(nn.Sequential(nn.Linear(8, 4, bias=False)), dtype=dtype)
    result = fixed(save(linear.state_dict()), "--accept", "quantized")
    torch.testing.assert_close(dict(result), {"0.weight": linear[0].weight().dequantize()})


def test_torch_quantized_embedding():
    table = ao.quantize_dynamic(nn.Sequential(nn.Embedding(9, 8)), {nn.Embedding: ao.float_qparams_weight_only_qconfig})
    result = fixed(save(table.state_dict()), "--accept", "quantized")
    torch.testing.assert_close(dict(result), {"0.weight": table(torch.arange(9))})


INTEGERS = torch.ones(8, 8, dtype=torch.int8)


@pytest.mark.parametrize(
    "pieces, settings, said",
    [
        ({"weight": INTEGERS}, {}, "no scale"),
        ({"weight": INTEGERS, "weight_scale": torch.ones(1)}, {"quant_method": "bitnet"}, "bitnet"),
        ({"weight": INTEGERS, "weight_scale": torch.ones(1), "pre_quant_scale": torch.ones(8)}, {}, "pre_quant_scale"),
        ({"weight": INTEGERS.to(torch.float8_e4m3fn), "w_scale": torch.ones(1)}, {}, "w_scale"),
        ({"up": INTEGERS.to(torch.float8_e4m3fn), "up.scales": torch.ones(1)}, {}, "scales"),
        ({"weight": INTEGERS.byte(), "weight_scale": torch.ones(1)}, {}, "packed"),
        ({"weight": INTEGERS, "weight_scale": torch.ones(3)}, {}, "axes"),
        ({"weight": INTEGERS.half(), "weight_scale_inv": torch.rand(1)}, {}, "applied already"),
        ({"indices": INTEGERS.int(), "centroids": torch.ones(8)}, {"quant_method": "vptq"}, "vptq"),
        ({"W_q": INTEGERS.byte(), "scale": torch.ones(8, 1), "zero": torch.ones(8, 1)}, {}, "HQQ"),
        ({"weight": INTEGERS, "SCB": torch.ones(8), "weight_format": torch.tensor(2).byte()}, {}, "tiled"),
        ({"weight": INTEGERS.byte(), "weight.quant_state.bitsandbytes__nf4": INTEGERS[0].byte()}, {}, "quant_state"),
        (packing.scaled((300, 300), (128, 128))[0], {}, "size of its blocks"),
        (packing.awq()[0], {"quant_method": "awq", "version": "gemv"}, "gemv"),
        (packing.gptq()[0], {"quant_method": "gptq", "checkpoint_format": "marlin"}, "marlin"),
        (packing.gptq()[0] | {"g_idx": torch.arange(96).int()}, {}, "g_idx"),
    ],
)
def test_what_is_not_understood_is_named_and_never_cast(pieces, settings, said):
    path = folder(in_layer(pieces), **settings)
    assert said in refused(path, "--dtype", "float16", "--accept", "all").finding("quantized")["message"]
    assert_same(fixed(path, "--accept", "all"), in_layer(pieces))


def test_a_scale_that_the_config_promises_is_missed():
    path = folder({"fc.weight": INTEGERS.to(torch.float8_e4m3fn)}, quant_method="fp8")
    assert "no scale" in refused(path, "--accept", "all").finding("quantized")["message"]


def test_onnx_runtime_scales_the_columns_of_a_matrix():
    numbers, scale, zero = torch.randint(256, (6, 24)).byte(), torch.rand(24), torch.randint(256, (24,)).byte()
    path = save({"fc.w_quantized": numbers, "fc.w_scale": scale, "fc.w_zero_point": zero})
    assert_dequantizes(path, (numbers.float() - zero) * scale, "fc.w")
