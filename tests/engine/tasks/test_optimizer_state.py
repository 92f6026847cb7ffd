"""Optimizer state follows its parameter. The judge is a real optimizer that resumes from the export."""

from pathlib import Path

import pytest
import torch
from helpers import doctor, fixed, prefixed, save
from torch import nn


def model(**layers):
    return nn.ModuleDict({name: nn.Linear(*sizes) for name, sizes in layers.items()})


def target(**layers):
    body = ", ".join(f"{name}=nn.Linear{sizes}" for name, sizes in layers.items())
    Path("net.py").write_text(f"from torch import nn\nnet = nn.ModuleDict(dict({body}))")
    return ["--arch", "net.py:net"]


def one_group(net):
    return net.parameters()


def by_rank(net):
    return [{"params": [p for p in net.parameters() if p.ndim == rank]} for rank in (2, 1)]


def stepped(net, groups=one_group):
    adam = torch.optim.Adam(groups(net))
    sum((parameter * torch.randn_like(parameter)).sum() for parameter in net.parameters()).backward()
    adam.step()
    return adam


def resumed(net, record, groups=one_group):
    net.load_state_dict(record["model"])
    adam = torch.optim.Adam(groups(net))
    adam.load_state_dict(record["optimizer"])
    return adam


def saved(net, adam):
    return save({"model": net.state_dict(), "optimizer": adam.state_dict()})


@pytest.mark.parametrize("groups", [one_group, by_rank, nn.Module.named_parameters])
def test_a_drop_takes_its_moments_along_and_the_rest_keep_theirs(groups):
    old, new = model(a=(4, 4), b=(4, 4), c=(4, 4)), model(a=(4, 4), c=(4, 4))
    adam = stepped(old, groups)
    result = doctor("fix", saved(old, adam), "-o", "out.pt", "--drop", "b", "--no-verify")
    again = resumed(new, torch.load("out.pt"), groups)
    assert torch.equal(again.state[new.c.weight]["exp_avg"], adam.state[old.c.weight]["exp_avg"])
    assert len(result["left_out"]) == 2 + 2 * 3


@pytest.mark.framework
def test_another_order_also_survives_a_recipe_with_no_target():
    old = model(stem=(4, 6), head=(6, 3))
    adam = stepped(old)
    words = [*target(classifier=(6, 3), embedding=(4, 6)), "--accept", "renamed-keys", "--save-recipe", "recipe.json"]
    for record in (fixed(saved(old, adam), *words), fixed("in.pt", "--recipe", "recipe.json")):
        again = resumed(new := model(classifier=(6, 3), embedding=(4, 6)), record)
        assert torch.equal(again.state[new.embedding.weight]["exp_avg"], adam.state[old.stem.weight]["exp_avg"])


@pytest.mark.framework
def test_a_new_head_starts_afresh_and_training_goes_on():
    old, new = model(a=(4, 6), b=(6, 8), c=(8, 8), head=(8, 3)), model(a=(4, 6), b=(6, 8), c=(8, 8), head=(8, 7))
    adam = stepped(old)
    words = [*target(a=(4, 6), b=(6, 8), c=(8, 8), head=(8, 7)), "--accept", "shape-mismatch"]
    again = resumed(new, fixed(saved(old, adam), *words))
    assert new.head.weight not in again.state
    assert torch.equal(again.state[new.b.bias]["exp_avg"], adam.state[old.b.bias]["exp_avg"])
    sum(parameter.sum() for parameter in new.parameters()).backward()
    again.step()


def test_state_that_cannot_be_told_apart_gets_a_warning():
    old = model(a=(4, 4), b=(4, 4), c=(4, 4))
    adam = stepped(old, lambda net: net.b.parameters())
    assert doctor("fix", saved(old, adam), "-o", "out.pt", "--drop", "b", "--no-verify").codes() == {"optimizer-state"}


def test_a_prefix_fix_leaves_the_optimizer_alone():
    adam = stepped(old := model(a=(4, 4), b=(4, 4)), lambda net: net.b.parameters())
    path = save({"model": prefixed(old.state_dict()), "optimizer": adam.state_dict()})
    result = doctor("fix", path, "-o", "out.pt", "--no-verify")
    assert result.codes() == {"wrapper-prefix"} and result["left_out"] == []
    assert torch.load("out.pt")["optimizer"]["param_groups"] == adam.state_dict()["param_groups"]


def test_an_optimizer_of_another_model_is_noticed():
    assert doctor("diagnose", saved(model(a=(4, 4)), stepped(model(a=(5, 5))))).codes() == {"optimizer-state"}
