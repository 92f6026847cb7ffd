"""A merge goes by what the base's own library knows, and by the catalogue where no library is installed."""

import shutil
from pathlib import Path

import checkpoint_doctor
import pytest
import tokenizers
import torch
import transformers
from adapters import adapted, gap, llama, randomised, reconfigure, rewrite, saved_pair
from checkpoint_doctor.engine.probe.client import Probe
from checkpoint_doctor.engine.probe.runner import ProbeFailed
from helpers import doctor, load, refused

MERGE = ("--arch", "base", "--accept", "lora-adapter")
SIZES = {"vocab_size": 40, "hidden_size": 16, "intermediate_size": 24, "num_hidden_layers": 1, "num_attention_heads": 2}
CLOSE = 1e-4


def merged(kind, source="adapter"):
    result = doctor("fix", source, "-o", "out/", "--no-verify", *MERGE)
    assert result.status == 0, result.text
    return kind.from_pretrained("out")


def reloaded(model):
    randomised(model, 0).save_pretrained("base")
    return type(model).from_pretrained("base")


@pytest.fixture
def without_library(monkeypatch):
    def run(self, job, *arguments):
        raise ProbeFailed("No module named transformers", "transformers")

    monkeypatch.setattr(Probe, "run", run)


@pytest.mark.framework
def test_a_weight_that_the_loader_cuts_into_three_is_merged_in_its_rows():
    base = reloaded(transformers.NomicBertForMaskedLM(transformers.NomicBertConfig(**SIZES)))
    model = adapted(base, target_modules=["q_proj", "v_proj"])
    model.save_pretrained("adapter")
    assert gap(merged(type(base)), model) < CLOSE
    assert load("out/model.safetensors").keys() == load("base/model.safetensors").keys()


@pytest.mark.framework
def test_each_expert_of_a_mixture_gets_its_own_product():
    config = transformers.MixtralConfig(**SIZES, num_key_value_heads=2, num_local_experts=3)
    model = adapted(reloaded(transformers.MixtralForCausalLM(config)), target_modules="all-linear")
    model.save_pretrained("adapter")
    assert not doctor("diagnose", "adapter").codes()
    assert gap(merged(transformers.MixtralForCausalLM), model) < CLOSE


@pytest.mark.framework
def test_tables_are_untied_in_every_config_of_a_model_with_parts():
    vision = transformers.CLIPVisionConfig(**SIZES, image_size=8, patch_size=4)
    text = llama(tie_word_embeddings=True).config
    config = transformers.LlavaConfig(vision_config=vision, text_config=text, tie_word_embeddings=True)
    base = reloaded(transformers.LlavaForConditionalGeneration(config))
    model = adapted(base, modules_to_save=["lm_head", "embed_tokens"])
    model.save_pretrained("adapter")
    result = merged(type(base))
    assert gap(result, model) < CLOSE
    assert not result.config.tie_word_embeddings and not result.config.text_config.tie_word_embeddings


@pytest.mark.parametrize("family", ["Bert", "Bart"])
def test_the_catalogue_knows_which_biases_grow_with_new_tokens(without_library, family):
    bart = {"d_model": 16, "encoder_layers": 1, "decoder_layers": 1, "encoder_ffn_dim": 8, "decoder_ffn_dim": 8}
    if family == "Bert":
        base = reloaded(transformers.BertForMaskedLM(transformers.BertConfig(**SIZES)))
    else:
        base = reloaded(transformers.BartForConditionalGeneration(transformers.BartConfig(vocab_size=40, **bart)))
    base.resize_token_embeddings(44, mean_resizing=False)
    model = adapted(base, target_modules=["query", "q_proj"])
    model.save_pretrained("adapter", save_embedding_layers=True)
    assert gap(merged(type(base)), model) < CLOSE


def test_the_catalogue_knows_a_vision_transformers_old_names_and_its_head(without_library):
    kind = transformers.ViTForImageClassification
    reloaded(kind(transformers.ViTConfig(**SIZES, image_size=32, num_labels=5)))
    model = adapted(
        kind.from_pretrained("base", num_labels=3, ignore_mismatched_sizes=True), modules_to_save=["classifier"]
    )
    model.save_pretrained("adapter")
    pictures = torch.randn(1, 3, 32, 32)
    assert torch.allclose(merged(kind)(pictures).logits, model(pictures).logits, atol=CLOSE)


@pytest.mark.parametrize("is_wrapped", [False, True])
def test_an_adapter_with_the_names_of_an_older_release_goes_into_a_live_model(is_wrapped):
    def vit():
        torch.manual_seed(0)
        return transformers.ViTModel(transformers.ViTConfig(**SIZES, image_size=32)).eval()

    trained = adapted(vit(), target_modules=["q_proj"])
    trained.save_pretrained("adapter")
    old = "encoder.layer.0.attention.attention.query"
    rewrite(lambda state: {key.replace("layers.0.attention.q_proj", old): value for key, value in state.items()})
    reconfigure(target_modules=["query"])
    model = adapted(vit(), seed=2, target_modules=["q_proj"]) if is_wrapped else vit()
    checkpoint_doctor.load_into(model, "adapter", accept=["lora-adapter"])
    pictures = torch.randn(1, 3, 32, 32)
    assert torch.allclose(model(pictures)[0], trained(pictures)[0], atol=CLOSE)


def test_a_new_head_with_as_many_classes_changes_the_class_in_the_config(without_library):
    reloaded(transformers.BertForMaskedLM(transformers.BertConfig(**SIZES)))
    base = transformers.BertForTokenClassification.from_pretrained("base")
    adapted(base, target_modules=["query"], task_type="TOKEN_CLS").save_pretrained("adapter")
    assert merged(type(base)).config.architectures == ["BertForTokenClassification"]


def test_a_table_of_an_unknown_model_is_not_changed_while_its_ties_are_unknown(without_library):
    saved_pair(lambda: llama(tie_word_embeddings=True), target_modules=["embed_tokens"])
    config = Path("base/config.json")
    config.write_text(config.read_text().replace("Llama", "Unheard").replace('"llama"', '"unheard"'))
    assert "what the model ties to it" in refused("adapter", *MERGE).finding("unsupported-adapter")["message"]


@pytest.mark.framework
def test_the_bare_model_does_not_vouch_for_the_ties_of_an_unknown_head():
    saved_pair(lambda: llama(tie_word_embeddings=True), target_modules=["embed_tokens"])
    for config in (Path("base/config.json"), Path("adapter/adapter_config.json")):
        config.write_text(config.read_text().replace("LlamaForCausalLM", "UnheardForCausalLM"))
    assert "what the model ties to it" in refused("adapter", *MERGE).finding("unsupported-adapter")["message"]


@pytest.mark.framework
def test_a_family_that_borrows_the_model_of_another_is_untied_and_judged():
    config = transformers.InternLM3Config(**SIZES, num_key_value_heads=2, tie_word_embeddings=True)
    randomised(transformers.AutoModelForCausalLM.from_config(config), 0).save_pretrained("base")
    model = adapted(transformers.AutoModelForCausalLM.from_pretrained("base"), target_modules=["embed_tokens"])
    model.save_pretrained("adapter")
    assert "same-outputs" in doctor("fix", "adapter", "-o", "out/", *MERGE)["proof"]["checks"]
    assert gap(transformers.AutoModelForCausalLM.from_pretrained("out"), model) < CLOSE


def test_a_head_for_which_the_model_has_no_place_leaves_no_untrue_config(without_library):
    base = reloaded(llama())
    base.value_head = torch.nn.Linear(16, 1)
    adapted(base, modules_to_save=["value_head"]).save_pretrained("adapter")
    result = doctor("fix", "adapter", "-o", "out/", "--no-verify", *MERGE)
    assert "value_head.weight" in load("out/model.safetensors") and not Path("out/config.json").exists()
    assert "config.json" in [entry["name"] for entry in result["left_out"]]


@pytest.mark.parametrize("source", ["adapter", "adapter/adapter_model.safetensors"])
def test_the_adapters_tokenizer_takes_the_place_of_the_bases(source):
    saved_pair()
    words = tokenizers.Tokenizer(tokenizers.models.WordLevel({f"w{n}": n for n in range(38)}, unk_token="w0"))
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=words, chat_template="old")
    tokenizer.save_pretrained("base")
    Path("base/added_tokens.json").write_text('{"<stale>": 38}')
    tokenizer.add_tokens(["<tool>"])
    tokenizer.chat_template = "new"
    tokenizer.save_pretrained("adapter")
    merged(transformers.LlamaForCausalLM, source)
    result = transformers.AutoTokenizer.from_pretrained("out")
    assert (result.chat_template, result.get_vocab()) == ("new", tokenizer.get_vocab())
    assert not Path("out/added_tokens.json").exists() and not Path("out/README.md").exists()


def test_adapters_that_change_their_base_are_neither_averaged_nor_moved_to_another_start():
    saved_pair(init_lora_weights="pissa")
    shutil.copytree("adapter", "plain")
    reconfigure("plain", init_lora_weights=True)
    adapted(seed=2, init_lora_weights="pissa").save_pretrained("second")
    assert "pissa" in doctor("average", "adapter", "second", "-o", "mean/").finding("unsupported-adapter")["message"]
    assert "pissa" in doctor("diagnose", "adapter", "--arch", "plain").finding("unsupported-adapter")["message"]
    assert not doctor("diagnose", "adapter", "--arch", "second").codes("error")
