"""The names of PEFT, diffusers and kohya, judged by the loaders of peft and diffusers."""

import diffusers
import peft
import pytest
import torch
from adapters import FILE, adapted, as_kohya, gap, holding, llama, randomised, saved_pair
from helpers import assert_same, doctor, fixed, load, prefixed, refused, save

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
ALL = ("--accept", "all")
PIPELINE = diffusers.loaders.StableDiffusionLoraLoaderMixin
ATTENTION = ["to_q", "to_k", "to_out.0"]


def unet():
    torch.manual_seed(0)
    return diffusers.UNet2DConditionModel(
        block_out_channels=(8, 8),
        layers_per_block=1,
        down_block_types=("CrossAttnDownBlock2D", "DownBlock2D"),
        up_block_types=("UpBlock2D", "CrossAttnUpBlock2D"),
        cross_attention_dim=6,
        attention_head_dim=2,
        norm_num_groups=2,
    ).eval()


@torch.no_grad()
def image(model):
    torch.manual_seed(0)
    return model(torch.randn(1, 4, 8, 8), 3, torch.randn(1, 2, 6)).sample


def loaded_by_diffusers(path):
    model = unet()
    state, alphas, metadata = PIPELINE.lora_state_dict(
        ".", weight_name=path, unet_config=model.config, return_lora_metadata=True
    )
    PIPELINE.load_lora_into_unet(state, alphas, model, metadata=metadata)
    return model


def assert_alike(first, second):
    assert torch.allclose(image(first), image(second), atol=1e-4)
    assert not torch.allclose(image(first), image(unet()), atol=1e-2)


def unet_with_lora(targets=ATTENTION, **options):
    unet().save_pretrained("unet")
    model = unet()
    model.add_adapter(peft.LoraConfig(r=2, lora_alpha=6, target_modules=targets, **options))
    return randomised(model, 1), peft.get_peft_model_state_dict(model)


def merged(path, *words):
    return holding(unet(), fixed(path, "--arch", "unet", *ALL, *words))


@pytest.mark.framework
def test_a_diffusers_file_states_its_alpha_inside():
    model, state = unet_with_lora(alpha_pattern={"to_k": 1})
    PIPELINE.save_lora_weights(".", state, unet_lora_adapter_metadata=model.peft_config["default"].to_dict())
    assert_alike(merged("pytorch_lora_weights.safetensors"), model)


@pytest.mark.parametrize("age", ["peft", "lora", "processor"])
def test_older_diffusers_files_state_none(age):
    model, state = unet_with_lora()
    if age != "peft":
        state = {k.replace("lora_A", "lora.down").replace("lora_B", "lora.up"): v for k, v in state.items()}
    if age == "processor":
        state = {k.replace(".0.lora.", ".lora.").replace(".to_", ".processor.to_"): v for k, v in state.items()}
        state = {key.replace(".lora.", "_lora."): value for key, value in state.items()}
    path = save(prefixed(state, "unet."), "old.safetensors")
    assert refused(path, "--arch", "unet", *ALL).codes() == {"missing-alpha"}
    assert_alike(merged(path, "--lora-alpha", 6), model)


@pytest.mark.framework
def test_a_kohya_file_with_layers_for_the_text_encoder():
    model, state = unet_with_lora([*ATTENTION, "conv1", "proj_in"])
    kohya = as_kohya(state, 6)
    assert_alike(loaded_by_diffusers(str(save(kohya, "kohya.safetensors"))), model)
    text = as_kohya(peft.get_peft_model_state_dict(adapted()), 8, "lora_te_")
    save(kohya | text, "kohya.safetensors")
    result = doctor("fix", "kohya.safetensors", "-o", "out.pt", "--no-verify", "--arch", "unet", *ALL)
    assert_alike(holding(unet(), load("out.pt")), model)
    assert {entry["name"] for entry in result["left_out"]} == {*text, "config.json"}
    llama().save_pretrained("text_encoder")
    assert gap(holding(llama(5), fixed("kohya.safetensors", "--arch", "text_encoder", *ALL)), adapted()) < 1e-4


ORIGINAL = {
    "input_blocks.0.0": "conv_in",
    "input_blocks.1.0.in_layers.2": "down_blocks.0.resnets.0.conv1",
    "input_blocks.1.0.emb_layers.1": "down_blocks.0.resnets.0.time_emb_proj",
    "input_blocks.1.1.transformer_blocks.0.attn2.to_k": "down_blocks.0.attentions.0.transformer_blocks.0.attn2.to_k",
    "input_blocks.2.0.op": "down_blocks.0.downsamplers.0.conv",
    "middle_block.1.proj_in": "mid_block.attentions.0.proj_in",
    "middle_block.2.out_layers.3": "mid_block.resnets.1.conv2",
    "output_blocks.1.0.skip_connection": "up_blocks.0.resnets.1.conv_shortcut",
    "output_blocks.1.1.conv": "up_blocks.0.upsamplers.0.conv",
    "output_blocks.3.1.transformer_blocks.0.ff.net.2": "up_blocks.1.attentions.1.transformer_blocks.0.ff.net.2",
}


@pytest.mark.framework
def test_the_original_names_of_the_unet_in_the_adapter_or_in_the_base():
    model, state = unet_with_lora(list(ORIGINAL.values()))
    sides = ("lora_A.weight", "lora_B.weight")
    original = {f"{old}.{side}": state[f"{new}.{side}"] for old, new in ORIGINAL.items() for side in sides}
    assert_alike(merged(save(as_kohya(original, 6), "sdxl.safetensors")), model)
    plain, expected = unet().state_dict(), load("out.pt")
    single = {f"model.diffusion_model.{old}.weight": plain[f"{new}.weight"] for old, new in ORIGINAL.items()}
    save(single, "single.safetensors")
    for path in ("sdxl.safetensors", save(as_kohya(state, 6), "sd1.safetensors")):
        out = fixed(path, "--arch", "single.safetensors", *ALL)
        assert_same(
            out, {f"model.diffusion_model.{old}.weight": expected[f"{new}.weight"] for old, new in ORIGINAL.items()}
        )


def test_kohya_to_peft_keeps_the_scale():
    model = saved_pair()
    state = load(FILE)
    assert_same(fixed(save(as_kohya(state, 8), "same.safetensors"), "--arch", "adapter", *ALL), state)
    halved = {key: value / 2 if "lora_B" in key else value for key, value in state.items()}
    save(as_kohya(halved, 16), "kohya.safetensors")
    assert refused("kohya.safetensors", "--arch", "adapter").finding("lora-adapter")["fix"]["safety"] == "review"
    assert doctor("fix", "kohya.safetensors", "-o", "out/", "--no-verify", "--arch", "adapter", *ALL).status == 0
    assert gap(peft.PeftModel.from_pretrained(llama(), "out"), model) < 1e-5


@pytest.mark.framework
@pytest.mark.parametrize("kind", ["kohya", "diffusers", "diffusers with a config"])
def test_peft_to_the_others(kind):
    model = adapted(unet(), target_modules=ATTENTION, r=2, lora_alpha=3, use_rslora=True)
    model.save_pretrained("adapter")
    other, state = unet_with_lora()
    if kind == "kohya":
        save(as_kohya(state, 1), "like.safetensors")
    else:
        config = other.peft_config["default"].to_dict() if "config" in kind else None
        PIPELINE.save_lora_weights(".", state, weight_name="like.safetensors", unet_lora_adapter_metadata=config)
    out = fixed("adapter", "--arch", "like.safetensors", *ALL, out="out.safetensors")
    assert out.keys() == load("like.safetensors").keys()
    assert_alike(loaded_by_diffusers("out.safetensors"), model)
    assert_alike(merged("out.safetensors"), model)


def test_an_adapter_is_taken_out_of_a_whole_state_dict():
    model = saved_pair(modules_to_save=["lm_head"])
    assert_same(fixed(save(model.state_dict(), "adapter/full.pt"), "--arch", "adapter", *ALL), load(FILE))


def test_another_rank_does_not_fit_a_config():
    saved_pair()
    adapted(r=2).save_pretrained("other")
    assert "rank 2" in refused("other", "--arch", "adapter", *ALL).finding("wrong-architecture")["message"]


@pytest.mark.framework
@pytest.mark.parametrize("extra, named", [("hada_w1_a", "LoHa"), ("lora_mid.weight", "Tucker"), ("diff_b", "diff_b")])
def test_kohya_tensors_that_are_not_understood(extra, named):
    saved_pair()
    kohya = as_kohya(load(FILE), 8) | {f"lora_unet_model_layers_0_self_attn_q_proj.{extra}": torch.ones(4, 4)}
    assert named in refused(save(kohya, "kohya.safetensors"), "--arch", "base", *ALL).text
