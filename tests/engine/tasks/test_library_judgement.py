"""The library that reads a source judges each export whose values or config were changed."""

import runpy
from functools import partial
from pathlib import Path

import pytest
import transformers
from adapters import adapted, gpt2, llama, saved_pair
from checkpoint_doctor.engine.groups import weight_norm
from checkpoint_doctor.engine.groups.adapters import averaging, layout
from checkpoint_doctor.engine.tasks.judging import models
from helpers import doctor, save
from torch import nn

pytestmark = pytest.mark.framework
MERGE = ("fix", "adapter", "--arch", "base", "--accept", "all")
OWN_FORMULA = """
import torch
from torch import nn

class Gain(nn.Module):
    def forward(self, gain, weight):
        return gain * weight

    def right_inverse(self, weight):
        return torch.rand(len(weight), 1) + 1, weight

def Plain():
    return nn.Sequential(nn.Linear(6, 8), nn.ReLU(), nn.Linear(8, 3))

def Scaled():
    model = Plain()
    nn.utils.parametrize.register_parametrization(model[0], "weight", Gain())
    return model
"""


def assert_discarded(result, out="out"):
    assert result.status == 1 and not Path(out).exists()
    return result.finding("outputs-differ")


@pytest.mark.framework
def test_a_merge_in_half_precision_gives_the_outputs_of_peft():
    saved_pair(lambda: llama(tie_word_embeddings=True).bfloat16(), target_modules=["q_proj", "embed_tokens"])
    assert {"same-outputs", "from-pretrained"} <= set(doctor(*MERGE, "-o", "out/")["proof"]["checks"])


@pytest.mark.framework
def test_a_merge_that_is_made_wrong_on_purpose_is_discarded(monkeypatch):
    saved_pair(gpt2, target_modules=["attn.c_proj"])
    monkeypatch.setattr(layout.Orientations, "is_transposed", lambda *arguments: False)
    finding = assert_discarded(doctor(*MERGE, "-o", "out.safetensors"), "out.safetensors")
    assert finding["keys"][0] == "transformer.h.0.attn.c_proj.weight"


@pytest.mark.framework
def test_a_model_that_is_too_large_is_compared_in_its_first_block(monkeypatch):
    whole = saved_pair(partial(llama, num_hidden_layers=3)).unload().num_parameters()
    monkeypatch.setattr(models, "memory_shortfall", lambda count: "it is too large" if count >= whole else None)
    proof = doctor(*MERGE, "-o", "out/")["proof"]
    assert "same-first-block" in proof["checks"] and "same-outputs" not in proof["checks"]
    assert "Only its first block" in proof["message"]


@pytest.mark.framework
def test_a_dequantized_gpt2_gives_the_outputs_of_bitsandbytes():
    gpt2().save_pretrained("float")
    settings = transformers.BitsAndBytesConfig(load_in_8bit=True)
    model = transformers.GPT2LMHeadModel.from_pretrained("float", quantization_config=settings, device_map="cpu")
    model.save_pretrained("int8")
    assert "same-outputs" in doctor("fix", "int8", "--dtype", "float32", "-o", "out/")["proof"]["checks"]


@pytest.mark.framework
def test_the_same_keys_under_another_config_are_exported_only_if_the_difference_is_accepted():
    llama().save_pretrained("source")
    llama(hidden_act="relu").config.save_pretrained("target")
    words = ("fix", "source", "--arch", "target/config.json", "-o", "out/")
    assert "different models" in assert_discarded(doctor(*words, "--accept", "all"))["message"]
    proof = doctor(*words, "--accept", "outputs-differ")["proof"]
    assert "does not compute" in proof["message"] and "same-outputs" not in proof["checks"]


@pytest.mark.framework
@pytest.mark.parametrize("activation", ["silu", "relu"])
def test_a_model_with_a_new_head_is_compared_up_to_that_head(activation):
    llama().save_pretrained("source")
    config = llama(hidden_act=activation, pad_token_id=0).config
    config.architectures = ["LlamaForSequenceClassification"]
    config.save_pretrained("target")
    result = doctor("fix", "source", "--arch", "target/config.json", "--accept", "all", "-o", "out/")
    if activation == "silu":
        assert "up to the head" in result["proof"]["message"]
    else:
        assert_discarded(result)


@pytest.mark.framework
def test_a_mean_of_adapters_is_judged_with_the_config_that_is_written_for_it(monkeypatch):
    adapted(seed=1, rank_pattern={"v_proj": 2}).save_pretrained("first")
    adapted(seed=2, use_rslora=True).save_pretrained("second")
    assert "same-weights" in doctor("average", "first", "second", "-o", "mean/")["proof"]["checks"]
    monkeypatch.setattr(averaging, "adapter_scale", lambda *arguments: 2.0)
    assert_discarded(doctor("average", "first", "second", "-o", "out/"))


@pytest.mark.framework
def test_a_source_model_shows_that_a_parametrization_of_its_own_is_not_weight_norm():
    Path("nets.py").write_text(OWN_FORMULA)
    save(runpy.run_path("nets.py")["Scaled"]().state_dict())
    both = ("--arch", "nets.py:Plain", "--source-arch", "nets.py:Scaled")
    assert_discarded(doctor("fix", "in.pt", *both, "--accept", "all", "-o", "out.pt"), "out.pt")


@pytest.mark.framework
def test_folds_are_judged_by_torchs_own_reparametrizations(monkeypatch):
    model = nn.Sequential(
        nn.utils.parametrizations.weight_norm(nn.Conv1d(2, 3, 4), dim=2),
        nn.utils.parametrizations.spectral_norm(nn.Linear(4, 4), dim=1),
        nn.utils.weight_norm(nn.Linear(4, 1), dim=None),
    )
    save(model.state_dict())
    words = ("fix", "in.pt", "--accept", "reparametrized", "-o")
    assert "same-weights" in doctor(*words, "plain.pt")["proof"]["checks"]
    norms = weight_norm._norms
    monkeypatch.setattr(weight_norm, "_norms", lambda *arguments: 2 * norms(*arguments))
    assert_discarded(doctor(*words, "out.pt"), "out.pt")
