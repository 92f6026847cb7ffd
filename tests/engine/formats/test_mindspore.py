"""MindSpore's files, and conversion both ways, judged by real MindSpore."""

import os
import subprocess
import sys
from collections import OrderedDict

import cells
import mindspore
import models
import numpy as np
import pytest
import torch
from checkpoint_doctor.engine.export.writers import mindspore_file
from helpers import TESTS, arch, assert_same, doctor, fixed, flip, load, refused, save

# MindSpore reports an error of its own through sys.excepthook at its first call under NumPy 2.
pytestmark = pytest.mark.qt_no_exception_capture


def audio():
    return torch.nn.Sequential(OrderedDict(conv=torch.nn.Conv1d(2, 4, 3), act=torch.nn.PReLU(4)))


PAIRS = {
    "Net": (models.Net, torch.randn(2, 3, 8, 8)),
    "Transformer": (models.Transformer, torch.arange(12).reshape(2, 6)),
    "Audio": (audio, torch.randn(1, 2, 9)),
}


def filled(name, path):
    cell = getattr(cells, name)()
    assert mindspore.load_param_into_net(cell, mindspore.load_checkpoint(path), strict_load=True) == ([], [])
    return cell


@pytest.mark.framework
@pytest.mark.parametrize("name", PAIRS)
def test_to_mindspore_and_back_with_equal_outputs(name):
    make, x = PAIRS[name]
    model, accept = models.trained(make()), ["--accept", "renamed-keys"]
    result = doctor("fix", save(model.state_dict()), "-o", "out.ckpt", *arch(name, "cells.py"), *accept)
    assert result["proof"]["level"] == "strict-load" and "pad_mode" in result.finding("unrecorded-settings")["message"]
    cell = filled(name, "out.ckpt")
    np.testing.assert_allclose(cells.output(cell, x), model(x).detach(), atol=1e-5)
    mindspore.save_checkpoint(cell, "theirs.ckpt")
    (back := make().eval()).load_state_dict(fixed("theirs.ckpt", "--arch", "in.pt", *accept))
    assert torch.equal(back(x), model(x))


@pytest.mark.parametrize("name", ["Net", "Audio"])
def test_conversion_without_a_target(name):
    make, x = PAIRS[name]
    model = models.trained(make())
    doctor("fix", save(model.state_dict()), "-o", "o.ckpt", "--to", "mindspore", "--accept", "all", "--no-verify")
    np.testing.assert_allclose(cells.output(filled(name, "o.ckpt"), x), model(x).detach(), atol=1e-5)


@pytest.mark.framework
def test_the_mint_dialect_keeps_torchs_names():
    model = torch.nn.ModuleDict({"conv": torch.nn.Conv1d(2, 4, 3), "norm": torch.nn.LayerNorm(4)})
    result = doctor("fix", save(model.state_dict()), "-o", "out.ckpt", *arch("Mint", "cells.py"))
    assert result["applied"] == [] and result["proof"]["level"] == "strict-load"


@pytest.mark.framework
def test_optimizer_state_is_told_from_weights():
    cell = cells.Net()
    step = mindspore.nn.TrainOneStepCell(cell, mindspore.nn.Adam(cell.trainable_params()))
    mindspore.save_checkpoint(step, "in.ckpt", append_dict={"epoch_num": 3, "note": "naïve"})
    assert doctor("fix", "in.ckpt", "-o", "all.ckpt").status == 0
    everything = mindspore.load_checkpoint("all.ckpt")
    assert everything.keys() == mindspore.load_checkpoint("in.ckpt").keys() and everything["note"] == "naïve"
    assert doctor("fix", "in.ckpt", "-o", "bare.ckpt", "--weights-only", "--no-verify").status == 0
    assert mindspore.load_checkpoint("bare.ckpt").keys() == cell.parameters_dict().keys()


def test_the_crc_trailer():
    cells.output(cell := cells.Net(), PAIRS["Net"][1])
    mindspore.save_checkpoint(cell, "in.ckpt", crc_check=True)
    assert doctor("diagnose", "in.ckpt", "--deep").codes() == set()
    os.chmod("in.ckpt", 0o600)
    flip("in.ckpt", torch.tensor(cell.fc.weight.asnumpy()))
    assert "checksum" in doctor("diagnose", "in.ckpt", "--deep").codes() & refused("in.ckpt").codes()


@pytest.mark.framework
def test_every_dtype_and_sliced_tensors_round_trip(monkeypatch):
    monkeypatch.setattr(mindspore_file, "MINDSPORE_SLICE", 1000)
    names = ["float64", "float32", "float16", "bfloat16", "int64", "int32", "int16", "int8", "uint8", "bool"]
    tensors = {f"t.{name}": (torch.rand(33, 35) * 9).to(getattr(torch, name)) for name in names}
    tensors["t.scalar"] = torch.tensor(2.5)
    assert doctor("fix", save(tensors), "-o", "out.ckpt", "--to", "mindspore")["proof"]["level"] == "loader"
    assert_same(fixed("out.ckpt"), tensors)


@pytest.mark.framework
def test_evaluate_and_average_across_frameworks(state):
    np.savez("data.npz", x=torch.randn(20, 3, 8, 8), y=torch.randint(5, (20,)))
    doctor("fix", save(state), "-o", "m.ckpt", "--to", "mindspore", "--accept", "all", "--no-verify")
    ours, theirs = doctor("evaluate", "in.pt", "m.ckpt", "--data", "data.npz", *arch("Net"), *arch("Net", "cells.py"))[
        "results"
    ]
    assert theirs["accuracy"] == ours["accuracy"] and theirs["loss"] == pytest.approx(ours["loss"], rel=1e-4)
    assert doctor("average", "in.pt", "m.ckpt", "-o", "mean.pt", "--accept", "renamed-keys", "--no-verify").status == 0
    assert_same(load("mean.pt"), state)


def test_load_into_a_cell_as_the_first_call_of_a_process(state):
    code = "import cells, checkpoint_doctor as d; c = cells.Net(); d.load_into(c, 'in.pt', ['renamed-keys'])\n"
    code += "print(c.bn.moving_variance.asnumpy().tolist())"
    save(state)
    done = subprocess.run(
        [sys.executable, "-c", code], env=os.environ | {"PYTHONPATH": str(TESTS)}, capture_output=True, text=True
    )
    assert done.stdout.splitlines()[-1] == str(state["bn.running_var"].tolist())
    assert "Traceback" not in done.stderr
