"""A piece is not a model."""

import json
import os
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest
import torch
from checkpoint_doctor.engine.checks.file import neuron_plan
from helpers import TESTS, assert_same, doctor, fixed, prefixed, refused, save
from torch import nn


@pytest.fixture(scope="module")
def ranks(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ranks")
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo"}
    subprocess.run([sys.executable, TESTS / "save_per_rank.py"], cwd=folder, env=environment, check=True)
    return folder


@pytest.mark.framework
@pytest.mark.skipif(sys.platform != "linux", reason="the ranks are forked")
def test_what_two_ranks_save(ranks):
    whole = torch.load(ranks / "whole.pt")
    for name in ("dtensors.pt", "sharded_tensors.pt"):
        assert "0.weight" in refused(ranks / name, "--accept", "all").finding("one-rank")["keys"]
    assert doctor("fix", ranks / "dtensors.pt", "-o", "kept.pt", "--keep-objects").codes() == {"one-rank"}
    assert_same(fixed(ranks / "replicated.pt"), whole)
    for name in ("per_rank", "safetensors"):
        assert_same(fixed(ranks / name), whole)
        second = next(shutil.copytree(ranks / name, Path(name)).glob("[_s]*[_0][12][_-]*"))
        assert "one-rank" in refused(second).codes()
    for file in [*Path("per_rank").glob("__1*"), *Path("safetensors").glob("shard-00001*")]:
        file.unlink()
    assert "missing-shard" in refused("per_rank").codes() & refused("safetensors").codes()


@pytest.mark.skipif(sys.platform != "linux", reason="the ranks are forked")
def test_ranks_files_whose_layers_do_not_fit_together_are_not_taken_as_complete(ranks):
    for file in shutil.copytree(ranks / "safetensors", Path("first")).glob("shard-00002*"):
        file.unlink()
    assert refused("first").codes("error") == {"split-model"}


def test_placeholders_are_no_weights(state):
    hollow = {key: torch.empty(0) if tensor.ndim > 1 else tensor for key, tensor in state.items()}
    result = refused(save(hollow), "--accept", "all", "--arch", save(state, "target.pt"))
    assert result.codes() == {"empty-placeholders"} and "fc.weight" in result.finding("empty-placeholders")["keys"]


def test_an_adapter_without_values():
    for tensors in ({}, {"base_model.model.q.lora_A.weight": torch.empty(0)}):
        assert "empty-placeholders" in doctor("diagnose", save(tensors, "adapter_model.safetensors")).codes("error")


def test_tensors_that_are_meant_to_be_empty_are_quiet(state):
    pruned = nn.Sequential(nn.Linear(3, 0), nn.BatchNorm1d(0)).state_dict()
    assert doctor("diagnose", save({**state, **pruned, "_dummy": torch.empty(0)})).codes() == set()


def test_flat_parameters(state):
    path = save({"_fsdp_wrapped_module._flat_param": torch.ones(9), "bn.running_mean": state["bn.running_mean"]})
    assert refused(path, "--accept", "all", "--arch", save(state, "target.pt")).codes() == {"flat-parameters"}
    assert doctor("diagnose", save({"model.embed_tokens.weight": torch.ones(9)})).codes() == {"flat-parameters"}


def test_a_model_parallel_rank_is_told_by_its_name_or_record(state):
    assert doctor("diagnose", save(state, "consolidated.00.pth")).codes() == set()
    sliced = state | {"fc.weight": state["fc.weight"][:2]}
    assert doctor("diagnose", save(sliced, "consolidated.01.pth")).codes("warning") == {"one-rank"}
    assert doctor("diagnose", "consolidated.00.pth").codes("warning") == {"one-rank"}
    assert refused("consolidated.01.pth", "--arch", save(state), "--accept", "all").codes() == {"one-rank"}
    assert "one-rank" in doctor("diagnose", save({"module": state, "mp_world_size": 2})).codes()
    for name in ("step_2.pt", "http_1_model.pt", "rank_1.pt"):
        assert doctor("diagnose", save(state, name)).codes() == set()


def test_disjoint_parts_of_an_archive_are_joined_on_request(state):
    with tarfile.open("in.tar", "w") as archive:
        for part in (True, False):
            keys = [key for key in state if key.startswith("fc.") == part]
            archive.add(save({"model": {key: state[key] for key in keys}}, f"part{part:d}.pt"))
    result = refused("in.tar", "--weights-only")
    assert "split-model" in result.codes("error") and "several-weight-sets" not in result.codes("error", "info")
    assert_same(fixed("in.tar", "--accept", "split-model", "--save-recipe", "recipe.json"), state)
    assert_same(fixed("in.tar", "--recipe", "recipe.json"), state)


IDS = torch.arange(512)[None]


@pytest.mark.parametrize("ids", [IDS * 0.9999, (IDS * 0.9999).long(), IDS.bfloat16()], ids=["blend", "cut", "bf16"])
def test_blended_position_ids_are_restored(ids):
    assert_same(fixed(save({"text.position_ids": ids}), "--accept", "blended-ids"), {"text.position_ids": IDS})


@pytest.mark.parametrize("ids", [IDS, IDS.half(), IDS + 2, IDS.flip(1), IDS * 0], ids=range(5))
def test_other_position_ids_are_quiet(ids):
    assert doctor("diagnose", save({"text.position_ids": ids})).codes() == set()


@pytest.mark.parametrize("prefixes", [("moment1.", "moment2."), ("accum.", "stat.")])
def test_mindspores_moments_for_a_removed_layer(prefixes):
    model = nn.Sequential(nn.Linear(2, 3), nn.Linear(3, 2)).state_dict()
    kept = {key: tensor for key, tensor in model.items() if key.startswith("0.")}
    record = kept | prefixed(model, prefixes[0]) | prefixed(model, prefixes[1])
    doctor("fix", save(record), "-o", "in.ckpt", "--to", "mindspore", "--no-verify")
    orphans = doctor("diagnose", "in.ckpt").finding("orphan-moments")["keys"]
    assert set(orphans) == {f"{prefix}1.{name}" for prefix in prefixes for name in ("weight", "bias")}
    assert_same(fixed("in.ckpt", "--weights-only"), kept)


def test_zero_may_list_a_tie_between_parameters_that_it_left_out():
    Path("zero").mkdir()
    weights = {"lora.weight": torch.ones(2, 2)}
    save({"module": weights, "shared_params": {"head.weight": "embed.weight"}}, "zero/mp_rank_00_model_states.pt")
    assert_same(fixed("zero"), weights)


@pytest.mark.parametrize(
    "asked, settings, expected",
    [
        ("unet", {}, (2, 2)),
        ("transformer", {}, (2, 2)),
        ("none", {}, (1, 1)),
        ("all", {"tensor_parallel_size": 8}, (8, 1)),
    ],
    ids=json.dumps,
)
def test_neuron_placement(asked, settings, expected):
    settings = {"static_batch_size": 1, **settings}
    mode = neuron_plan.mode_in_effect({"transformer": {"neuron": settings}}, asked)
    assert neuron_plan.placement("transformer", settings, mode) == expected
    assert neuron_plan.placement("text_encoder", {"static_batch_size": 1}, mode) == (1, 1)
