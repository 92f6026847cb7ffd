"""Heads, vocabularies, channels and position tables."""

import json
from pathlib import Path

import pytest
import timm
import torch
import transformers
from helpers import arch, assert_same, doctor, fixed, load, refused, save
from models import Net, Tied, trained

SIZES = {"hidden_size": 64, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 8, "vocab_size": 30}
TABLE = "embeddings.position_embeddings.weight"


@pytest.mark.framework
def test_the_argument_is_advised_before_a_new_head():
    state = trained(Net(classes=7)).state_dict()
    assert "with classes=7" in refused(save(state), *arch("Net")).finding("shape-mismatch")["message"]
    result = doctor("fix", "in.pt", "-o", "out.pt", *arch("Net"), "--accept", "shape-mismatch")
    assert list(result["untrained"]) == ["fc.weight", "fc.bias"] and result["proof"]["level"] == "strict-load"
    assert_same(load("out.pt")["conv.weight"], state["conv.weight"])


@pytest.mark.framework
def test_missing_tensors_start_by_layer_type_and_from_a_fixed_seed(state):
    first, second = (fixed(save(state), *arch("Wider"), "--accept", "missing-keys") for _ in range(2))
    assert_same(first, second)
    assert first["extra.1.weight"].tolist() == [1, 1, 1] and not first["extra.1.bias"].any()
    assert 0 < first["extra.0.weight"].abs().max() <= 8**-0.5


@pytest.mark.framework
def test_a_vocabulary_grows_with_its_tied_head():
    state = Tied(words=15).state_dict()
    out = fixed(save(state), *arch("Tied"), "--accept", "shape-mismatch")
    assert torch.equal(out["embed.weight"][:15], state["embed.weight"])
    assert torch.equal(out["head.weight"], out["embed.weight"]) and len(out["head.weight"]) == 20


@pytest.mark.parametrize("channels", [1, 5])
def test_input_channels_as_timm_adapts_them(state, channels):
    out = fixed(save(state), "--arch", save(Net(channels=channels).state_dict(), "t.pt"), "--accept", "all")
    torch.testing.assert_close(out["conv.weight"], timm.models.adapt_input_conv(channels, state["conv.weight"]))


@pytest.mark.parametrize("size", [24, 80])
@pytest.mark.parametrize("registers", [0, 2])
def test_a_vit_grid_is_resampled_as_timm_does(size, registers):
    def state_for(size):
        return timm.models.VisionTransformer(size, 8, embed_dim=12, depth=1, reg_tokens=registers).state_dict()

    out = fixed(save(state := state_for(48)), "--arch", save(state_for(size), "t.pt"), "--accept", "shape-mismatch")
    expected = timm.layers.resample_abs_pos_embed(state["pos_embed"], [size // 8] * 2, None, 1 + registers)
    torch.testing.assert_close(out["pos_embed"], expected)


def test_positions_grow_with_their_buffer_by_the_configs_spread():
    config = transformers.BertConfig(max_position_embeddings=20, initializer_range=0.5, **SIZES)
    config.save_pretrained("model")
    state = transformers.BertModel(config).state_dict() | {"embeddings.position_ids": torch.arange(20)[None]}
    Path("longer").mkdir()
    out = fixed(save(state, "model/pytorch_model.bin"), "--extend-positions", 333, out="longer/pytorch_model.bin")
    assert torch.equal(out[TABLE][:20], state[TABLE]) and out[TABLE][20:].std() == pytest.approx(0.5, rel=0.05)
    assert torch.equal(out["embeddings.position_ids"], torch.arange(333)[None])
    assert json.loads(Path("longer/config.json").read_text())["max_position_embeddings"] == 333


@pytest.mark.parametrize("method", ["random", "copy", "interpolate"])
def test_roberta_gets_exactly_the_usable_length(method):
    model = transformers.RobertaModel(transformers.RobertaConfig(max_position_embeddings=12, **SIZES))
    model.save_pretrained("model")
    Path("longer").mkdir()
    words = ["--extend-positions", 25, "--new-positions", method]
    old, new = model.state_dict()[TABLE], fixed("model", *words, out="longer/model.safetensors")[TABLE]
    assert transformers.RobertaModel.from_pretrained("longer")(torch.full((1, 25), 5))[0].shape[1] == 25
    assert len(new) == 27 and torch.equal(new[:2], old[:2])
    if method == "interpolate":
        expected = torch.nn.functional.interpolate(old[2:].T[None], 25, mode="linear", align_corners=True)[0].T
        torch.testing.assert_close(new[2:], expected)
    else:
        assert torch.equal(new[:12], old) and torch.equal(new[12:22], old[2:]) == (method == "copy")


def test_a_model_without_a_table_is_told_so(state):
    assert refused(save(state), "--extend-positions", 99).codes() == {"extend-positions"}
