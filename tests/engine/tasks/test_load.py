"""load_into loads the whole or changes nothing."""

import copy
import shutil
from types import SimpleNamespace

import accelerate
import pytest
import torch
import transformers
from checkpoint_doctor import CheckpointError, load_into
from helpers import assert_same, save
from models import Net, Wider
from torch import nn

IDS = torch.arange(12)[None]
Causal = transformers.AutoModelForCausalLM


def llama(seed, folder):
    torch.manual_seed(seed)
    sizes = {"vocab_size": 50, "hidden_size": 64, "num_hidden_layers": 2, "num_attention_heads": 2}
    model = transformers.LlamaForCausalLM(transformers.LlamaConfig(**sizes, intermediate_size=64)).eval()
    model.save_pretrained(folder)
    return model


def refuse(*_):
    raise ValueError("not these")


def test_the_models_hooks_run(state):
    model, calls = Net(), []
    model.fc.register_load_state_dict_pre_hook(lambda *_: calls.append("before"))
    model.register_load_state_dict_post_hook(lambda *_: calls.append("after"))
    load_into(model, save(state))
    assert calls == ["before", "after"]
    assert_same(model.state_dict(), state)


def test_a_hook_that_raises_after_the_copy_leaves_the_model_as_it_was(state):
    model = Net()
    before = copy.deepcopy(model.state_dict())
    model.register_load_state_dict_post_hook(refuse)
    with pytest.raises(CheckpointError, match=r"ValueError: not these.*as it was"):
        load_into(model, save(state))
    assert_same(model.state_dict(), before)


def test_a_hooked_model_keeps_its_own_start_for_what_the_file_lacks(state):
    model = Wider()
    model.register_load_state_dict_post_hook(lambda *_: None)
    own = model.extra[0].weight.clone()
    load_into(model, save(state), ["missing-keys"])
    assert torch.equal(model.extra[0].weight, own) and torch.equal(model.fc.weight, state["fc.weight"])


def test_with_no_room_for_a_backup_the_values_are_read_first(state, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=0))
    model = Net().half()
    before = copy.deepcopy(model.state_dict())
    with pytest.raises(CheckpointError, match=r"fc\.bias"):
        load_into(model, save(state | {"fc.bias": torch.full((5,), 1e6)}))
    assert_same(model.state_dict(), before)
    load_into(model, save(state))
    assert torch.equal(model.fc.weight, state["fc.weight"].half())


def test_a_layer_on_the_meta_device_gets_values_and_the_others_stay_the_same_objects(state):
    model = Net()
    model.fc.to("meta")
    parameter = model.bn.weight
    load_into(model, save(state))
    assert_same(model.state_dict(), state)
    assert model.bn.weight is parameter


def test_a_meta_buffer_that_no_file_holds_is_refused():
    wanted = llama(0, "wanted")
    with torch.device("meta"):
        hollow = transformers.LlamaForCausalLM(wanted.config)
    with pytest.raises(CheckpointError, match="inv_freq"):
        load_into(hollow, "wanted")
    assert all(parameter.is_meta for parameter in hollow.parameters())
    with accelerate.init_empty_weights():
        hollow = transformers.LlamaForCausalLM(wanted.config)
    load_into(hollow, "wanted")
    assert torch.equal(hollow.eval()(IDS).logits, wanted(IDS).logits)


@pytest.mark.parametrize("fails", [False, True])
def test_an_offloaded_model(fails):
    wanted, other = llama(0, "wanted"), llama(1, "other")
    places = dict.fromkeys(["model.embed_tokens", "model.layers.0", "model.norm", "model.rotary_emb", "lm_head"], "cpu")
    model = Causal.from_pretrained("other", device_map=places | {"model.layers.1": "disk"}, offload_folder="offload")
    if fails:
        model.register_load_state_dict_post_hook(refuse)
        with pytest.raises(CheckpointError):
            load_into(model, "wanted")
    else:
        load_into(model, "wanted")
    torch.testing.assert_close(model(IDS).logits, (other if fails else wanted)(IDS).logits)
    assert model.model.layers[1].mlp.up_proj.weight.is_meta


@pytest.mark.parametrize("fails", [False, True])
def test_a_four_bit_model(fails):
    pytest.importorskip("bitsandbytes")
    config = transformers.BitsAndBytesConfig(load_in_4bit=True, bnb_4bit_use_double_quant=True)
    llama(0, "a"), llama(1, "b")
    wanted, model, other = (Causal.from_pretrained(f, quantization_config=config, device_map="cpu") for f in "abb")
    wanted.save_pretrained("wanted")
    if fails:
        model.register_load_state_dict_post_hook(refuse)
        with pytest.raises(CheckpointError):
            load_into(model, "wanted")
    else:
        load_into(model, "wanted")
    assert torch.equal(model(IDS).logits, (other if fails else wanted)(IDS).logits)


def test_a_quantized_layer_is_restored_by_its_own_load():
    wanted, model = (torch.ao.quantization.quantize_dynamic(nn.Sequential(nn.Linear(4, 4))) for _ in range(2))
    x = torch.randn(3, 4)
    before = model(x)
    hook = model.register_load_state_dict_post_hook(refuse)
    with pytest.raises(CheckpointError):
        load_into(model, save(wanted.state_dict()))
    assert torch.equal(model(x), before)
    hook.remove()
    load_into(model, "in.pt")
    assert torch.equal(model(x), wanted(x))


@pytest.mark.parametrize("family", ["Mixtral", "Olmoe"])
def test_experts_that_were_saved_one_by_one_are_stacked(family):
    sizes = {
        "vocab_size": 50,
        "hidden_size": 32,
        "intermediate_size": 16,
        "num_hidden_layers": 2,
        "num_local_experts": 4,
    }
    heads = {"num_attention_heads": 2, "num_key_value_heads": 2, "num_experts_per_tok": 2, "eos_token_id": 2}
    config = getattr(transformers, f"{family}Config")(**sizes, **heads)
    wanted, model = Causal.from_config(config), Causal.from_config(config)
    wanted.save_pretrained("wanted")
    assert not load_into(model, "wanted", ["renamed-keys"]).untrained
    assert_same(model.state_dict(), wanted.state_dict())


def test_a_lazy_layer_takes_its_shape_from_the_file():
    load_into(model := nn.LazyLinear(3), save(state := nn.Linear(5, 3).state_dict()))
    assert_same(model.state_dict(), state)


def test_something_that_is_no_model(state):
    with pytest.raises(CheckpointError, match=r"nn\.Module"):
        load_into(state, save(state))
