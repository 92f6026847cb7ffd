"""Values are checked with no option, and sound files stay quiet."""

import math
from pathlib import Path

import checkpoint_doctor
import gguf
import numpy as np
import pytest
import torch
from checkpoint_doctor.engine.core import blobs
from helpers import assert_same, doctor, fixed, flip, refused, save
from samples import ARRAYS, sample, write_gguf


def layers(count=4, dtype=torch.float32):
    torch.manual_seed(0)
    return {f"l{number}.weight": torch.randn(96, 128).to(dtype) for number in range(count)}


def zeroed(path, start, stop=None):
    data = bytearray(path.read_bytes())
    data[start:stop] = bytes(len(data[start:stop]))
    path.write_bytes(data)
    return path


@pytest.mark.parametrize("dtype", ["float64", "float32", "float16", "bfloat16", "float8_e5m2", "complex64"])
@pytest.mark.parametrize("value", [math.nan, -math.nan, math.inf, -math.inf])
@pytest.mark.parametrize("key", ["l1.weight", "l1.bias"])
def test_a_non_finite_weight_stops_a_diagnosis_a_dry_run_and_an_export(dtype, value, key):
    state = layers(2) | {"l0.bias": torch.ones(96), "l1.bias": torch.ones(96)}
    state[key].view(-1)[50] = value
    path = save({name: tensor.to(getattr(torch, dtype)) for name, tensor in state.items()})
    for result in (doctor("diagnose", path), refused(path, "--dry-run"), refused(path, "--accept", "all")):
        assert result.status == 1 and result.finding("non-finite")["keys"] == [key]


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16, torch.float8_e4m3fn])
def test_the_largest_finite_values_are_sound(dtype):
    limits = torch.finfo(dtype)
    assert doctor("diagnose", save({"a.weight": torch.tensor([limits.min, limits.max]).to(dtype)}))["findings"] == []


def test_ruined_weights_are_exported_on_request_with_a_warning(state):
    state["fc.weight"][0, 0] = math.nan
    assert_same(fixed(save(state), "--accept", "non-finite"), state)
    result = doctor("fix", "in.pt", "-o", "again.pt", "--no-verify", "--accept", "non-finite")
    assert result.codes("warning") == {"non-finite"}


def test_a_quick_diagnosis_says_that_it_read_no_values(state):
    state["fc.weight"][0, 0] = math.nan
    assert doctor("diagnose", save(state), "--quick").codes("error", "warning", "info") == {"values-unread"}


def test_kept_objects_and_a_live_model_get_no_nan():
    model = torch.nn.Linear(3, 3)
    model.weight.data[0, 0] = math.nan
    assert "non-finite" in refused(save(model), "--keep-objects").codes("error")
    fresh = torch.nn.Linear(3, 3)
    with pytest.raises(checkpoint_doctor.CheckpointError, match="NaN"):
        checkpoint_doctor.load_into(fresh, save(model.state_dict()))
    assert fresh.weight.isfinite().all()


def test_nan_in_the_optimizer_is_a_warning_of_the_export_that_carries_it(state):
    path = save({"model": state, "optimizer": {"state": {0: {"exp_avg": torch.full((3,), math.nan)}}}})
    assert doctor("fix", path, "-o", "all.pt", "--no-verify").codes() == {"non-finite"}
    assert doctor("fix", path, "-o", "bare.pt", "--no-verify", "--weights-only").codes() == set()


def test_a_negative_variance_and_a_failed_checksum_are_found_with_no_option(state):
    flip(save(state), state["fc.weight"])
    assert doctor("diagnose", "in.pt").finding("checksum")["keys"] == ["fc.weight"]
    state["bn.running_var"][1] = -1
    assert doctor("diagnose", save(state)).codes() == refused("in.pt").codes() == {"negative-variance"}


def test_infinity_counts_in_a_layer_that_is_named_after_masks():
    state = {"mask_decoder.fc.weight": torch.tensor([[1.0, math.inf]]), "crf.transitions": torch.tensor([-math.inf, 1])}
    assert doctor("diagnose", save(state)).finding("non-finite")["keys"] == ["mask_decoder.fc.weight"]


def test_a_nan_scale_in_a_gguf_block_is_found():
    kind = gguf.GGMLQuantizationType.Q8_0
    write_gguf(path := Path("m.gguf"), kind)
    assert doctor("diagnose", path).codes() == set()
    data = bytearray(path.read_bytes())
    start = data.index(gguf.quantize(ARRAYS["kernel"], kind).tobytes())
    data[start + 34 : start + 36] = np.float16(math.nan).tobytes()
    path.write_bytes(data)
    assert doctor("diagnose", path).finding("non-finite")["keys"] == ["kernel"]


@pytest.mark.parametrize("command", [["diagnose"], ["fix", "-o", "out.pt", "--no-verify"]], ids=["diagnose", "fix"])
def test_the_values_are_read_once(monkeypatch, command):
    path = save({f"l{number}.weight": torch.randn(512, 512) for number in range(4)})
    sizes = []
    read = blobs.File.read
    monkeypatch.setattr(blobs.File, "read", lambda self, start, size: sizes.append(size) or read(self, start, size))
    assert doctor(*command, path).status == 0
    assert 1 <= sum(sizes) / path.stat().st_size < 1.2


@pytest.mark.parametrize("name", ["legacy.pt", "flat.safetensors", "mindspore.ckpt", "model.gguf", "model.msgpack"])
def test_zeros_to_the_end_of_a_file_are_an_unfinished_download(name):
    path = zeroed(sample(name), -3000)
    assert refused(path).codes("error") & {"truncated", "damaged"}


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_the_whole_tensors_before_a_tail_of_zeros_can_be_kept(dtype):
    state = layers(dtype=dtype)
    path = zeroed(save(state, "m.safetensors"), -state["l3.weight"].nbytes - 1100)
    assert refused(path).finding("truncated")["keys"] == ["l2.weight", "l3.weight"]
    assert_same(fixed(path, "--accept", "truncated"), layers(2, dtype))


def test_zeros_that_begin_between_two_tensors_are_found_too():
    state = layers()
    assert refused(zeroed(save(state, "m.safetensors"), -2 * state["l3.weight"].nbytes)).codes() == {"zeroed-values"}


def test_a_gap_of_zeros_inside_a_file_stops_the_export():
    path = zeroed(save(layers(), "m.safetensors"), 60_100, 90_000)
    assert doctor("diagnose", path).finding("zeroed-values")["keys"] == ["l1.weight"]
    assert refused(path).codes("error") == {"zeroed-values"}


def padded():
    return torch.cat([torch.randn(40, 128), torch.zeros(64, 128)])


@pytest.mark.parametrize(
    "last",
    [
        lambda: {"z.lora_B.weight": torch.zeros(128, 64), "zz.lora_B.weight": torch.zeros(128, 64)},
        lambda: {"out1.weight": torch.zeros(64, 64, 1, 1), "out2.weight": torch.zeros(64, 64, 1, 1)},
        lambda: {"new_head.weight": torch.zeros(10, 128), "new_head.bias": torch.zeros(10)},
        lambda: {"words.weight": padded()},
        lambda: {"words.bias": padded().flatten()},
        lambda: {"pruned.weight": torch.randn(64, 2048) * (torch.rand(64, 2048) > 0.99)},
        lambda: {"widened.weight": torch.cat([torch.randn(64, 100), torch.zeros(64, 200)], dim=1)},
        lambda: {"upper": torch.ones(200, 200).triu(1)},
    ],
    ids=["lora", "zero-convolutions", "head", "padding", "bias", "pruned", "widened", "mask"],
)
def test_weights_that_end_in_zeros_on_purpose_stay_quiet(last):
    result = doctor("diagnose", save(layers(1) | last(), "m.safetensors"))
    assert not result.codes() & {"truncated", "zeroed-values"}
