"""The snippet is a whole program, and the export has the wrapping that the user's loader reads."""

import json
import runpy
import sys
from pathlib import Path

import pytest
import torch
import torchvision
import transformers
from checkpoint_doctor.engine.export.snippets.construction import Construction
from helpers import assert_same, doctor, fixed, refused, save
from model_folders import configure
from torch import nn
from torch.utils._pytree import tree_leaves

NET = """
from torch import nn


class Net(nn.Module):
    def __init__(self, width=2, gain=1.0):
        super().__init__()
        self.gain = gain
        self.fc = nn.Linear(4, width)

    def forward(self, x):
        return self.fc(x) * self.gain
"""
TASK = NET.replace("from torch", "import lightning\nfrom torch").replace("nn.Module", "lightning.LightningModule")


@pytest.fixture(autouse=True)
def own_imports(monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield
    for name in ("my_net", "model_of_out", "model"):
        sys.modules.pop(name, None)


def model_of(result):
    assert "program-runs" in result["proof"]["checks"], result.text
    exec(result["snippet"], names := {})
    assert not names["model"].training
    return names["model"]


def user_model(code):
    exec(code, names := {})
    return names["Net"](3, gain=2.0)


@pytest.mark.framework
def test_the_snippet_builds_a_torchvision_model():
    state = torchvision.models.squeezenet1_1(num_classes=3).state_dict()
    target = ["--arch", "torchvision:squeezenet1_1", "--arch-arg", "num_classes=3"]
    assert_same(model_of(doctor("fix", save(state), "-o", "out.safetensors", *target)).state_dict(), state)


@pytest.mark.framework
def test_the_snippet_builds_a_transformers_model_from_its_config():
    sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 8}
    model = transformers.BertModel(transformers.BertConfig(vocab_size=9, hidden_act="relu", **sizes))
    model.config.to_json_file("config.json")
    target = ["--arch", "transformers:BertModel", "--arch-config", "config.json"]
    built = model_of(doctor("fix", save(model.state_dict()), "-o", "out.pt", *target))
    assert (built.config.hidden_act, built.config.num_attention_heads) == ("relu", 2)


@pytest.mark.framework
@pytest.mark.parametrize("words", [["-o", "out.pt", "--arch", "model/config.json"], ["-o", "out/"]])
def test_a_family_that_borrows_the_model_of_another_is_built_with_its_own_config(words):
    # Llama's config would ignore this name for the eps, and has another default for the rotary base.
    sizes = {"vocab_size": 400, "hidden_size": 8, "num_hidden_layers": 1, "intermediate_size": 8}
    config = {"model_type": "exaone", "architectures": ["LlamaForCausalLM"], "layer_norm_epsilon": 0.1, **sizes}
    config |= {"num_attention_heads": 2, "num_key_value_heads": 2}
    model = transformers.AutoModelForCausalLM.from_config(transformers.AutoConfig.for_model(**config)).eval()
    model.save_pretrained("model", save_original_format=False)
    Path("model/config.json").write_text(json.dumps(config))
    exec(doctor("fix", "model", *words)["snippet"], names := {})
    tokens = torch.arange(9)[None]
    assert torch.equal(names["model"](tokens).logits, model(tokens).logits)


@pytest.mark.framework
def test_the_code_of_a_folder_gets_the_keys_that_only_from_pretrained_would_supply():
    model = transformers.GPT2LMHeadModel(transformers.GPT2Config(vocab_size=9, n_embd=8, n_layer=1, n_head=2)).eval()
    model.config.architectures = ["GPT2LMHeadModel"]
    model.config.save_pretrained("model")
    # Like the published GPT-2, the file lacks the prefix and the tied head.
    save(model.transformer.state_dict(), "model/pytorch_model.bin")
    built = model_of(doctor("fix", "model", "-o", "out", "--to", "code"))
    tokens = torch.arange(9)[None]
    assert torch.equal(built(tokens).logits, model(tokens).logits)


def gpt2_folder(**config_changes):
    model = transformers.GPT2LMHeadModel(transformers.GPT2Config(vocab_size=9, n_embd=8, n_layer=1, n_head=2)).eval()
    model.save_pretrained("model")
    configure(**config_changes)
    return model


@pytest.mark.framework
@pytest.mark.parametrize("words", [["-o", "out", "--to", "code"], ["-o", "out.safetensors"]])
def test_a_stale_config_is_corrected_and_no_learned_row_is_cut(words):
    model = gpt2_folder(vocab_size=7)
    built = model_of(doctor("fix", "model", *words, "--accept", "shape-mismatch"))
    tokens = torch.arange(9)[None]
    assert torch.equal(built(tokens).logits, model(tokens).logits)


@pytest.mark.framework
def test_a_program_is_traced_with_the_corrected_config():
    model = gpt2_folder(vocab_size=7)
    result = doctor("fix", "model", "-o", "out.pt2", "--accept", "shape-mismatch", "--input", "2x6")
    assert result.status == 0, result.text
    tokens = torch.arange(3, 9).repeat(2, 1)
    outputs = torch.export.load("out.pt2").module()(tokens, attention_mask=torch.ones_like(tokens))
    torch.testing.assert_close(tree_leaves(outputs)[0], model(tokens).logits)


def test_the_code_of_a_sentence_transformer_says_that_it_lacks_the_pooling():
    gpt2_folder()
    assert "pooling" not in doctor("fix", "model", "-o", "plain", "--to", "code", "--no-verify").text
    Path("model/modules.json").write_text("[]")
    assert "pooling" in doctor("fix", "model", "-o", "out", "--to", "code", "--no-verify").text


@pytest.mark.framework
def test_the_code_of_a_folder_has_the_positions_that_were_added():
    model = gpt2_folder()
    built = model_of(doctor("fix", "model", "-o", "out", "--to", "code", "--extend-positions", 2048))
    tokens = torch.arange(9)[None]
    assert built.config.n_positions == 2048 and torch.equal(built(tokens).logits, model(tokens).logits)


@pytest.mark.framework
@pytest.mark.parametrize(
    ("ending", "words", "files"),
    [
        ("", ["-o", "out.pt"], ["out.pt"]),
        ("open('ran', 'w')", ["-o", "out.pt"], ["out.pt", "model_of_out.py"]),
        ("import a_package_that_is_absent", ["-o", "out.pt"], ["out.pt", "model_of_out.py"]),
        ("open('ran', 'w')", ["-o", "out", "--to", "code"], ["model.py", "model.safetensors"]),
    ],
)
def test_the_snippet_builds_the_users_class_and_imports_no_script(ending, words, files):
    Path("my_net.py").write_text(f"{NET}\n{ending}\n")
    model, x = user_model(NET), torch.randn(2, 4)
    target = ["--arch", "my_net.py:Net", "--arch-arg", "width=3", "--arch-arg", "gain=2.0"]
    result = doctor("fix", save(model.state_dict()), *words, *target)
    assert [Path(file).name for file in result["files"]] == files
    assert ("same-outputs" in result["proof"]["checks"]) == ("code" in words)
    assert torch.equal(model_of(result)(x), model(x)) and not list(Path().rglob("ran"))


def test_a_guessed_argument_is_marked_on_its_own_line():
    model = Construction(
        "Net(width=3, heads=4, config=Sizes(depth=2, act='gelu'))", "", (), guesses=("heads", "config.act")
    )
    assert model.formatted_call().splitlines()[1:4] == [
        "    width=3,",
        "    heads=4,  # a guess: nothing records it",
        "    config=Sizes(depth=2, act='gelu'),  # a guess: nothing records act",
    ]


@pytest.mark.framework
def test_a_lightning_module_is_offered_and_gets_its_own_checkpoint():
    Path("my_net.py").write_text(TASK)
    model, x = user_model(NET), torch.randn(2, 4)
    target = ["--arch", "my_net.py:Net", "--arch-arg", "width=3", "--arch-arg", "gain=2.0"]
    result = doctor("fix", save(model.state_dict()), "-o", "out.ckpt", "--to", "lightning", *target)
    assert "--to lightning" in result.finding("loader-wrapping")["message"]
    assert torch.equal(model_of(result)(x), model(x))
    assert torch.equal(runpy.run_path("my_net.py")["Net"].load_from_checkpoint("out.ckpt")(x), model(x))


@pytest.mark.framework
def test_the_key_that_the_users_loader_reads_is_offered():
    Path("my_net.py").write_text(NET)
    Path("use.py").write_text("net.load_state_dict(saved['params'])\noptimizer.load_state_dict(saved['adam'])\n")
    result = doctor("diagnose", save(nn.ModuleDict({"fc": nn.Linear(4, 2)}).state_dict()), "--arch", "my_net.py:Net")
    assert "--nest params" in result.finding("loader-wrapping")["message"]


def test_nested_weights_are_alone_under_their_key_in_a_torch_file(state):
    path = save({"model": state, "epoch": 3})
    assert_same(fixed(path, "--nest", "params"), {"params": state})
    assert refused(path, "--nest", "params", out="out.safetensors").codes() == {"bad-request"}


@pytest.mark.framework
def test_a_torch_target_does_not_keep_its_names_in_a_mindspore_file():
    Path("my_net.py").write_text(NET.replace("self.gain = gain", "self.table = nn.Embedding(5, 4)"))
    words = [save(runpy.run_path("my_net.py")["Net"]().state_dict()), "--arch", "my_net.py:Net", "--to", "mindspore"]
    assert refused(*words, out="out.ckpt").codes("error") == {"renamed-keys"}
    assert doctor("fix", *words, "-o", "out.ckpt", "--accept", "renamed-keys", "--no-verify").status == 0
    assert b"table.embedding_table" in Path("out.ckpt").read_bytes()
