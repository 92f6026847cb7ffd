"""Conversions between a framework's layers and the same layers written by hand."""

import pytest
import torch
from conversions import assert_computes_the_same, both_models, convert, is_proved, model_options, trained
from hand_written import WORDS, Critic, Mixture, Normed, Reader, Recurrent, Towers, TwoInputs
from helpers import save

pytestmark = pytest.mark.usefixtures("jobs")
RENAME = ["--accept", "renamed-keys", "--accept", "transposed"]
IDS = torch.arange(14).reshape(2, 7) * 2 % WORDS


def assert_converts(model_class, source, target, *inputs):
    model = trained(model_class(**source))
    result = convert(*both_models(model_class, source, target), *RENAME)
    assert is_proved(result) and not result["untrained"] and not result["left_out"]
    assert_computes_the_same(model_class(**target), model, *inputs)


@pytest.mark.parametrize("direction", [1, -1])
@pytest.mark.parametrize("style, gates", [("joint", "ifog"), ("bare", "ifgo"), ("by_gate", "fiog")])
def test_a_hand_written_cell_converts_to_and_from_torchs(style, gates, direction):
    sides = [{"style": style, "gates": gates}, {}][::direction]
    assert_converts(Recurrent, *sides, torch.randn(3, 5, 6))


@pytest.mark.parametrize("direction", [1, -1])
@pytest.mark.parametrize("styles", [("heads", "torch"), ("heads", "by_head"), ("einsum", "torch")], ids="-".join)
def test_attention_that_keeps_its_heads_apart_converts(styles, direction):
    assert_converts(Reader, *({"style": style} for style in styles[::direction]), IDS)


@pytest.mark.parametrize("bare", [True, False])
def test_bare_parameters_convert_and_two_inputs_are_inferred(bare):
    assert_converts(Critic, {"bare": bare}, {"bare": not bare}, torch.randn(3, 5), torch.arange(3))


@pytest.mark.parametrize("stacked", [True, False])
def test_a_list_of_experts_converts_by_its_indices(stacked):
    assert_converts(Mixture, {"stacked": stacked}, {"stacked": not stacked}, torch.randn(3, 6))


@pytest.mark.parametrize("source, target", [("xh", ""), ("", "xh"), ("xh", "hx")])
def test_inputs_that_are_joined_in_another_order_or_not_at_all(source, target):
    assert_converts(TwoInputs, {"joined": source}, {"joined": target}, torch.randn(3, 6))


def test_parallel_branches_that_run_in_the_other_order():
    assert_converts(Towers, {}, {"names": "first,second"}, torch.randn(3, 6))


def test_names_alone_join_a_list_of_heads():
    model = trained(Reader("heads"))
    assert convert(*model_options("--arch", Reader, {}), *RENAME).status == 0
    assert_computes_the_same(Reader(), model, IDS)


def test_layers_that_are_only_divided_another_way_are_not_dropped_and_made_up():
    trained(Recurrent("by_gate"))
    result = convert(*model_options("--arch", Recurrent, {}), "--accept", "all")
    assert result.status == 1 and result.codes("error") == {"unpaired-layers"}
    assert "--source-arch" in result.finding("unpaired-layers")["message"]


def test_a_fold_takes_its_eps_from_the_source_model():
    model = trained(Normed(eps=0.01))
    model.bn.running_var.fill_(0.002)
    save(model.state_dict())
    assert is_proved(convert(*both_models(Normed, {"eps": 0.01}, {}), "--accept", "folded-batchnorm"))
    assert_computes_the_same(Normed(), model, torch.randn(2, 3, 8, 8))
