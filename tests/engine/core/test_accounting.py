"""Each tensor of the source is in the export, or is named as left out."""

import os

import pytest
import torch
from checkpoint_doctor import repair
from checkpoint_doctor.engine.edits.keys import Unwrap
from helpers import arch, doctor, prefixed, refused, save
from models import Tied, Transformer, trained


def left_out(path, *words, out="out.pt"):
    result = doctor("fix", path, "-o", out, "--no-verify", *words)
    assert result.status == 0, result.text
    return [entry["name"] for entry in result["left_out"]]


def test_a_safe_fix_leaves_nothing_out(state):
    assert left_out(save({"state_dict": prefixed(state), "best": torch.ones(1)}, device="cuda:0")) == []


def test_a_bare_export_names_the_rest_of_the_record_everywhere(state):
    path = save({"model": {**prefixed(state), 0: torch.ones(2)}, "rng": [torch.ones(3)]})
    assert left_out(path, out="out.safetensors") == ["model/0", "rng/0"]
    assert list(repair(path, "api.safetensors", verify=False).left_out) == ["model/0", "rng/0"]
    assert "model/0, rng/0" in doctor("fix", path, "-o", "dry.safetensors", "--dry-run", as_json=False).text


@pytest.mark.framework
def test_a_drop_is_named_as_the_source_names_it(state):
    path = save({"model": prefixed({**state, "aux.weight": torch.ones(2)})})
    assert left_out(path, *arch("Net"), "--accept", "unexpected-keys") == ["model/module.aux.weight"]


@pytest.mark.framework
def test_a_replaced_head_is_left_out(state):
    path = save({**state, "fc.weight": state["fc.weight"][:2], "fc.bias": state["fc.bias"][:2]})
    assert left_out(path, *arch("Net"), "--accept", "shape-mismatch") == ["fc.weight", "fc.bias"]


def test_a_split_tensor_is_carried():
    target = save(Transformer().state_dict(), "target.pt")
    assert left_out(save(trained(Transformer(fused=True)).state_dict()), "--arch", target, "--accept", "all") == []


def test_the_loser_of_a_tie_is_left_out():
    path = save(Tied().state_dict() | {"head.weight": torch.randn(20, 6)})
    target = save(Tied().state_dict(), "target.pt")
    assert left_out(path, "--arch", target, "--keep-tied", "embed.weight") == ["head.weight"]


def test_a_salvage_names_what_was_lost(state):
    os.truncate(path := save(state, legacy=True), path.stat().st_size - 30)
    lost = [tensor["name"] for tensor in doctor("inspect", path)["tensors"] if tensor["lost"]]
    assert lost and left_out(path, "--accept", "truncated") == lost
    assert "strict=False" in doctor("fix", path, "-o", "again.pt", "--no-verify", "--accept", "truncated")["notes"][0]


def test_a_tensor_in_no_state_dict_of_a_pickled_model():
    model = trained()
    model.anchors = torch.ones(4)
    assert [name.endswith("anchors") for name in left_out(save(model))] == [True, False]  # The second is the layers.


@pytest.mark.parametrize("tensor", [torch.eye(3).to_sparse(), [torch.ones(1), torch.ones(2)]], ids=["sparse", "list"])
def test_tensors_outside_any_dict(tensor):
    assert left_out(save(tensor), "--weights-only") == []


def test_an_edit_that_loses_a_tensor_without_a_word_stops_the_export(state, monkeypatch):
    change = Unwrap.change

    def careless(edit, weights):
        del weights["module.fc.bias"]
        return change(edit, weights)

    monkeypatch.setattr(Unwrap, "change", careless)
    assert refused(save(prefixed(state))).finding("unaccounted")["keys"] == ["module.fc.bias"]
