"""A merged model must compute what peft's adapted model does."""

import json
import shutil
from functools import partial
from pathlib import Path

import peft
import pytest
import torch
import transformers
from adapters import ATTENTION, FILE, adapted, conv_net, gap, gpt2, holding, llama, reconfigure, rewrite, saved_pair
from checkpoint_doctor.engine.edits.base import apply_edits
from checkpoint_doctor.engine.edits.recipe import recipe_text
from checkpoint_doctor.engine.formats.opening import open_checkpoint
from checkpoint_doctor.engine.tasks.fixing import merge_offer
from helpers import assert_same, doctor, fixed, load, prefixed, refused, save
from peft.helpers import rescale_adapter_scale
from torch import nn

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
MERGE = ("--arch", "base", "--accept", "lora-adapter")
CLOSE = 1e-4
tied_llama = partial(llama, tie_word_embeddings=True)


def merged_folder(*words, kind=transformers.AutoModelForCausalLM):
    result = doctor("fix", "adapter", "-o", "out/", "--no-verify", *MERGE, *words)
    assert result.status == 0, result.text
    return kind.from_pretrained("out")


@pytest.mark.framework
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"use_rslora": True, "rank_pattern": {"v_proj": 2}, "alpha_pattern": {r"^model\.layers\.1\..*q_proj": 3}},
        {"use_dora": True, "target_modules": ["embed_tokens", "q_proj", "up_proj", "lm_head"]},
        {"target_modules": ["embed_tokens", "lm_head"]},
        {"target_modules": "all-linear", "bias": "all"},
        {"lora_bias": True, "bias": "lora_only"},
        {"modules_to_save": ["lm_head", "norm"]},
        {"layers_to_transform": [1]},
        {"target_modules": r".*\.0\..*[qk]_proj", "exclude_modules": ["k_proj"], "init_lora_weights": "gaussian"},
    ],
    ids=lambda options: "-".join(options) or "plain",
)
def test_options_of_peft(options):
    model = saved_pair(**options)
    assert doctor("diagnose", "adapter").codes() == set()
    assert gap(holding(llama(5), fixed("adapter", *MERGE)), model) < CLOSE
    save(model.state_dict(), "adapter/full.pt")
    assert gap(holding(llama(5), fixed("adapter/full.pt", "--accept", "lora-adapter")), model) < CLOSE
    assert gap(holding(llama(5), fixed("adapter/full.pt", *MERGE)), model) < CLOSE


@pytest.mark.framework
@pytest.mark.parametrize("dora", [False, True])
@pytest.mark.parametrize("targets", [["attn.c_proj"], ["c_attn", "c_proj", "lm_head"]])
def test_transposed_layers_of_gpt2_whatever_the_config_says(targets, dora):
    model = saved_pair(gpt2, target_modules=targets, use_dora=dora)
    reconfigure(fan_in_fan_out=False)
    # The published file has no "transformer." in its keys.
    rewrite(lambda state: {k.removeprefix("transformer."): v for k, v in state.items()}, "base/model.safetensors")
    assert gap(merged_folder(), model) < CLOSE


@pytest.mark.parametrize("dora", [False, True])
def test_convolutions(dora):
    save(conv_net().state_dict(), "base")
    model = adapted(conv_net(), target_modules=["0", "1", "3", "4"], use_dora=dora)
    model.save_pretrained("adapter")
    x = torch.randn(2, 3, 5, 5)
    assert torch.allclose(holding(conv_net(5), fixed("adapter", *MERGE))(x), model(x), atol=CLOSE)


def test_multihead_attention():
    def make():
        torch.manual_seed(0)
        return nn.ModuleDict({"attn": nn.MultiheadAttention(8, 2)})

    save(make().state_dict(), "base")
    model = adapted(make(), target_modules=["attn"])
    model.save_pretrained("adapter")
    torch.testing.assert_close(dict(fixed("adapter", *MERGE)), dict(model.merge_and_unload().state_dict()))
    reconfigure(peft_version="0.17.0")
    assert "MultiheadAttention" in refused("adapter", *MERGE).finding("unsupported-adapter")["message"]


@pytest.mark.framework
@pytest.mark.parametrize(
    "options, stays_tied",
    [
        ({}, True),
        ({"target_modules": ["embed_tokens"]}, False),
        ({"target_modules": ["lm_head"]}, False),
        ({"modules_to_save": ["embed_tokens"]}, False),
        ({"modules_to_save": ["lm_head"]}, False),
        ({"modules_to_save": ["lm_head"], "ensure_weight_tying": True}, True),
        ({"target_modules": ["embed_tokens", "lm_head"], "ensure_weight_tying": True}, True),
    ],
)
def test_tied_embeddings_are_untied_only_if_the_adapter_parts_them(options, stays_tied):
    model = saved_pair(tied_llama, **options)
    merged = merged_folder()
    assert gap(merged, model) < CLOSE
    assert merged.config.tie_word_embeddings == stays_tied


def test_a_folder_holds_a_tied_head_once():
    model = saved_pair(tied_llama)
    assert gap(merged := merged_folder(), model) < CLOSE
    assert "lm_head.weight" not in load(f"{merged.name_or_path}/model.safetensors")


@pytest.mark.framework
def test_a_model_that_cannot_be_untied_is_refused():
    config = transformers.T5Config(vocab_size=40, d_model=16, d_kv=4, d_ff=8, num_layers=1, num_heads=2)
    saved_pair(lambda: transformers.T5ForConditionalGeneration(config), target_modules=["q", "lm_head"])
    assert "ties together" in refused("adapter", *MERGE).finding("unsupported-adapter")["message"]


@pytest.mark.framework
@pytest.mark.parametrize("options", [{"target_modules": ["embed_tokens", "q_proj"]}, {}])
def test_a_vocabulary_that_grew_in_training(options):
    tied_llama().save_pretrained("base")
    grown = tied_llama()
    grown.resize_token_embeddings(48, mean_resizing=False)
    model = adapted(grown, **options)
    model.save_pretrained("adapter", save_embedding_layers=True)
    assert gap(merged_folder("--accept", "all"), model) < CLOSE


@pytest.mark.framework
def test_a_new_head_is_kept():
    llama(pad_token_id=39).save_pretrained("base")
    kind = transformers.AutoModelForSequenceClassification
    model = adapted(kind.from_pretrained("base", num_labels=3), task_type="SEQ_CLS")
    model.save_pretrained("adapter")
    assert gap(merged_folder("--accept", "all", kind=kind), model) < CLOSE


@pytest.mark.framework
def test_a_vision_transformer_that_is_stored_under_old_names_and_gets_another_head():
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 2, "num_attention_heads": 2}
    kind = transformers.ViTForImageClassification
    kind(transformers.ViTConfig(**sizes, image_size=8, patch_size=4, num_labels=5)).save_pretrained("base")
    base = kind.from_pretrained("base", num_labels=3, ignore_mismatched_sizes=True)
    model = adapted(base, target_modules="all-linear", modules_to_save=["classifier"])
    model.save_pretrained("adapter")
    x = torch.randn(1, 3, 8, 8)
    assert torch.allclose(merged_folder(kind=kind)(x).logits, model(x).logits, atol=CLOSE)


@pytest.mark.framework
def test_a_language_model_with_a_vision_tower():
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2}
    vision = transformers.CLIPVisionConfig(**sizes, image_size=8, patch_size=4)
    config = transformers.LlavaConfig(vision_config=vision, text_config=llama().config, image_token_index=39)
    kind = transformers.LlavaForConditionalGeneration
    kind(config).save_pretrained("base")
    model = adapted(kind.from_pretrained("base"), target_modules=[*ATTENTION, "linear_1", "lm_head"])
    model.save_pretrained("adapter")
    merged = merged_folder(kind=kind)
    torch.testing.assert_close(dict(merged.state_dict()), dict(model.merge_and_unload().state_dict()))


@pytest.mark.framework
@pytest.mark.parametrize("strength", [0, 0.5, -1])
def test_strength(strength):
    model = saved_pair()
    merged = holding(llama(5), fixed("adapter", *MERGE, f"--strength={strength}"))
    with rescale_adapter_scale(model, strength):
        assert gap(merged, model) < CLOSE


@pytest.mark.framework
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_half_precision_is_rounded_once_as_in_peft_or_not_at_all(dtype):
    model = saved_pair(lambda: llama().to(dtype))
    assert_same(fixed("adapter", *MERGE), model.merge_and_unload().state_dict())
    wide = peft.PeftModel.from_pretrained(llama().to(dtype).float(), "adapter").merge_and_unload()
    torch.testing.assert_close(dict(fixed("adapter", *MERGE, "--dtype", "float32")), dict(wide.state_dict()))


def test_a_weight_of_many_chunks():
    def make():
        torch.manual_seed(0)
        return nn.Sequential(nn.Embedding(1100, 700), nn.Linear(700, 900))

    save(make().state_dict(), "base")
    model = adapted(make(), target_modules=["0", "1"], use_dora=True)
    model.save_pretrained("adapter")
    torch.testing.assert_close(dict(fixed("adapter", *MERGE)), dict(model.merge_and_unload().state_dict()))


@pytest.mark.framework
def test_a_quantized_base():
    wide = partial(llama, hidden_size=64, intermediate_size=64)
    wide().save_pretrained("float")
    settings = transformers.BitsAndBytesConfig(load_in_4bit=True, bnb_4bit_quant_type="nf4")
    base = transformers.AutoModelForCausalLM.from_pretrained("float", quantization_config=settings, device_map="cpu")
    base.save_pretrained("base")
    model = adapted(base)
    model.save_pretrained("adapter")
    save(model.state_dict(), "adapter/full.pt")
    merged = merged_folder()
    assert not hasattr(merged.config, "quantization_config")
    assert gap(merged, model) < 0.05 < gap(merged, wide()) / 10
    assert gap(holding(wide(), fixed("adapter/full.pt", "--accept", "lora-adapter")), merged) < CLOSE


def test_alpha_is_never_assumed():
    model = saved_pair()
    assert "in place of the 3" in doctor("diagnose", "adapter", *MERGE, "--lora-alpha", 3).text
    Path("adapter/adapter_config.json").unlink()
    assert refused("adapter", "--arch", "base", "--accept", "all").codes() == {"missing-alpha"}
    assert gap(holding(llama(5), fixed("adapter", *MERGE, "--lora-alpha", 8)), model) < CLOSE


def test_a_merge_needs_acceptance_and_a_base():
    saved_pair()
    assert refused("adapter", "--arch", "base").finding("lora-adapter")["fix"]["safety"] == "review"
    assert "choose its base" in refused("adapter", "--accept", "lora-adapter").text


@pytest.mark.parametrize(
    "config, named",
    [
        (peft.IA3Config(target_modules=ATTENTION, feedforward_modules=[]), "IA3"),
        (peft.LoHaConfig(target_modules=ATTENTION), "LOHA"),
        (peft.AdaLoraConfig(target_modules=ATTENTION, total_step=9), "ADALORA"),
        (peft.PromptTuningConfig(task_type="CAUSAL_LM", num_virtual_tokens=2), "PROMPT_TUNING"),
        (peft.LoraConfig(target_modules=ATTENTION, r=2, init_lora_weights="pissa"), "pissa"),
        (peft.LoraConfig(target_modules=ATTENTION, trainable_token_indices=[1]), "trainable"),
        (peft.LoraConfig(target_modules=ATTENTION, layer_replication=[(0, 2), (0, 2)]), "layer_replication"),
        (peft.LoraConfig(target_modules=ATTENTION, alora_invocation_tokens=[1]), "alora_invocation_tokens"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_is_not_merged_is_refused_by_name(config, named):
    llama().save_pretrained("base")
    peft.get_peft_model(llama(), config).save_pretrained("adapter")
    assert named in refused("adapter", "--arch", "base", "--accept", "all").finding("unsupported-adapter")["message"]
    assert not doctor("diagnose", "adapter").codes("error")


def test_values_that_would_spoil_the_base_are_refused():
    saved_pair(lambda: llama().half())
    assert "float16" in refused("adapter", *MERGE, "--strength", 1e9).finding("non-finite")["message"]
    rewrite(lambda state: {key: value * torch.nan for key, value in state.items()})
    assert "lora_" in refused("adapter", *MERGE).finding("non-finite")["keys"][0]


def test_a_training_record_and_a_wrapped_base():
    model = saved_pair()
    save({"model": prefixed(llama().state_dict()), "best": torch.ones(())}, "base.pt", device="cuda:0")
    save({"state_dict": prefixed(load(FILE), "net."), "step": torch.ones(())}, "adapter/last.ckpt", device="cuda:1")
    result = doctor("fix", "adapter/last.ckpt", "-o", "out.pt", "--no-verify", "--arch", "base.pt", "--accept", "all")
    assert gap(holding(llama(5), load("out.pt")), model) < CLOSE
    assert [entry["name"] for entry in result["left_out"]] == ["step", "base.pt: best"]


@pytest.mark.framework
def test_an_adapter_beside_its_base():
    model = saved_pair()
    shutil.copytree("adapter", "base", dirs_exist_ok=True)
    assert doctor("diagnose", "base").finding("lora-adapter")["severity"] == "warning"
    assert doctor("fix", "base", "-o", "out/", "--no-verify", "--accept", "lora-adapter").status == 0
    assert gap(transformers.AutoModelForCausalLM.from_pretrained("out"), model) < CLOSE


def test_a_recipe_names_the_base_and_protects_it():
    saved_pair()
    Path("work").mkdir()
    fixed("adapter", *MERGE, "--strength", 0.5, "--save-recipe", "work/recipe.json")
    assert json.loads(Path("work/recipe.json").read_text())["inputs"] == {"base": "../base"}
    adapted(seed=2, lora_alpha=3).save_pretrained("second")
    expected = fixed("second", *MERGE, "--strength", 0.5)
    replay = ("--recipe", "work/recipe.json")
    assert_same(fixed("second", *replay), expected)
    assert doctor("fix", "second", *replay, "-o", "base/model.safetensors", "--force").status == 2
    Path("base").rename("moved")
    assert 'input \\"base\\"' in refused("second", *replay).text
    assert_same(fixed("second", *replay, "--recipe-input", "base=moved"), expected)
    assert refused("second", *replay, "--recipe-input", "other=moved").status == 2


def test_adapters_brought_to_an_open_base_add_up():
    saved_pair()
    base, adapter = open_checkpoint(Path("base")), open_checkpoint(Path("adapter"))
    assert merge_offer.is_adapter(adapter) and not merge_offer.is_adapter(base)
    assert merge_offer.alpha_to_suggest(adapter) is None
    edits = merge_offer.offer_merge(base, adapter, 0.25)[0].fix.edits
    edits += merge_offer.offer_merge(apply_edits(base, edits), open_checkpoint(Path("adapter")), 0.75)[0].fix.edits
    Path("recipe.json").write_text(recipe_text(edits))
    assert list(json.loads(Path("recipe.json").read_text())["inputs"]) == ["adapter", "adapter-2"]
    torch.testing.assert_close(dict(fixed("base", "--recipe", "recipe.json")), dict(fixed("adapter", *MERGE)))
