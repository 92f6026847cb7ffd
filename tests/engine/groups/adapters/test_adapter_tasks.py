"""Averaging adapters, and loading them into live models."""

from functools import partial

import checkpoint_doctor
import peft
import pytest
import torch
from adapters import FILE, adapted, as_kohya, gap, llama, rewrite, saved_pair
from helpers import assert_same, doctor, fixed, load, save

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
MERGE = ("--arch", "base", "--accept", "lora-adapter")


def mean_of_merges(first, second, share=0.5):
    first, second = (dict(fixed(path, *MERGE)) for path in (first, second))
    return {key: share * value + (1 - share) * second[key] for key, value in first.items()}


@pytest.mark.framework
def test_the_mean_of_adapters_is_the_mean_of_their_products():
    saved_pair(modules_to_save=["lm_head"], rank_pattern={"v_proj": 2})
    adapted(seed=2, r=3, lora_alpha=5, use_rslora=True, modules_to_save=["lm_head"]).save_pretrained("second")
    result = doctor("average", "adapter", "second", "--share", 1, "--share", 3, "-o", "mean/", "--no-verify")
    assert result.codes() == {"adapter-rank"} and not result.status
    mean = peft.PeftModel.from_pretrained(llama(), "mean").merge_and_unload()
    torch.testing.assert_close(dict(mean.state_dict()), mean_of_merges("adapter", "second", 0.25))


def test_adapters_with_one_down_factor_keep_their_rank():
    saved_pair()
    adapted(lora_alpha=2).save_pretrained("second")
    rewrite(lambda state: {k: v + ("lora_B" in k) for k, v in state.items()}, "second/adapter_model.safetensors")
    assert not doctor("average", "adapter", "second", "-o", "mean/", "--no-verify").codes()
    torch.testing.assert_close(dict(fixed("mean", *MERGE)), mean_of_merges("adapter", "second"))


@pytest.mark.framework
def test_the_mean_of_a_kohya_file_and_pefts():
    saved_pair()
    save(as_kohya(peft.get_peft_model_state_dict(adapted(seed=2)), 3), "kohya.safetensors")
    assert doctor("average", "kohya.safetensors", "adapter", "-o", "mean.safetensors", "--no-verify").status == 0
    torch.testing.assert_close(dict(fixed("mean.safetensors", *MERGE)), mean_of_merges("kohya.safetensors", "adapter"))


def test_dora_is_averaged_only_once_merged():
    saved_pair(use_dora=True)
    adapted(seed=2, use_dora=True).save_pretrained("second")
    average = partial(doctor, "average", "adapter", "second", "-o", "mean.pt", "--no-verify")
    assert average().codes() == {"unsupported-adapter"}
    assert average(*MERGE).status == 0
    torch.testing.assert_close(dict(load("mean.pt")), mean_of_merges("adapter", "second"))


def test_load_into_a_plain_model_merges_once_accepted():
    expected, model = saved_pair(use_dora=True, modules_to_save=["lm_head"]), llama()
    with pytest.raises(checkpoint_doctor.CheckpointError, match="lora-adapter"):
        checkpoint_doctor.load_into(model, "adapter")
    report = checkpoint_doctor.load_into(model, "adapter", accept="all")
    assert gap(model, expected) < 1e-4 and not report.untrained


def test_a_tied_weight_is_merged_once_and_never_one_sidedly():
    tied = partial(llama, tie_word_embeddings=True)
    expected, model = saved_pair(tied, target_modules=["embed_tokens", "lm_head"], ensure_weight_tying=True), tied()
    rewrite(lambda state: {key: value for key, value in state.items() if "lora_" in key})
    checkpoint_doctor.load_into(model, "adapter", accept="all")
    assert gap(model, expected) < 1e-4
    saved_pair(tied, target_modules=["embed_tokens"])
    with pytest.raises(checkpoint_doctor.CheckpointError, match="ties"):
        checkpoint_doctor.load_into(tied(), "adapter", accept="all")


def test_a_refusal_leaves_the_model_untouched():
    saved_pair()
    rewrite(lambda state: {k: v * torch.nan if "1.self_attn.v" in k else v for k, v in state.items()})
    model = llama()
    with pytest.raises(checkpoint_doctor.CheckpointError, match="NaN"):
        checkpoint_doctor.load_into(model, "adapter", accept="all")
    assert_same(model.state_dict(), llama().state_dict())


@pytest.mark.parametrize(
    "options", [{"modules_to_save": ["lm_head"], "bias": "all"}, {"use_dora": True, "target_modules": ["embed_tokens"]}]
)
def test_load_into_a_peft_model_needs_no_review(options):
    expected, model = saved_pair(**options), adapted(seed=2, **options)
    report = checkpoint_doctor.load_into(model, "adapter")
    assert gap(model, expected) == 0 and not report.untrained
    model = adapted(llama(3), seed=2, **options)
    checkpoint_doctor.load_into(model, save(expected.state_dict()))
    assert gap(model, expected) == 0


def test_load_into_a_peft_model_with_another_alpha_or_other_names():
    expected = saved_pair()
    for path in ("adapter", save(as_kohya(load(FILE), 8), "kohya.safetensors")):
        model = adapted(seed=2, lora_alpha=1)
        with pytest.raises(checkpoint_doctor.CheckpointError, match="another scale"):
            checkpoint_doctor.load_into(model, path)
        checkpoint_doctor.load_into(model, path, accept="lora-adapter")
        assert gap(model, expected) < 1e-5


def test_load_into_the_active_adapter_of_a_transformers_model():
    expected, model = saved_pair(), llama()
    for name in ("first", "second"):
        model.add_adapter(peft.LoraConfig(r=4, lora_alpha=8, target_modules=["q_proj", "v_proj"]), name)
    checkpoint_doctor.load_into(model, "adapter")
    assert gap(model, expected) == 0
    model.set_adapter("first")
    assert gap(model, llama()) == 0
