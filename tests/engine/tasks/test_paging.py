"""Loading from a mapped file gives its pages back, and the model still gets every value."""

import sys

import numpy as np
import psutil
import pytest
import torch
from checkpoint_doctor.engine.probe.child import paging
from torch import nn

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="Only Linux counts mapped pages as a process's memory.")


def mapped(state, path):
    torch.save(state, path)
    return torch.load(path, mmap=True)


def tied_model():
    model = nn.ModuleDict({"embed": nn.Embedding(3000, 2048), "head": nn.Linear(2048, 3000)})
    model["head"].weight = model["embed"].weight
    return model


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_the_model_is_filled_and_the_file_leaves_memory(tmp_path, monkeypatch, dtype):
    monkeypatch.setattr(paging, "RUN", 500_001)
    source, model, path = tied_model().to(dtype), tied_model(), str(tmp_path / "weights.pt")
    state = mapped(source.state_dict(), path)
    with paging.releasing_pages(path):
        model.load_state_dict(state)
    resident = sum(part.rss for part in psutil.Process().memory_maps() if part.path == path)
    assert resident < state["embed.weight"].nbytes / 2
    for key, value in source.state_dict().items():
        assert torch.equal(model.state_dict()[key], value.float())


@pytest.mark.parametrize(
    "double",
    [lambda x: x.mul_(2), lambda x: x.data.mul_(2), lambda x: np.multiply(x.numpy(), 2, out=x.numpy())],
    ids=["tensor", "data", "numpy"],
)
def test_a_hook_that_changes_a_tied_weight_in_place_keeps_its_effect(tmp_path, double):
    def hook(module, state, *_):
        double(state["embed.weight"])

    source, model, path = tied_model(), tied_model(), str(tmp_path / "weights.pt")
    model.register_load_state_dict_pre_hook(hook)
    state = mapped(source.state_dict(), path)
    with paging.releasing_pages(path):
        model.load_state_dict(state)
    assert torch.equal(model["head"].weight, source["head"].weight * 2)
