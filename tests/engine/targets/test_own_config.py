"""A folder against its own config, as its library would load it."""

from pathlib import Path

import pytest
import timm
import torch
import torchvision
import transformers
from checkpoint_doctor.engine.formats.opening import open_checkpoint
from checkpoint_doctor.engine.probe.client import Probe
from checkpoint_doctor.engine.targets.own import fit_of, own_targets
from helpers import doctor, fixed, prefixed, save
from model_folders import OFFLINE, assert_loads_as, configure, llama, rekey, saved


def offline(*words):
    return doctor("diagnose", "model", *OFFLINE, *words)


@pytest.mark.parametrize(
    "kind, settings",
    [
        ("LlamaForCausalLM", {"tie_word_embeddings": True, "num_key_value_heads": 1}),
        ("BertForMaskedLM", {}),
        ("MixtralForCausalLM", {"num_key_value_heads": 2}),
        ("ViTForImageClassification", {"image_size": 32, "num_labels": 3}),
    ],
)
def test_the_catalogue_vouches_for_a_sound_folder(kind, settings):
    saved(kind, **settings)
    result = offline()
    assert result["findings"] == [] and result["share"] == 1
    assert result["candidates"][0]["arch"] == f"transformers:{kind}"


def test_old_names_a_bare_base_and_another_head_are_no_faults():
    model = saved("BertForPreTraining")
    configure(architectures=["BertModel"])
    rekey(lambda state: {key.replace("LayerNorm.weight", "LayerNorm.gamma"): value for key, value in state.items()})
    assert_loads_as("model", model.bert)
    result = offline()
    assert result.codes() == set() and "cls.seq_relationship.weight" in result.finding("unused-keys")["keys"]


def test_sentence_transformers_loads_the_bare_model_whatever_its_config_names():
    saved("BertModel")
    configure(architectures=["BertForMaskedLM"])
    assert "missing-keys" in offline().codes()
    Path("model/modules.json").write_text("[]")
    assert offline()["findings"] == []


@pytest.mark.parametrize("changes", [{"num_hidden_layers": 1}, {"num_hidden_layers": 3}, {"intermediate_size": 32}])
def test_a_config_of_other_sizes_is_an_error_that_names_the_sizes_of_the_weights(changes):
    model = llama()
    configure(**changes)
    (name,) = changes
    finding = offline().finding("shape-mismatch")
    assert finding["severity"] == "error" and f"{name}={getattr(model.config, name)}" in finding["message"]
    assert doctor("fix", "model", "-o", "out/", "--no-verify", *OFFLINE).status == 1


def test_a_config_that_ties_weights_which_differ_is_an_error():
    llama()
    configure(tie_word_embeddings=True)
    assert "tied-conflict" in offline().codes("error")


def test_an_untied_model_needs_its_head():
    llama(tie_word_embeddings=True)
    configure(tie_word_embeddings=False)
    assert offline().finding("missing-keys")["keys"] == ["lm_head.weight"]


def test_grown_weights_are_kept_and_the_config_is_corrected():
    model = llama()
    model.resize_token_embeddings(53, mean_resizing=False)
    model.save_pretrained("model")
    configure(vocab_size=50, architectures=None)  # as a config that is saved by itself
    assert offline().finding("shape-mismatch")["fix"]["cost"] == "lossless"
    assert doctor("fix", "model", "-o", "out/", "--no-verify", *OFFLINE).status == 1
    assert doctor("fix", "model", "-o", "out/", "--no-verify", *OFFLINE, "--accept", "shape-mismatch").status == 0
    assert_loads_as("out", model)


def test_any_prefix_is_removed_for_one_file_too():
    model = llama()
    rekey(lambda state: prefixed(state, "student."))
    assert offline().codes() == {"wrapper-prefix"}
    model.load_state_dict(fixed("model", *OFFLINE))


def test_one_file_need_not_fit_the_config():
    llama()
    assert set(fixed("model", "--keep", "lm_head.*", "--accept", "all", *OFFLINE)) == {"lm_head.weight"}
    configure(num_hidden_layers=3)
    assert len(fixed("model", *OFFLINE)) == 21


@pytest.mark.parametrize("changes", [{"attention_bias": True}, {"architectures": ["NewForCausalLM"]}])
def test_what_the_catalogue_cannot_know_is_not_checked(changes):
    llama()
    configure(**changes)
    result = offline()
    assert result.status == 0 and result.codes("info") == {"not-checked"} and result["share"] is None


@pytest.mark.framework
def test_the_library_answers_for_the_rest_and_runs_no_code_of_a_folder():
    experts = {"num_key_value_heads": 2, "num_local_experts": 3}
    saved("MixtralForCausalLM", "sound", **experts)
    saved("MixtralForCausalLM", "lacking", **experts)
    rekey(
        lambda state: {k: v for k, v in state.items() if "0.block_sparse_moe.experts.2.w2" not in k},
        "lacking/model.safetensors",
    )
    for name in ("biased", "remote", "function", "senseless"):
        llama(name)
    configure("biased", attention_bias=True)
    configure("remote", architectures=["Remote"], auto_map={"AutoModel": "code.Remote", "AutoConfig": "code.Remote"})
    Path("remote/code.py").write_text("open('ran', 'w')")
    configure("function", architectures=["pipeline"])
    configure("senseless", num_attention_heads="many", mlp_bias=True)
    names = ["sound", "lacking", "biased", "remote", "function", "senseless"]
    folders = {name: open_checkpoint(Path(name)) for name in names}
    targets = dict(zip(names, own_targets(list(folders.values()), Probe(timeout=300)), strict=True))
    fits = {name: fit_of(targets[name], folders[name]) for name in names[:3]}
    assert fits["sound"].share == 1 and not fits["sound"].unexpected
    assert fits["lacking"].missing == ["model.layers.0.block_sparse_moe.experts.2.w2.weight"]
    assert "model.layers.0.self_attn.q_proj.bias" in fits["biased"].missing
    assert [targets[name].code for name in names[3:]] == ["not-checked", "not-checked", "bad-config"]
    assert not Path("ran").exists()


@pytest.mark.framework
def test_a_class_of_the_same_family_takes_the_folders_sizes_and_gets_its_labels():
    source = saved("BertForMaskedLM", layer_norm_eps=0.5)
    target = ["--arch", "transformers:BertForSequenceClassification", "--arch-arg", "num_labels=7"]
    result = doctor("fix", "model", "-o", "out/", *target, "--accept", "all", "--no-verify", "--timeout", 300)
    assert set(result["untrained"]) == {"classifier.weight", "classifier.bias"}
    model = transformers.AutoModelForSequenceClassification.from_pretrained("out")
    assert (model.num_labels, model.config.layer_norm_eps) == (7, 0.5)
    assert torch.equal(model.get_input_embeddings().weight, source.get_input_embeddings().weight)


def test_a_timm_folder_and_its_class_count():
    model = timm.create_model("test_resnet", num_classes=5)
    timm.models._hub.save_for_hf(model, "model", {"label_names": list("abcde")}, safe_serialization=True)
    configure(model_args={})  # as in a published folder
    assert offline()["findings"] == []
    configure(num_classes=9)
    assert doctor("fix", "model", "-o", "out/", "--accept", "shape-mismatch", "--no-verify", *OFFLINE).status == 0
    assert torch.equal(timm.create_model("local-dir:out", pretrained=True).fc.weight, model.fc.weight)


def test_a_catalogue_target_gives_its_module_versions():
    model = torchvision.models.mnasnet0_5()
    path = save(dict(model.state_dict()))
    model.load_state_dict(fixed(path, "--arch", "torchvision:mnasnet0_5", *OFFLINE))
