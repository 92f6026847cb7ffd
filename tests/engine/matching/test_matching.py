"""Renamed, fused and transposed layers. The judge is the model's output, since a strict load passes a swap."""

import re

import pytest
import timm
import torch
import torchvision
import transformers
from hand_written import box
from helpers import arch, assert_same, doctor, fixed, refused, save
from models import Net, Tied, Transformer, trained
from samples import write_flax
from torch import nn

IDS = torch.arange(12).reshape(2, 6)
STACKED = ("--accept", "unconfirmed-layout")


def moved(state, model, *words, source="in.safetensors"):
    """Into `model`, from a file that has no order and a target that has no layer types."""
    target = save(model.state_dict(), "target.pt")
    state = {key: value.contiguous().clone() for key, value in state.items()}
    model.load_state_dict(fixed(save(state, source), "--arch", target, "--accept", "renamed-keys", *words))
    return model.eval()


def renamed(state, **words):
    pattern = "|".join(rf"\b{word}\b" for word in words)
    return {re.sub(pattern, lambda match: words[match[0]], key): value for key, value in state.items()}


def close(a, b):
    torch.testing.assert_close(a, b, atol=1e-4, rtol=1e-4)


def test_role_words_decide_among_equal_shapes():
    model = trained(Transformer())
    state = renamed(model.state_dict(), blocks="encoder.layer", query="wq", key="wk", value="wv", out="wo", norm="ln")
    close(moved(state, Transformer())(IDS), model(IDS))
    assert refused("in.safetensors", "--arch", "target.pt").finding("renamed-keys")["fix"]["safety"] == "review"


@pytest.mark.framework
def test_what_the_evidence_does_not_decide_stays_unmatched():
    state = renamed(trained(Transformer()).state_dict(), query="zz", key="mm", value="aa")
    result = refused(save(state, "in.safetensors"), *arch("Transformer"), "--accept", "all")
    assert "blocks.0.attn.zz.weight" in result.finding("unexpected-keys")["keys"]


def test_order_decides_where_the_file_really_has_one():
    model = trained(Transformer())
    state = renamed(model.state_dict(), query="zz", key="mm", value="aa")
    close(moved(state, Transformer(), "--accept", "unconfirmed-order", source="in.pt")(IDS), model(IDS))


@pytest.mark.parametrize("fused", [False, True])
def test_fused_and_split_projections(fused):
    model = trained(Transformer(fused))
    close(moved(model.state_dict(), Transformer(not fused), *STACKED)(IDS), model(IDS))


@pytest.mark.framework
def test_square_matrices_follow_their_transposed_siblings():
    model = trained(Transformer())
    state = {k: v.T if v.ndim == 2 and k.startswith("blocks") else v for k, v in model.state_dict().items()}
    assert_same(fixed(save(state), *arch("Transformer"), "--accept", "transposed"), model.state_dict())


def test_a_shifted_sequential():
    model, x = nn.Sequential(*(nn.Linear(4, 4) for _ in range(3))), torch.randn(4)
    spaced = nn.Sequential(nn.Linear(4, 4), nn.Dropout(), nn.Linear(4, 4), nn.Dropout(), nn.Linear(4, 4))
    close(moved(model.state_dict(), spaced)(x), model(x))


@pytest.mark.parametrize("order", [1, -1])
def test_both_spellings_of_weight_norm(order):
    norms = (nn.utils.weight_norm, nn.utils.parametrizations.weight_norm)[::order]
    model, other = (nn.Sequential(norm(nn.Conv1d(2, 3, 3))) for norm in norms)
    close(moved(trained(model).state_dict(), other)(x := torch.randn(2, 9)), model(x))


def test_resnet_from_transformers_to_torchvision():
    config = transformers.ResNetConfig(depths=[2] * 4, hidden_sizes=[64, 128, 256, 512], layer_type="basic")
    model, x = trained(transformers.ResNetForImageClassification(config)), torch.randn(1, 3, 64, 64)
    close(moved(model.state_dict(), torchvision.models.resnet18(num_classes=2))(x), model(x).logits)


def test_vit_from_timm_to_transformers():
    model = trained(timm.models.VisionTransformer(32, 8, num_classes=2, embed_dim=24, depth=3, num_heads=2))
    sizes = {"hidden_size": 24, "num_hidden_layers": 3, "num_attention_heads": 2, "intermediate_size": 96}
    config = transformers.ViTConfig(image_size=32, patch_size=8, layer_norm_eps=1e-6, **sizes)
    other = moved(model.state_dict(), transformers.ViTForImageClassification(config), *STACKED)
    close(other(x := torch.randn(1, 3, 32, 32)).logits, model(x))


def test_swin_whose_downsampling_belongs_to_the_next_stage():
    sizes = {"embed_dim": 8, "depths": [1, 1, 1], "num_heads": [1, 2, 2], "window_size": 2}
    model = trained(transformers.SwinForImageClassification(transformers.SwinConfig(image_size=32, **sizes)))
    other = moved(model.state_dict(), timm.models.SwinTransformer(32, num_classes=2, **sizes), *STACKED)
    close(other(x := torch.randn(1, 3, 32, 32)), model(x).logits)


def test_a_buffer_beside_layers_follows_them():
    def swin():
        return torchvision.models.SwinTransformer([4, 4], 8, [2, 2], [1, 2], [2, 2], num_classes=3)

    state = trained(swin()).state_dict()
    assert "features.1.0.attn.relative_position_index" in state
    assert_same(moved(renamed(state, features="body", attn="attention"), swin()).state_dict(), state)


def test_regnet_whose_layers_are_lettered():
    model = trained(timm.create_model("regnety_004"))
    other = moved(model.state_dict(), torchvision.models.regnet_y_400mf())
    assert torch.equal(other(x := torch.randn(1, 3, 32, 32)), model(x))
    assert_same(moved(other.state_dict(), timm.create_model("regnety_004")).state_dict(), model.state_dict())


def test_resnet_under_caffes_names():
    def caffe(key):
        found = re.fullmatch(r"layer(\d)\.(\d)\.(conv|bn|downsample\.)(\d)\.(\w+)", key)
        if not found:
            return key
        stage, block, kind, number, name = found.groups()
        branch = "1" if kind == "downsample." else "2" + " abc"[int(number)]
        kind = "bn" if kind == "bn" or (branch, number) == ("1", "1") else "res"
        return f"{kind}{int(stage) + 1}{'abcdef'[int(block)]}_branch{branch}.{name}"

    state = trained(torchvision.models.resnet50()).state_dict()
    other = moved({caffe(key): value for key, value in state.items()}, torchvision.models.resnet50())
    assert_same(other.state_dict(), state)


@pytest.mark.parametrize("letters", ["ed", "ca", "qkv"])
def test_letters_that_do_not_count_give_no_order(letters):
    model = nn.Sequential(*(nn.Linear(4, 4) for _ in letters))
    state = {f"{letters[int(key[0])]}{key[1:]}": value for key, value in model.state_dict().items()}
    result = refused(save(state, "in.safetensors"), "--arch", save(model.state_dict()), "--accept", "renamed-keys")
    assert set(result.finding("unexpected-keys")["keys"]) == set(state)


def test_llama_to_phi3_fuses_unequal_parts():
    sizes = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 4, "num_key_value_heads": 2}
    sizes |= {"intermediate_size": 24, "vocab_size": 30, "rms_norm_eps": 1e-5, "pad_token_id": 0}
    model = trained(transformers.LlamaForCausalLM(transformers.LlamaConfig(**sizes)))
    other = moved(model.state_dict(), transformers.Phi3ForCausalLM(transformers.Phi3Config(**sizes)))
    close(other(IDS).logits, model(IDS).logits)


def test_flax_kernels_are_turned():
    model = trained(nn.Sequential(nn.Conv2d(2, 4, 3), nn.Flatten(), nn.Linear(4, 4)))
    arrays = {"Conv_0/kernel": model[0].weight.permute(2, 3, 1, 0), "Conv_0/bias": model[0].bias}
    arrays |= {"Dense_0/kernel": model[2].weight.T, "Dense_0/bias": model[2].bias}
    write_flax("in.msgpack", {name: value.detach().numpy() for name, value in arrays.items()})
    assert_same(fixed("in.msgpack", "--arch", save(model.state_dict()), "--accept", "all"), model.state_dict())


@pytest.mark.framework
def test_stale_buffers_are_safe_to_fix(state):
    old = {key: value for key, value in state.items() if "num_batches" not in key}
    out = fixed(save(old | {"embeddings.position_ids": torch.arange(4)[None]}), *arch("Net"))
    Net().load_state_dict(out)
    assert_same({key: out[key] for key in old}, old)


@pytest.mark.framework
def test_a_tied_copy_that_was_left_out_is_restored():
    state = Tied().state_dict()
    assert_same(fixed(save({k: v for k, v in state.items() if k != "head.weight"}), *arch("Tied")), state)


@pytest.mark.framework
def test_tied_weights_in_conflict_need_a_choice():
    state = Tied().state_dict() | {"head.weight": torch.randn(20, 6)}
    assert refused(save(state), *arch("Tied"), "--accept", "all").codes() == {"tied-conflict"}
    out = fixed("in.pt", *arch("Tied"), "--keep-tied", "head.weight")
    assert torch.equal(out["embed.weight"], state["head.weight"])


def test_ema_under_a_prefix_is_not_picked_unasked(state):
    ema = trained().state_dict()
    both = {f"{name}.{key}": value for name, one in (("model", state), ("ema", ema)) for key, value in one.items()}
    target = ["--arch", save(state, "target.pt")]
    assert refused(save(both), *target, "--accept", "all").codes() == {"several-weight-sets"}
    assert_same(fixed("in.pt", *target, "--weights", "ema"), ema)


def test_a_lora_adapter_is_explained(state):
    path = save({f"base_model.model.fc.lora_{side}.weight": torch.randn(8, 8) for side in "AB"})
    result = doctor("diagnose", path, "--arch", save(state, "target.pt"))
    assert "adapter" in result.finding("wrong-architecture")["message"]


@pytest.mark.parametrize("source", ["in.pt", "in.safetensors"])
def test_the_last_layer_of_a_deeper_head_is_not_taken_for_a_trained_head(source):
    deeper = box(body=nn.Linear(4, 8), fc=nn.Sequential(nn.Linear(8, 8), nn.ReLU(), nn.Linear(8, 3)))
    target = save(box(body=nn.Linear(4, 8), fc=nn.Linear(8, 3)).state_dict(), "target.pt")
    result = doctor("diagnose", save(deeper.state_dict(), source), "--arch", target)
    assert result.codes() == {"missing-keys", "unexpected-keys"}
    assert "fc.weight" in result.finding("missing-keys")["keys"]


def test_a_bare_matrix_becomes_the_linear_layer_that_replaced_it():
    def layer(inputs, outputs):
        return box(lin=nn.Linear(inputs, outputs, bias=False), bias=nn.Parameter(torch.randn(outputs)))

    def graph():
        return box(conv1=layer(5, 8), conv2=layer(8, 8), fc=nn.Linear(8, 2))

    state = graph().state_dict()
    old = {key.replace(".lin.", "."): value.T if ".lin." in key else value for key, value in state.items()}
    assert_same(moved(old, graph()).state_dict(), state)


def test_the_evidence_shows_indices_that_change():
    blocks = {f"old.{number + 1}.weight": torch.randn(4, 4) for number in range(2)}
    target = save({f"new.{number}.weight": torch.randn(4, 4) for number in range(2)}, "target.pt")
    (line,) = doctor("diagnose", save(blocks), "--arch", target).finding("renamed-keys")["fix"]["evidence"]
    assert "1 → 0, 2 → 1" in line


@pytest.mark.parametrize("trailing", [0, 3])
def test_a_table_of_relative_position_biases_is_resampled(trailing):
    key, others = "attn.relative_position_bias_table", nn.Linear(4, 4).state_dict()
    ramp = torch.arange(5.0).repeat(5)[:, None].expand(25, 2)
    table = torch.cat([ramp, torch.full((trailing, 2), 9.0)])
    target = save({key: torch.zeros(81 + trailing, 2), **others}, "target.pt")
    out = fixed(save({key: table, **others}), "--arch", target, "--accept", "shape-mismatch")[key]
    grid = out[:81, 0].reshape(9, 9)
    assert torch.equal(out[81:], table[25:]) and (grid.diff() > 0).all()
    close(grid[:, 4], torch.full((9,), 2.0))
