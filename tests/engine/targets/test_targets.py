"""Naming a model, and every kind of target."""

import random
from pathlib import Path

import pytest
import timm
import torch
import torchvision
import transformers
from checkpoint_doctor.engine.core.architecture import Architecture
from checkpoint_doctor.engine.targets import catalogue
from checkpoint_doctor.engine.targets.identify import identify
from helpers import arch, assert_same, doctor, fixed, prefixed, refused, save
from models import Net


def shapes_of(make, prefix=""):
    with torch.device("meta"):
        return {prefix + key: tuple(value.shape) for key, value in make().state_dict().items()}


def best(shapes):
    return {candidate.arch: candidate.args for candidate in identify(shapes) if candidate.rank == 1}


def test_the_catalogue_has_every_model_of_the_libraries():
    specs = set(catalogue.specs())
    assert {f"timm:{name}" for name in timm.list_models()} <= specs
    assert {f"torchvision:{name}" for name in torchvision.models.list_models()} <= specs
    types = {catalogue.find(spec).config.get("model_type") for spec in specs if spec.startswith("transformers:")}
    assert len(types) >= 100


@pytest.mark.parametrize("name", random.Random(0).sample(timm.list_models(), 12))
def test_the_catalogue_agrees_with_timm_for_another_class_count(name):
    model = Architecture.from_layout(name, catalogue.find(f"timm:{name}").layout({"num_classes": 13}), None)
    real = shapes_of(lambda: timm.create_model(name, num_classes=13))
    assert {key: slot.shape for key, slot in model.slots.items()} == real
    assert f"timm:{name}" in best(real)


def test_every_catalogue_model_takes_another_class_count():
    for template in map(catalogue.find, catalogue.specs()):
        assert template.layout(dict.fromkeys({"num_classes", "num_labels"} & template.base.keys(), 7)), template.spec


def test_convbert_whose_head_count_cannot_be_varied_freely():
    sizes = {"num_labels": 7, "vocab_size": 99, "num_hidden_layers": 2}
    spec = "transformers:ConvBertForSequenceClassification"
    real = shapes_of(lambda: transformers.ConvBertForSequenceClassification(transformers.ConvBertConfig(**sizes)))
    assert {name: tuple(shape) for name, shape, *_ in catalogue.find(spec).layout(sizes)["slots"]} == real
    assert sizes.items() <= best(real)[spec].items()


def test_arguments_are_inferred_through_wrappers_and_nesting():
    args = {"num_classes": 7, "in_chans": 1, "img_size": 96}
    shapes = shapes_of(lambda: timm.create_model("vit_tiny_patch16_224", **args), "module.model._orig_mod.")
    assert best(shapes)["timm:vit_tiny_patch16_224"] == args


def test_a_transformer_of_any_size():
    sizes = {"num_hidden_layers": 3, "hidden_size": 96, "vocab_size": 777, "max_position_embeddings": 40}
    found = best(shapes_of(lambda: transformers.BertModel(transformers.BertConfig(**sizes))))
    assert sizes.items() <= found["transformers:BertModel"].items()


def test_equal_layouts_tie_and_an_unknown_model_gets_no_name():
    assert {"torchvision:resnet18", "timm:resnet18"} <= best(shapes_of(torchvision.models.resnet18)).keys()
    assert identify(shapes_of(Net)) == []


def test_a_model_is_named_beside_its_copy_but_not_as_a_mere_backbone():
    backbone = shapes_of(torchvision.models.resnet18, "backbone.")
    assert "timm:resnet18" in best(backbone | shapes_of(torchvision.models.resnet18, "ema."))
    assert identify(backbone | {f"decoder.{n}.weight": (9, 9) for n in range(60)}) == []


def test_the_class_that_needs_no_prefix_removed_comes_first():
    shapes = shapes_of(lambda: transformers.GPT2Model(transformers.GPT2Config(n_layer=2)), "transformer.")
    assert identify(shapes)[0].arch == "transformers:GPT2LMHeadModel"


def test_a_layer_that_is_really_called_module():
    name = next(name for name in timm.list_models() if name.startswith("iformer"))
    assert f"timm:{name}" in best(shapes_of(lambda: timm.create_model(name), "module."))


def test_a_candidate_is_only_a_suggestion_and_needs_no_framework():
    path = save(torchvision.models.squeezenet1_1(num_classes=7).state_dict())
    result = doctor("diagnose", path)
    assert result.status == 0 and result["candidates"][0]["arch"] == "torchvision:squeezenet1_1"
    target = ["--arch", "torchvision:squeezenet1_1", "--python", "no-such-python"]
    assert "num_classes=7" in doctor("diagnose", path, *target).finding("shape-mismatch")["message"]
    assert doctor("diagnose", path, *target, "--arch-arg", "num_classes=7").status == 0


def test_the_right_variant_is_named():
    path = save(torchvision.models.shufflenet_v2_x0_5().state_dict())
    result = refused(path, "--arch", "torchvision:shufflenet_v2_x1_0", "--accept", "all")
    assert "shufflenet_v2_x0_5" in result.finding("wrong-architecture")["message"]


@pytest.mark.framework
def test_a_segmentation_model_is_built_without_a_download():
    model = torchvision.models.segmentation.lraspp_mobilenet_v3_large(weights_backbone=None)
    result = doctor("fix", save(model.state_dict()), "-o", "out.pt", "--arch", "torchvision:lraspp_mobilenet_v3_large")
    assert result["proof"]["level"] == "strict-load"


def error_of(state):
    with pytest.raises(RuntimeError) as caught:
        Net().load_state_dict(state)
    return f"Traceback (most recent call last):\n  ...\nRuntimeError: {caught.value}\n"


@pytest.mark.parametrize(
    "as_saved",
    [
        lambda text: text.encode(),
        lambda text: text.replace("\n", "\r\n").encode("utf-16"),
        lambda text: "\n".join(text[n : n + 60] for n in range(0, len(text), 60)).encode("utf-8-sig"),
        lambda text: "".join(f"[rank0]: {line}\n" for line in text.splitlines()).encode(),
    ],
    ids=["plain", "powershell", "wrapped", "torchrun"],
)
def test_a_pasted_error_is_a_target(state, as_saved):
    Path("error.txt").write_bytes(as_saved(error_of(saved := prefixed(state, "backbone."))))
    assert_same(fixed(save(saved), "--arch", "error.txt"), state)


def test_a_pasted_size_mismatch():
    Path("error.txt").write_text(error_of(state := Net(classes=9).state_dict()))
    Net().load_state_dict(fixed(save(state), "--arch", "error.txt", "--accept", "shape-mismatch"))


@pytest.mark.framework
@pytest.mark.parametrize(
    "code, said",
    [
        ("def Net(): raise ValueError('no such dataset')", "no such dataset (model.py, line 1)"),
        ("import os\ndef Net(): os._exit(9)", "stopped with status"),
        ("def Other(): pass", "does not define Net"),
        ("def Net(): return 3", "not an nn.Module"),
        ("import socket\ndef Net(): socket.getaddrinfo('localhost', 1)", "never uses the network"),
    ],
)
def test_a_model_file_that_fails_gets_its_own_error(state, code, said):
    Path("model.py").write_text(code)
    result = doctor("diagnose", save(state), "--arch", "model.py:Net")
    assert result.status == 2 and said in result.finding("bad-target")["message"]


@pytest.mark.framework
def test_a_model_builds_where_torch_has_no_tracer():
    """As before torch 1.8."""
    code = "import sys, torch; sys.modules['torch.fx'] = None; Net = lambda: torch.nn.Linear(2, 3)"
    Path("model.py").write_text(code)
    result = doctor("diagnose", save(torch.nn.Linear(2, 3).state_dict()), "--arch", "model.py:Net")
    assert result.status == 0


def test_a_model_file_that_hangs_is_stopped(state):
    Path("model.py").write_text("import time\ndef Net(): time.sleep(600)")
    result = doctor("diagnose", save(state), "--arch", "model.py:Net", "--timeout", "1")
    assert result.status == 2 and "did not finish in 1 s" in result.finding("bad-target")["message"]


def test_a_misspelt_name_gets_a_suggestion(state):
    assert "resnet50" in doctor("diagnose", save(state), "--arch", "resnet50").finding("bad-target")["message"]


@pytest.mark.framework
def test_the_share_that_would_load(state):
    total = sum(tensor.numel() for tensor in state.values())
    del state["fc.weight"]
    assert doctor("diagnose", save(state), *arch("Net"))["share"] == pytest.approx(1 - 40 / total)
