"""Adapters that load without an error and are not what the user thinks."""

import shutil

import peft
import pytest
import torch
import transformers
from adapters import FILE, adapted, as_kohya, gap, holding, llama, reconfigure, rewrite, saved_pair
from helpers import assert_same, doctor, fixed, load, refused, save

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
PREFIX = "base_model.model."
MERGE = ("--arch", "base", "--accept", "all")


def as_peft_loads_it():
    return peft.PeftModel.from_pretrained(llama(), "adapter")


@pytest.mark.framework
@pytest.mark.parametrize(
    "rename",
    [
        lambda key: key.removeprefix(PREFIX),
        lambda key: PREFIX + key,
        lambda key: "net." + key,
        lambda key: key.replace(".weight", ".mine.weight"),
    ],
    ids=["absent", "doubled", "outer", "named"],
)
def test_keys_that_peft_ignores_are_renamed(rename):
    model = saved_pair()
    proper = load(FILE)
    rewrite(lambda state: {rename(key): value.clone() for key, value in state.items()})
    assert gap(as_peft_loads_it(), llama()) == 0
    assert doctor("diagnose", "adapter").codes() == {"ignored-adapter"}
    assert_same(fixed("adapter", "--accept", "ignored-adapter"), proper)
    assert gap(holding(llama(5), fixed("adapter", *MERGE)), model) < 1e-4


@pytest.mark.parametrize(
    "change", [{"target_modules": ["q_proj"]}, {"layers_to_transform": [0]}, {"use_dora": False}], ids=str
)
def test_layers_that_the_config_does_not_list(change):
    model = saved_pair(use_dora=True)
    reconfigure(**change)
    assert gap(as_peft_loads_it(), model) > 0.01
    assert refused("adapter", *MERGE).codes() == {"ignored-adapter"}


def test_kohya_names_in_pefts_file():
    saved_pair()
    rewrite(lambda state: as_kohya(state, 8))
    assert doctor("diagnose", "adapter").codes() == {"ignored-adapter"}


def test_an_adapter_that_was_never_trained():
    peft.get_peft_model(llama(), peft.LoraConfig(target_modules=["q_proj", "embed_tokens"])).save_pretrained("adapter")
    assert doctor("diagnose", "adapter").codes() == {"untrained-adapter"}


@pytest.mark.framework
@pytest.mark.parametrize(
    "change",
    [{"hidden_size": 32}, {"num_hidden_layers": 1}, {"num_hidden_layers": 3}, {"num_key_value_heads": 4}],
    ids=str,
)
def test_an_adapter_for_another_base(change):
    adapted().save_pretrained("adapter")
    llama(**change).save_pretrained("base")
    assert refused("adapter", *MERGE).codes() == {"wrong-architecture"}


@pytest.mark.framework
def test_a_head_for_another_vocabulary():
    adapted(modules_to_save=["lm_head"]).save_pretrained("adapter")
    llama(vocab_size=44).save_pretrained("base")
    assert "40 tokens" in refused("adapter", *MERGE).finding("wrong-architecture")["message"]


def test_another_base_of_the_same_shapes():
    llama(1).save_pretrained("chat")
    llama(2).save_pretrained("base")
    adapted(transformers.AutoModelForCausalLM.from_pretrained("chat")).save_pretrained("adapter")
    assert doctor("diagnose", "adapter", "--arch", "base").codes("warning") == {"adapter-base"}
    assert doctor("diagnose", "adapter", "--arch", "chat").codes("warning") == set()
    shutil.move("chat", "renamed")
    assert doctor("diagnose", "adapter", "--arch", "renamed").codes("warning") == set()


def test_an_adapter_that_fits_two_parts_of_the_base():
    saved_pair()
    state = llama().state_dict()
    save({f"{part}.{key}": value for part in ("student", "teacher") for key, value in state.items()}, "two.pt")
    assert "could be any of" in refused("adapter", "--arch", "two.pt", "--accept", "all").text


@pytest.mark.parametrize(
    "change",
    [{"r": 8}, {"lora_alpha": "8"}, {"alpha_pattern": {"(": 1}}, {"rank_pattern": [1]}, {"use_dora": True}],
    ids=str,
)
def test_a_config_that_does_not_describe_the_adapter(change):
    saved_pair()
    reconfigure(**change)
    assert refused("adapter", *MERGE).codes() == {"broken-adapter"}


@pytest.mark.framework
def test_the_config_of_another_adapter_in_the_folder_gives_no_alpha():
    saved_pair()
    path = save(peft.get_peft_model_state_dict(adapted(target_modules=["up_proj"])), "adapter/other.safetensors")
    assert refused(path, *MERGE).codes() == {"missing-alpha"}


def test_a_lost_factor():
    saved_pair()
    rewrite(lambda state: dict(list(state.items())[1:]))
    assert doctor("diagnose", "adapter").codes() == {"broken-adapter"}


def test_several_adapters_in_one_state_dict():
    model = saved_pair()
    model.add_adapter("second", peft.LoraConfig(target_modules=["q_proj"]))
    save(model.state_dict(), "adapter/full.pt")
    assert not doctor("diagnose", "adapter/full.pt").codes()
    assert "default, second" in refused("adapter/full.pt", *MERGE).finding("unsupported-adapter")["message"]


def test_a_base_of_integers_takes_no_adapter():
    saved_pair()
    rewrite(lambda state: {key: value.to(torch.int8) for key, value in state.items()}, "base/model.safetensors")
    assert refused("adapter", *MERGE).codes("error") <= {"quantized", "unsupported-tensor"}
