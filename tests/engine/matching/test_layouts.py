"""Layouts that load either way. The judge is the model's output."""

import pickle
import random
from pathlib import Path

import gguf
import h5py
import pytest
import torch
import transformers
from checkpoint_doctor.engine.checks.context import Options
from checkpoint_doctor.engine.checks.diagnosis import diagnose, edits_of
from checkpoint_doctor.engine.core.architecture import Architecture
from checkpoint_doctor.engine.edits.base import apply_edits
from checkpoint_doctor.engine.edits.guesses import GUESS_CODES
from checkpoint_doctor.engine.edits.recipe import read_recipe, recipe_text
from checkpoint_doctor.engine.formats.opening import open_checkpoint
from checkpoint_doctor.engine.matching.pair_edits import edits_for
from checkpoint_doctor.engine.probe.child.hints import order_of_use
from checkpoint_doctor.engine.probe.child.layout import describe
from helpers import assert_same, doctor, fixed, refused, save
from torch import nn

IDS = torch.arange(3, 21).reshape(2, 9)
SIZES = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4, "intermediate_size": 24}
SIZES |= {"vocab_size": 30, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
META_NAMES = {
    "model.embed_tokens": "tok_embeddings",
    "model.": "",
    "lm_head": "output",
    "input_layernorm": "attention_norm",
    "post_attention_layernorm": "ffn_norm",
    **{f"self_attn.{letter}_proj": f"attention.w{letter}" for letter in "qkvo"},
    **{f"mlp.{name}_proj": f"feed_forward.w{n}" for n, name in enumerate(("gate", "down", "up"), 1)},
}


@pytest.fixture(autouse=True)
def no_gradients():
    with torch.no_grad():
        yield


def randomised(model):
    for parameter in model.parameters():
        parameter.normal_(0, 0.3)
    return model.eval()


def language_model(name, **settings):
    model_class = getattr(transformers, f"{name}ForCausalLM", None) or getattr(transformers, f"{name}LMHeadModel")
    return randomised(model_class(model_class.config_class(**SIZES | settings)))


def container(**children):
    module = nn.Module()
    for name, child in children.items():
        setattr(module, name, child)
    return module


def diagnosed(path, model, **layout):
    target = Architecture.from_layout("model", describe(model) | layout, None)
    options = Options(accept=("renamed-keys", "transposed", "folded-batchnorm", *GUESS_CODES))
    return diagnose(open_checkpoint(Path(path)), target, options), target


def state_of(checkpoint):
    tensors = checkpoint.weights.tensors
    return {key: torch.tensor(tensor.values()).reshape(tensor.shape) for key, tensor in tensors.items()}


def convert(path, model, warnings=(), **layout):
    """Into `model`, by way of a saved recipe; a second diagnosis must find nothing more to do."""
    diagnosis, target = diagnosed(path, model, **layout)
    assert not diagnosis.blocking, [finding.message for finding in diagnosis.blocking]
    assert [finding.code for finding in diagnosis.findings if finding.withdrawn_by_run] == list(warnings)
    Path("recipe.json").write_text(recipe_text(edits_of(diagnosis.steps)))
    converted = apply_edits(open_checkpoint(Path(path)), read_recipe(Path("recipe.json")))
    assert not diagnose(converted, target).errors
    model.load_state_dict(state_of(converted))
    return model.eval()


def close(a, b):
    torch.testing.assert_close(a, b, atol=1e-4, rtol=1e-4)


def renamed(key, names):
    for old, new in names.items():
        key = key.replace(old, new)
    return key


def with_neighbouring_pairs(model):
    """Its weights, with the rows of query and key in Meta's order."""
    return {
        key: value.unflatten(0, (-1, 2, 4)).transpose(1, 2).flatten(0, 2) if key[-13:-7] in "q_proj k_proj" else value
        for key, value in model.state_dict().items()
    }


def as_meta(model):
    return {renamed(key, META_NAMES): value.clone() for key, value in with_neighbouring_pairs(model).items()}


def write_gguf(state, architecture):
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH[architecture.upper()], 2)
    writer = gguf.GGUFWriter("in.gguf", architecture)
    writer.add_head_count(4)
    for key, value in state.items():
        if name := names.get_name(key, (".weight", ".bias")):
            writer.add_tensor(name, value.numpy())
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return "in.gguf"


@pytest.mark.parametrize("target", ["Llama", "Phi3"])
@pytest.mark.parametrize("source", ["in.pt", "in.safetensors", "in.gguf"])
def test_rotary_rows_of_meta_and_gguf(source, target):
    settings = {"num_key_value_heads": 2, "rms_norm_eps": 1e-5}
    model = language_model("Llama", **settings)
    path = write_gguf(with_neighbouring_pairs(model), "llama") if "gguf" in source else save(as_meta(model), source)
    close(convert(path, language_model(target, **settings))(IDS).logits, model(IDS).logits)


def test_gemmas_gguf_keeps_its_rows_and_adds_one_to_its_norms():
    settings = {"num_key_value_heads": 2, "head_dim": 8}
    model = language_model("Gemma2", **settings)
    state = {key: value + 1 if "norm" in key else value for key, value in model.named_parameters()}
    close(convert(write_gguf(state, "gemma2"), language_model("Gemma2", **settings))(IDS).logits, model(IDS).logits)


def test_an_unknown_head_size_is_asked_for():
    model = language_model("Llama", num_key_value_heads=2)
    target = save(model.state_dict(), "target.pt")
    assert "unknown-row-order" in refused(save(as_meta(model)), "--arch", target, "--accept", "all").codes("error")


def test_an_unknown_rotary_order_is_a_choice():
    model = language_model("Llama", num_key_value_heads=2)
    for layer in model.model.layers:
        layer.attention = layer.self_attn
        del layer.self_attn
    diagnosis, _ = diagnosed(save(as_meta(language_model("Llama", num_key_value_heads=2))), model)
    (question,) = diagnosis.blocking
    keep, reorder = (state_of(apply_edits(diagnosis.fixed, fix.edits)) for fix in question.choices)
    key = "model.layers.0.attention.q_proj.weight"
    assert torch.equal(keep[key], torch.load("in.pt")["layers.0.attention.wq.weight"])
    assert torch.equal(reorder[key][:4], keep[key][0:8:2])


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize(
    "names,settings",
    [
        (("GPT2", "GPTBigCode"), {"multi_query": False, "activation_function": "gelu_new"}),
        (("GPTJ", "CodeGen"), {"rotary_dim": 4}),
    ],
)
def test_fused_attention_in_another_order(names, settings, order):
    model, other = (language_model(name, **settings) for name in names[::order])
    model.save_pretrained("model")
    close(convert("model/model.safetensors", other)(IDS).logits, model(IDS).logits)


@pytest.mark.parametrize("key_heads", [1, 2, 4])
def test_heads_that_lie_interleaved_come_apart_and_go_back(key_heads):
    def attention(**layers):
        block = container(attention=container(**layers))
        block.num_heads = 4
        return randomised(block)

    sizes = {"q_proj": 16, "k_proj": 4 * key_heads, "v_proj": 4 * key_heads}
    fused = attention(query_key_value=nn.Linear(16, sum(sizes.values())))
    state = {key: value.clone() for key, value in fused.state_dict().items()}
    split = convert(save(state), attention(**{name: nn.Linear(16, size) for name, size in sizes.items()}))
    x = torch.randn(16)
    groups = fused.attention.query_key_value(x).view(key_heads, -1, 4)
    for layer, expected in zip(split.attention.children(), (groups[:, :-2], groups[:, -2], groups[:, -1]), strict=True):
        close(layer(x), expected.flatten())
    assert_same(convert(save(split.state_dict()), randomised(fused)).state_dict(), state)


def test_a_bare_projection_is_a_linear_layers_transpose():
    bare = container(text_projection=nn.Parameter(torch.randn(6, 6)))
    linear = convert(save(bare.state_dict()), container(text_projection=nn.Linear(6, 6, bias=False)))
    close(linear.text_projection(x := torch.randn(6)), x @ bare.text_projection)


@pytest.mark.parametrize("channels,warnings", [(8, []), (3, ["unconfirmed-layout"])])
def test_a_linear_layer_as_a_convolution(channels, warnings):
    model, x = container(fc=nn.Linear(channels * 9, 5)), torch.randn(channels, 3, 3)
    other = convert(save(model.state_dict()), container(head=nn.Conv2d(channels, 5, 3)), warnings)
    close(other.head(x).flatten(), model.fc(x.flatten()))


def test_kernels_with_channels_last_and_one_that_fits_either_way():
    model = nn.Sequential(nn.Conv2d(3, 3, 3), nn.Conv2d(3, 8, 3), nn.Conv2d(8, 8, 1))
    expected = {key: value.clone() for key, value in model.state_dict().items()}
    state = {key: value.permute(2, 3, 1, 0) if value.ndim == 4 else value for key, value in expected.items()}
    assert_same(convert(save(state), randomised(model)).state_dict(), expected)


def test_blocks_that_are_counted_from_the_other_end():
    def levels():
        blocks = [container(conv1=nn.Conv1d(4, 4, 3), conv2=nn.Conv1d(4, 4, 3)) for _ in range(3)]
        for block in blocks[:-1]:
            block.upsample = nn.Conv1d(4, 4, 2)
        return blocks

    ours = levels()
    source = container(up=nn.ModuleList(ours[::-1]))
    other = convert(save(source.state_dict()), container(up_blocks=nn.ModuleList(levels())))
    assert_same(other.up_blocks.state_dict(), nn.ModuleList(ours).state_dict())


def test_lists_of_layers_against_a_list_of_blocks():
    lists = container(**{f"convs{n}": nn.ModuleList(nn.Conv1d(2, 2, 3) for _ in range(2)) for n in (1, 2)})
    blocks = nn.ModuleList(container(conv1=nn.Conv1d(2, 2, 3), conv2=nn.Conv1d(2, 2, 3)) for _ in range(2))
    assert torch.equal(convert(save(lists.state_dict()), blocks)[0].conv2.weight, lists.convs2[0].weight)


def test_norms_follow_their_convolutions_where_runs_of_shapes_mislead():
    """The first block has no expansion, so bn1 has the run of shapes that the other side's depthwise norms have."""
    numbered, named = nn.ModuleList(), nn.ModuleList()
    for width in (4, 6, 8):
        convolutions = {"expand": nn.Conv2d(2, width, 1), "depthwise": nn.Conv2d(1, width, 3)}
        if width == 4:
            del convolutions["expand"]
        numbered.append(nn.Module())
        named.append(nn.Module())
        for number, (name, convolution) in enumerate(convolutions.items(), 1):
            norm = randomised(nn.BatchNorm2d(width))
            numbered[-1].add_module(f"conv_{name}", convolution)
            numbered[-1].add_module(f"bn{number}", norm)
            named[-1].add_module(name, container(convolution=convolution, normalization=norm))
    expected = {key: value.clone() for key, value in named.state_dict().items()}
    path = save(numbered.state_dict(), "in.safetensors")
    assert_same(convert(path, randomised(named)).state_dict(), expected)


class Tagger(nn.Module):
    def __init__(self, kind):
        super().__init__()
        self.rnn = kind(3, 4, num_layers=2, bidirectional=True)
        self.mix = nn.Linear(8, 8, bias=False)

    def forward(self, x):
        return self.mix(self.rnn(x)[0])


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("kind", [nn.LSTM, nn.GRU])
def test_onnx_gates_and_matrices_without_names(kind):
    model, x = Tagger(kind), torch.randn(5, 1, 3)
    torch.onnx.export(model, (x,), "in.onnx", dynamo=False)
    close(convert("in.onnx", Tagger(kind))(x), model(x))


def write_keras(layers):
    """As Keras 3 does: each layer's variables under their numbers."""
    with h5py.File("in.weights.h5", "w") as file:
        for name, variables in layers.items():
            for number, value in enumerate(variables):
                file[f"layers/{name}/vars/{number}"] = value.numpy()
    return "in.weights.h5"


def test_keras_gru_has_its_update_gate_first():
    kernel, recurrent, bias = torch.randn(3, 12), torch.randn(4, 12), torch.randn(2, 12)
    x, state = torch.randn(3), torch.randn(4)
    (xz, xr, xh), (hz, hr, hh) = (x @ kernel + bias[0]).chunk(3), (state @ recurrent + bias[1]).chunk(3)
    update = (xz + hz).sigmoid()
    expected = update * state + (1 - update) * (xh + (xr + hr).sigmoid() * hh).tanh()
    cell = convert(write_keras({"gru/cell": (kernel, recurrent, bias)}), container(rnn=nn.GRUCell(3, 4))).rnn
    close(cell(x, state), expected)


def test_keras_flattens_with_channels_last():
    kernel, dense, x = torch.randn(3, 3, 2, 5), torch.randn(20, 3), torch.randn(1, 2, 4, 4)
    expected = nn.functional.conv2d(x, kernel.permute(3, 2, 0, 1)).permute(0, 2, 3, 1).flatten(1) @ dense
    model = nn.Sequential(nn.Conv2d(2, 5, 3, bias=False), nn.Flatten(), nn.Linear(20, 3, bias=False))
    close(convert(write_keras({"conv2d": [kernel], "dense": [dense]}), model, ["unconfirmed-layout"])(x), expected)


def test_paddle_turns_linear_layers_and_no_tables():
    model = nn.Sequential(nn.Embedding(6, 6), nn.Linear(6, 6))
    expected = {key: value.clone() for key, value in model.state_dict().items()}
    arrays = {key: (value.T if key == "1.weight" else value).numpy() for key, value in expected.items()}
    Path("in.pdparams").write_bytes(pickle.dumps(arrays))
    assert_same(convert("in.pdparams", randomised(model)).state_dict(), expected)


def test_paddles_layout_stays_for_a_target_that_has_it_and_is_warned_of_with_none():
    state = {"0.weight": torch.randn(4, 4), "1.weight": torch.randn(4, 2)}
    Path("in.pdparams").write_bytes(pickle.dumps({key: value.numpy() for key, value in state.items()}))
    assert_same(fixed("in.pdparams", "--arch", "in.pdparams", "--accept", "all"), state)
    assert doctor("fix", "in.pdparams", "-o", "plain.pt", "--no-verify").codes() == {"unconfirmed-layout"}


class DefinedOutOfTurn(nn.Module):
    def __init__(self):
        super().__init__()
        self.omega, self.alpha, self.sigma = (nn.Linear(4, 4) for _ in range(3))

    def forward(self, x):
        return self.omega(self.sigma(self.alpha(x)))


@pytest.mark.parametrize("source", ["in.pt", "in.safetensors"])
def test_order_of_use_decides_and_is_voiced_as_a_doubt(source):
    model, x = nn.Sequential(*(nn.Linear(4, 4) for _ in range(3))), torch.randn(4)
    used = order_of_use(DefinedOutOfTurn())
    other = convert(save(model.state_dict(), source), DefinedOutOfTurn(), ["unconfirmed-order"], order_of_use=used)
    close(other(x), model(x))


def test_neither_key_order_nor_a_stray_key_changes_the_result():
    model = language_model("Llama", num_key_value_heads=2)
    items = [*as_meta(model).items(), ("stray", torch.ones(5, 5, 5))]
    random.Random(0).shuffle(items)
    for order in (items, sorted(items), sorted(items, reverse=True)):
        state = state_of(diagnosed(save(dict(order)), model)[0].fixed)
        assert_same(state, model.state_dict())


def test_any_choice_of_pairs_gives_valid_edits():
    model = nn.Sequential(*(nn.Linear(4, 4, bias=False) for _ in range(3)))
    spaced = nn.Sequential(*(nn.Linear(4, 4, bias=False) if n % 2 == 0 else nn.ReLU() for n in range(5)))
    (finding,) = diagnosed(save(model.state_dict()), spaced)[0].steps
    kept = [pair for pair in finding.fix.pairs if pair.new != ("4.weight",)]
    source = open_checkpoint(Path("in.pt"))
    state = state_of(apply_edits(source, edits_for(kept, source.weights.shapes)))
    assert_same(
        state, {"0.weight": model[0].weight, "2.weight": model[1].weight, "unmatched.2.weight": model[2].weight}
    )


def test_weight_norms_old_names_are_no_error():
    old = nn.utils.weight_norm(nn.Conv1d(2, 3, 3)).state_dict()
    new = nn.utils.parametrizations.weight_norm(nn.Conv1d(2, 3, 3))
    assert doctor("diagnose", save(old), "--arch", save(new.state_dict(), "target.pt")).status == 0
    assert fixed("in.pt", "--arch", "target.pt").keys() == new.state_dict().keys()


@pytest.mark.parametrize("rows", [16, 19])
def test_other_tokens_before_a_grid_leave_it_as_it_is(rows):
    state = {"pos_embed": torch.randn(1, 18, 4), "patch.weight": torch.randn(4, 3, 2, 2)}
    target = save(state | {"pos_embed": torch.zeros(1, rows, 4)}, "target.pt")
    table = fixed(save(state), "--arch", target, "--accept", "shape-mismatch")["pos_embed"]
    assert torch.equal(table[:, -16:], state["pos_embed"][:, -16:])


def test_keys_of_very_many_segments_are_paired():
    source, target = ({f"{word}." * 3000 + f"{n}.weight": torch.randn(2, n + 1) for n in range(3)} for word in "xy")
    out = fixed(save(source), "--arch", save(target, "target.pt"), "--accept", "renamed-keys")
    assert_same(out, dict(zip(target, source.values(), strict=True)))


def test_a_batch_norm_of_peoples_own_need_not_state_its_eps():
    class ConditionalBatchNorm(nn.Module):
        def __init__(self):
            super().__init__()
            self.norm = nn.BatchNorm2d(3, eps=0.25)

    assert describe(nn.Sequential(ConditionalBatchNorm()))["norm_eps"] == {"0.norm": 0.25}
