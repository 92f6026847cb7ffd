"""A pickled model stays a model and loads today, or becomes code. Its pickle never runs anything else."""

import pathlib
import runpy
import sys
import types
from collections import OrderedDict
from pathlib import Path
from unittest import mock

import pytest
import torch
import torchvision
from checkpoint_doctor.engine.probe.child.programs.model_source import ModelSource
from checkpoint_doctor.engine.probe.child.programs.unpickling import RestrictedLoader, StandIn
from helpers import doctor, fixed, save
from safetensors.torch import load_file
from torch import nn
from torch.nn import functional

GATE = """
import torch
from torch import nn


class Gate(nn.Module):
    def __init__(self, width=4, gain=1.0):
        super().__init__()
        self.gain = gain
        self.value = nn.Linear(4, width)

    def forward(self, x):
        return self.value(x) * self.gain
"""
OTHER_GATE = GATE.replace("* self.gain", "+ self.gain")


@pytest.fixture
def lost(monkeypatch):
    """Gives classes whose module exists only in this process, as the training script's did."""
    path = Path("../lost_code.py").absolute()
    path.write_text(GATE)
    module = types.ModuleType("lost_code")
    module.__file__ = str(path)
    monkeypatch.setitem(sys.modules, "lost_code", module)
    exec(compile(GATE, path, "exec"), vars(module))
    return module


def kept(path):
    result = doctor("fix", path, "-o", "out.pt", "--keep-objects", "--no-verify")
    assert result.status == 0, result.text
    return torch.load("out.pt", weights_only=False).eval()


def without(layer, *names):
    for name in names:
        delattr(layer, name)
    return layer


def from_snippet(result, monkeypatch):
    assert result.status == 0, result.text
    monkeypatch.setattr(sys, "path", list(sys.path))
    known = set(sys.modules)
    exec(result["snippet"], names := {})
    for name in set(sys.modules) - known:
        if str(Path.cwd()) in str(vars(sys.modules[name]).get("__file__")):
            del sys.modules[name]
    return names["model"]


@pytest.mark.parametrize("protocol", [2, 4])
def test_old_layers_get_the_attributes_that_they_lack(protocol):
    encoder = nn.TransformerEncoderLayer(4, 2, 8)
    model, x = nn.Sequential(encoder, nn.GELU(), nn.AvgPool2d(1), nn.GRU(4, 3)).eval(), torch.randn(5, 2, 4)
    expected = model(x)[0]
    without(encoder, "norm_first", "activation_relu_or_gelu")
    without(encoder.self_attn, "batch_first")
    without(model[1], "approximate")
    without(model[2], "divisor_override")
    state = {name: value for name, value in vars(model[3]).items() if not name.startswith("_flat")}
    with mock.patch.object(nn.RNNBase, "__getstate__", lambda _: state):
        path = save(model, pickle_protocol=protocol)
    assert torch.allclose(kept(path)(x)[0], expected, atol=1e-6)


def test_circular_padding_of_torch_1_1_was_the_sum_of_both_sides():
    layer, x = nn.Conv2d(1, 1, 3, padding=(2, 3), padding_mode="circular"), torch.randn(1, 1, 6, 6)
    expected = functional.conv2d(functional.pad(x, (2, 1, 1, 1), "circular"), layer.weight, layer.bias)
    assert torch.equal(kept(save(without(layer, "_reversed_padding_repeated_twice")))(x), expected)


@pytest.mark.parametrize(("is_before_1_6", "recomputes"), [(True, True), (False, None)])
def test_an_upsample_keeps_the_meaning_of_its_scale(is_before_1_6, recomputes):
    layer = without(nn.Upsample(scale_factor=1.5, mode="bilinear"), "recompute_scale_factor")
    model = nn.Sequential(nn.Conv2d(1, 1, 1), layer)
    if is_before_1_6:
        del vars(layer)["_non_persistent_buffers_set"]
    assert kept(save(model))[1].recompute_scale_factor is recomputes


class ForeignPath:
    def __reduce__(self):
        return pathlib.PosixPath if sys.platform == "win32" else pathlib.WindowsPath, ("runs", "one")


@pytest.mark.framework
def test_a_parallel_model_with_a_foreign_path_is_proved_by_running(monkeypatch):
    model = nn.DataParallel(nn.Sequential(nn.Linear(4, 2)))
    vars(model).update(device_ids=[0, 1], src_device_obj=torch.device("cuda:0"), folder=ForeignPath())
    result = doctor("fix", save({"model": model}, device="cuda:0"), "-o", "out.pt", "--keep-objects")
    assert "model-runs" in result["proof"]["checks"]
    copy, x = from_snippet(result, monkeypatch), torch.randn(3, 4)
    assert torch.equal(copy(x), model.module(x)) and copy.folder.parts == ("runs", "one")


def test_a_copy_that_would_fail_just_as_the_source_does_is_not_written(lost):
    result = doctor("fix", save(lost.Gate()), "-o", "out.pt", "--keep-objects")
    assert result.finding("missing-class")["keys"] == ["lost_code.Gate"] and result.status == 1
    assert not Path("out.pt").exists()


@pytest.mark.framework
@pytest.mark.parametrize("is_script", [False, True])
def test_a_class_is_pointed_to_the_users_code_and_no_script_is_run(lost, is_script, monkeypatch):
    model, x = lost.Gate(gain=3.0), torch.randn(2, 4)
    Path("code").mkdir()
    Path("code/gates.py").write_text(GATE + "\nopen('ran', 'w')\n" * is_script)
    result = doctor("fix", save(model), "-o", "out.pt", "--keep-objects", "--arch", "code")
    copy = from_snippet(result, monkeypatch)
    assert type(copy).__module__ == ("model_of_out" if is_script else "gates")
    assert torch.equal(copy(x), model(x)) and not list(Path().rglob("ran"))


def test_two_different_classes_of_one_name_are_not_chosen_between(lost):
    Path("a.py").write_text(GATE)
    Path("b.py").write_text(OTHER_GATE)
    words = ["fix", save(lost.Gate()), "-o", "out.pt", "--keep-objects", "--dry-run", "--arch"]
    assert doctor(*words, ".").codes() == {"ambiguous-class"}
    assert doctor(*words, "b.py").status == 0


def test_the_source_text_of_a_legacy_file_settles_the_class_or_shows_a_change(lost):
    Path("a.py").write_text(OTHER_GATE)
    Path("b.py").write_text(GATE)
    words = ["fix", save(lost.Gate(), legacy=True), "-o", "out.pt", "--keep-objects", "--dry-run", "--arch"]
    assert doctor(*words, ".").codes() == set()
    assert doctor(*words, "a.py").codes() == {"changed-class"}


@pytest.mark.framework
def test_an_attribute_that_the_class_has_gained_stops_the_export(lost):
    Path("gates.py").write_text(GATE)
    result = doctor("fix", save(without(lost.Gate(), "gain")), "-o", "out.pt", "--keep-objects", "--arch", ".")
    assert result.finding("missing-attribute")["keys"] == ["Gate.gain"] and not Path("out.pt").exists()


class CallsAnything:
    def __reduce__(self):
        return Path.touch, (Path("ran"),)


def test_the_restricted_loader_calls_nothing_but_what_rebuilds_data():
    path = save({"model": nn.Linear(2, 2), "other": CallsAnything()}, pickle_protocol=4)
    loaded = RestrictedLoader((), ()).load(str(path), is_plain_pickle=False)
    assert type(loaded["model"]) is nn.Linear and isinstance(loaded["other"], StandIn)
    assert not Path("ran").exists()


def shared_and_tied():
    layer, last = nn.Linear(4, 4), nn.Linear(4, 4)
    last.weight = layer.weight
    return nn.Sequential(layer, nn.Tanh(), layer, last)


MODELS = {
    "shared": (shared_and_tied, (3, 4)),
    "unprinted": (
        lambda: nn.Sequential(nn.AvgPool2d(3, 2, ceil_mode=True), nn.Flatten(2), nn.RNN(4, 2, 2, nonlinearity="relu")),
        (2, 1, 4, 4),
    ),
    "attention": (lambda: nn.TransformerEncoder(nn.TransformerEncoderLayer(4, 2, 8, activation="gelu"), 2), (3, 2, 4)),
    "norms": (
        lambda: nn.Sequential(nn.utils.weight_norm(nn.Linear(4, 4)), nn.utils.spectral_norm(nn.Linear(4, 2))),
        (3, 4),
    ),
    "odd names": (lambda: nn.Sequential(OrderedDict({"class": nn.Linear(4, 4), "a'\n)": nn.PReLU(4)})), (3, 4)),
    "torchvision": (
        lambda: torchvision.models.ResNet(torchvision.models.resnet.BasicBlock, [1, 1, 1, 1]),
        (1, 3, 32, 32),
    ),
}


@pytest.mark.parametrize("name", MODELS)
def test_generated_code_builds_the_same_model(name):
    make, shape = MODELS[name]
    model, x = make().eval(), torch.randn(shape)
    exec(ModelSource(model).text, names := {})
    built = names["build"]().eval()
    built.load_state_dict(model.state_dict())
    assert len(list(built.parameters())) == len(list(model.parameters()))
    assert torch.allclose(built(x)[0], model(x)[0], atol=1e-6)


@pytest.mark.framework
def test_a_lost_class_gets_its_layers_and_its_text_but_no_forward(lost):
    model = nn.Sequential(lost.Gate(4, 2.0), lost.Gate(3, 5.0))
    result = doctor("fix", save(model, legacy=True), "-o", "code", "--to", "code")
    assert result.finding("unknown-forward")["keys"] == ["lost_code.Gate"]
    built = runpy.run_path("code/model.py")["build"]()
    built.load_state_dict(load_file("code/model.safetensors"))
    assert [gate.gain for gate in built] == [2.0, 5.0]
    with pytest.raises(NotImplementedError):
        built(torch.ones(4))
    assert "self.value(x) * self.gain" in Path("code/original_source.txt").read_text()
    assert doctor("fix", "in.pt", "-o", "m.onnx").codes("error") == {"unknown-forward"}


def test_taking_a_pickled_models_weights_is_not_called_lossless():
    path = save(nn.Sequential(nn.Linear(2, 2), nn.LeakyReLU(0.3)))
    assert doctor("diagnose", path).finding("pickled-objects")["fix"]["cost"] == "lossy"
    assert list(fixed(path)) == ["0.weight", "0.bias"]
    assert [entry["name"] for entry in doctor("fix", path, "-o", "o.pt", "--dry-run")["left_out"]] == ["(layers)"]
