"""Pickled models and objects: what plain data keeps of them, and whose loader it would break."""

import argparse
import sys
import types
import zipfile

import pytest
import torch
from helpers import assert_same, doctor, fixed, refused, save
from omegaconf import OmegaConf
from torch import nn
from torch.ao.nn import quantized
from torch.optim.swa_utils import AveragedModel
from torch.testing._internal.two_tensor import TwoTensor


def test_modules_and_their_settings():
    model = nn.Sequential(nn.Conv2d(3, 4, 3, stride=2), nn.Sequential(shared := nn.LeakyReLU(0.2), shared))
    model.limit = float("inf")
    modules = {module["name"]: module for module in doctor("inspect", save({"net": model}))["modules"]}
    assert list(modules) == ["net", *(f"net/{name}" for name, _ in list(model.named_modules())[1:])]
    assert modules["net/0"]["class"] == "torch.nn.modules.conv.Conv2d"
    assert modules["net/0"]["settings"]["stride"] == [2, 2] and modules["net"]["settings"] == {"limit": "inf"}
    assert "LeakyReLU(negative_slope=0.2, inplace=False)" in doctor("inspect", "in.pt", as_json=False).text
    assert doctor("inspect", save(model.state_dict()))["modules"] == []


def dynamic():
    return torch.ao.quantization.quantize_dynamic(nn.Sequential(nn.Linear(4, 3), nn.ReLU(), nn.Linear(3, 2, False)))


def static():
    layers = nn.Conv1d(2, 3, 1, bias=False), nn.Conv1d(3, 3, 1), nn.Linear(4, 2)
    model = torch.ao.quantization.QuantWrapper(nn.Sequential(*layers)).eval()
    model.qconfig = torch.ao.quantization.get_default_qconfig(torch.backends.quantized.engine)
    torch.ao.quantization.prepare(model, inplace=True)(torch.randn(8, 2, 4))
    return torch.ao.quantization.convert(model)


@pytest.mark.parametrize("make", [dynamic, static])
@pytest.mark.parametrize("words", [[], ["--weights-only"]])
def test_quantized_layers_keep_their_packed_weights(make, words):
    model, other, x = make(), make(), torch.randn(5, 2, 4)
    other.load_state_dict(fixed(save(model), *words))
    assert torch.equal(other(x), model(x))


def test_a_quantized_embedding_keeps_its_packed_weight():
    model, other = quantized.Embedding(4, 8), quantized.Embedding(4, 8)
    scales = torch.rand(4) + 0.1
    model.set_weight(torch.quantize_per_channel(torch.rand(4, 8), scales, torch.zeros(4), 0, torch.quint8))
    other.load_state_dict(fixed(save(model)))
    assert torch.equal(other(torch.arange(4)), model(torch.arange(4)))


@pytest.mark.framework
@pytest.mark.parametrize("whole", [True, False])
def test_packed_weights_that_have_no_plain_form_stop_the_fix(whole):
    model = torch.ao.quantization.quantize_dynamic(nn.Sequential(nn.LSTM(2, 2)))
    assert "opaque-weights" in refused(save(model if whole else model.state_dict())).codes()
    assert doctor("fix", "in.pt", "-o", "out.pt", "--keep-objects").status == 0


def test_a_subclass_without_storage_is_not_passed_off_as_a_weight():
    a, b = torch.randn(2, 3), torch.randn(2, 3)
    path = save({"fc.weight": TwoTensor(a, b), "fc.bias": a[0].clone()})
    assert "TwoTensor" in refused(path).finding("opaque-weights")["message"]
    kept = fixed(path, "--accept", "opaque-weights", out="out.safetensors")
    assert_same(kept, {"fc.weight.a": a, "fc.weight.b": b, "fc.bias": a[0]})


def lightning(state, **hyper_parameters):
    record = {"pytorch-lightning_version": "2.6.0", "state_dict": state, "hyper_parameters": hyper_parameters}
    return save(record, "last.ckpt", "cuda:0")


@pytest.mark.framework
@pytest.mark.parametrize("value", [lambda: nn.Linear(2, 2), nn.Tanh, lambda: OmegaConf.create({"a": 1})])
def test_lightnings_loader_is_not_broken_unasked(state, value):
    path = lightning(state, given=value())
    assert "load_from_checkpoint" in refused(path).finding("own-loader")["message"]
    assert_same(fixed(path, "--weights-only"), state)
    assert doctor("fix", path, "-o", "kept.ckpt", "--keep-objects").codes() == {"device-storage"}


def test_omegaconf_becomes_plain_containers(state):
    config = {"model": {"width": 8, "sizes": [1, {"deep": None}]}}
    path = lightning(state, cfg=OmegaConf.create(config))
    assert fixed(path, "--accept", "own-loader")["hyper_parameters"] == {"cfg": config}


def test_small_hyperparameters_get_a_warning_and_plain_ones_none(state):
    assert doctor("diagnose", lightning(state, args=argparse.Namespace(a=1))).codes("warning") == {"own-loader"}
    assert doctor("diagnose", lightning(state, sizes=[1, 2], dtype=torch.float16)).codes() == {"device-storage"}


def test_yolos_loader_is_not_broken_unasked(monkeypatch):
    for name in ("ultralytics", "ultralytics.nn", "ultralytics.nn.tasks"):
        monkeypatch.setitem(sys.modules, name, tasks := types.ModuleType(name))
    tasks.DetectionModel = type("DetectionModel", (nn.Sequential,), {"__module__": tasks.__name__})
    model = tasks.DetectionModel(nn.Linear(2, 2))
    path = save({"model": model})
    assert "YOLO(path)" in refused(path).finding("own-loader")["message"]
    assert_same(fixed(path, "--weights-only"), model.state_dict())


def test_an_averaged_model_fits_one_model_or_the_other():
    model = nn.Sequential(nn.Linear(2, 2))
    path = save(averaged := AveragedModel(model).state_dict())
    assert_same(fixed(path), averaged)
    assert_same(fixed(path, "--accept", "wrapper-prefix"), model.state_dict())
    assert_same(fixed(path, "--arch", save(model.state_dict(), "target.pt")), model.state_dict())


def test_custom_operators_are_named():
    torch.jit.trace(nn.Linear(4, 4), torch.ones(1, 4)).save("plain.pt")
    assert "custom-operators" not in doctor("diagnose", "plain.pt").codes()
    with zipfile.ZipFile("plain.pt") as plain, zipfile.ZipFile("in.pt", "w") as out:
        for name in plain.namelist():
            out.writestr(name, plain.read(name).replace(b"torch.linear(", b"ops.torchvision.nms("))
    assert "torchvision::nms" in doctor("diagnose", "in.pt").finding("custom-operators")["message"]
