"""The Python API."""

import copy
import inspect
import logging
import subprocess
import sys
from dataclasses import fields

import checkpoint_doctor
import pytest
import torch
from checkpoint_doctor import CheckpointError, diagnose, load_into, repair
from helpers import COMMAND, assert_same, flip, load, prefixed, save
from models import Net, Tied, Transformer, Wider, trained


def test_what_was_released_stays():
    released = {
        diagnose: "path arch arch_args arch_config deep python",
        load_into: "model path accept weights keep_tied",
        repair: "path out arch arch_args arch_config accept weights weights_only keep_objects keep_tied "
        "extend_positions new_positions to dtype shard_size recipe save_recipe deep dry_run force verify python",
    }
    for function, names in released.items():
        assert list(inspect.signature(function).parameters)[: len(names.split())] == names.split()
    assert {f.name for f in fields(checkpoint_doctor.Finding)} >= {"code", "severity", "message", "keys", "fix"}
    report = {f.name for f in fields(checkpoint_doctor.Report)}
    assert report >= {"findings", "ok", "applied", "untrained", "candidates", "files", "proof"}


def test_importing_it_loads_neither_qt_nor_a_framework():
    code = "import sys; from checkpoint_doctor import *; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"torch", "mindspore", "PySide6", "llvmlite"} & set(modules)


@pytest.mark.parametrize("command", ["diagnose --quick", "inspect"])
def test_a_command_that_reads_no_value_does_not_import_numpy(state, command, monkeypatch):
    path = save(prefixed(state), device="cuda:0")
    monkeypatch.setenv("PYTHONPROFILEIMPORTTIME", "1")
    done = subprocess.run([*COMMAND, *command.split(), path], capture_output=True, text=True)
    modules = [line.rpartition("|")[2].strip() for line in done.stderr.splitlines()]
    assert "module." in done.stdout
    assert "checkpoint_doctor.engine.core.tensor" in modules and "numpy" not in modules


def test_diagnose_and_repair(state):
    report = diagnose(path := save(prefixed(state), device="cuda:0"))
    assert not report.ok and [(f.code, f.fix) for f in report.findings] == [
        ("device-storage", "safe"),
        ("wrapper-prefix", "safe"),
    ]
    assert repair(path, "out.safetensors", verify=False).applied == ("device-storage", "wrapper-prefix")
    assert_same(load("out.safetensors"), state)
    with pytest.raises(CheckpointError, match="exists"):
        repair(path, "out.safetensors")


@pytest.mark.parametrize(
    "wrap", [lambda m: m, torch.nn.DataParallel, torch.compile], ids=["bare", "parallel", "compiled"]
)
def test_load_into_wrapped_or_not(state, wrap, capsys):
    model = Net()
    assert load_into(wrap(model), save({"state_dict": prefixed(state)}, device="cuda:0")).ok
    assert_same(model.state_dict(), state)
    assert capsys.readouterr().out == ""


def test_errors_and_damage_leave_the_model_untouched(state):
    model = Wider()
    before = copy.deepcopy(model.state_dict())
    with pytest.raises(CheckpointError, match="missing-keys"):
        load_into(model, path := save(state))
    flip(path, state["fc.bias"])
    with pytest.raises(CheckpointError, match="checksum"):
        load_into(model, path, ["missing-keys"])
    assert_same(model.state_dict(), before)


@pytest.mark.parametrize("rank, logged", [("0", True), ("1", False)])
def test_a_partial_load_keeps_the_models_own_start_and_logs_on_rank_0(state, monkeypatch, caplog, rank, logged):
    monkeypatch.setenv("RANK", rank)
    model = Wider()
    own = model.extra[0].weight.clone()
    with caplog.at_level(logging.INFO):
        report = load_into(model, save(state), ["missing-keys"])
    assert torch.equal(model.extra[0].weight, own) and torch.equal(model.fc.weight, state["fc.weight"])
    assert "extra.0.weight" in report.untrained and ("extra.0.weight" in caplog.text) == logged


def test_a_fused_file_a_tied_model_and_the_meta_device():
    source, model, ids = trained(Transformer(fused=True)), Transformer(), torch.arange(6)[None]
    load_into(model, save(source.state_dict()), ["renamed-keys", "unconfirmed-layout"])
    torch.testing.assert_close(model(ids), source(ids))
    with torch.device("meta"):
        hollow = Tied()
    load_into(hollow, save(state := Tied().state_dict()))
    assert_same(hollow.state_dict(), state)
    assert hollow.head.weight is hollow.embed.weight


def test_a_model_that_is_too_narrow_for_the_values_is_left_untouched(state):
    model = Net().half()
    before = copy.deepcopy(model.state_dict())
    with pytest.raises(CheckpointError, match=r"fc\.bias"):
        load_into(model, save(state | {"fc.bias": torch.full((5,), 1e6)}))
    assert_same(model.state_dict(), before)
    load_into(model, save(state))
    assert torch.equal(model.fc.weight, state["fc.weight"].half())
