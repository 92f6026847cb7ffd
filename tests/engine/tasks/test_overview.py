"""The overview says only what a file shows, and its figures agree with the real model's."""

import json
import math

import checkpoint_doctor
import pytest
import torch
import torchvision
import transformers
from helpers import doctor, prefixed, save
from models import Net, Tied, Transformer
from torch import nn


def overview(value, name="in.pt"):
    return checkpoint_doctor.overview(save(value, name))


def space(described):
    return {part["name"]: part["bytes"] for part in described["space"]}


def small_vit():
    return torchvision.models.VisionTransformer(32, 8, 3, 2, 16, 32, num_classes=7)


def small_llama():
    sizes = {"hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 3, "num_attention_heads": 2}
    return transformers.LlamaForCausalLM(transformers.LlamaConfig(vocab_size=50, **sizes))


@pytest.mark.parametrize("build", [Net, Tied, Transformer, small_vit, small_llama, lambda: nn.LSTM(4, 6, 2)])
@pytest.mark.parametrize("prefix", ["", "module."])
def test_the_parameters_are_those_of_the_real_model_without_buffers_or_ties(build, prefix):
    model = build()
    described = overview(prefixed(model.state_dict(), prefix))
    assert described["parameters"] == sum(parameter.numel() for parameter in model.parameters())
    assert described["parameters"] == sum(block["parameters"] * block["copies"] for block in described["blocks"])


@pytest.mark.parametrize(
    ("build", "sentence"),
    [
        (small_llama, "A transformer language model"),
        (Net, "A convolutional network that turns an image into 5 numbers"),
        (
            lambda: nn.Sequential(nn.Linear(8, 4), nn.ReLU(), nn.Linear(4, 2)),
            "A fully connected network that turns 8 numbers into 2",
        ),
        (
            lambda: nn.Sequential(nn.ConvTranspose2d(16, 8, 4), nn.ConvTranspose2d(8, 3, 4)),
            "A convolutional network with 2 weighted layers",  # It makes images, and must not be said to take them.
        ),
        (lambda: nn.ParameterList([torch.ones(3, 3), torch.ones(2)]), "2 tensors, in no layout that is recognised"),
    ],
)
def test_the_sentence_claims_no_more_than_the_shapes_show(build, sentence):
    assert overview(build().state_dict())["summary"] == sentence


def test_outputs_are_called_classes_where_the_file_says_so():
    described = overview({"model": small_vit().state_dict(), "args": {"num_classes": 7}})
    assert described["summary"] == "A vision transformer that sorts images into 7 classes"
    assert described["gives"] == {"what": "A score for each class", "size": "7"}


def test_the_vocabulary_is_that_of_the_words_and_a_speech_model_is_not_said_to_read_them():
    tables = {"token_type_embeddings.weight": torch.ones(2, 4), "word_embeddings.weight": torch.ones(30, 4)}
    assert overview(tables)["takes"] == {"what": "Tokens", "size": "vocabulary of 30"}
    speech = {"encoder.conv1.weight": torch.ones(4, 8, 3), "decoder.embed_tokens.weight": torch.ones(30, 4)}
    assert overview(speech)["takes"] is None


def test_only_blocks_of_one_layout_are_folded():
    layers = nn.Sequential(nn.Linear(2, 4), *(nn.Linear(4, 4) for _ in range(3)), nn.Linear(4, 1))
    blocks = overview(layers.state_dict())["blocks"]
    assert [(block["name"], block["copies"], block["shape"]) for block in blocks] == [
        ("0", 1, "2 → 4"),
        ("1–3", 3, "4 → 4"),
        ("4", 1, "4 → 1"),
    ]


def test_the_space_is_split_by_use_and_shared_bytes_count_once():
    model = nn.Sequential(nn.Linear(200, 200))
    optimizer = torch.optim.SGD(model.parameters(), 0.1, momentum=0.9)
    model(torch.ones(200)).sum().backward()
    optimizer.step()
    state = model.state_dict()
    copy = {key: value.clone() for key, value in state.items()}
    described = overview({"best": state, "model": state, "model_ema": copy, "optimizer": optimizer.state_dict()})
    assert space(described) == dict.fromkeys(["Weights", "EMA copy", "Optimizer state"], 4 * 201 * 200)
    assert described["settings"]["lr"] == "0.1"


def test_a_small_view_of_a_large_storage_shows_where_the_space_went():
    described = overview({"fc.weight": torch.zeros(1000, 100)[:2]})
    assert space(described)["Weights"] == 800 and space(described)["Not in any tensor"] > 390_000


def test_curves_are_by_epoch_only_where_the_file_shows_it_and_the_reply_is_strict_json(state):
    record = {
        "state_dict": state,
        "epoch": 3,
        "val_loss": [0.9, 0.5, math.nan],
        "batch_losses": [1.0] * 10,
        "log": [{"step": 10, "acc": 0.5}, {"step": 20, "acc": 0.75}],
        "args": {"loss_weights": [0.5, 0.5], "wandb_api_key": "0123456789abcdef"},
    }
    described = overview(record)
    curves = {curve["name"]: curve for curve in described["curves"]}
    assert {name: curve["axis"] for name, curve in curves.items()} == {
        "val_loss": "epoch",
        "batch_losses": "entry",
        "acc": "step",
    }
    assert curves["val_loss"]["points"] == [[1, 0.9], [2, 0.5], [3, None]]
    assert "0123456789abcdef" not in json.dumps(described, allow_nan=False)
    assert doctor("inspect", "in.pt")["overview"] == described


def test_odd_names_and_records_that_refer_to_one_dict_many_times_are_described():
    shared = {f"loss{number}": 1.0 for number in range(900)}
    shared = dict.fromkeys((f"entry{number}" for number in range(300)), shared)
    names = ["", ".", "a..b", "a", "a.b", "a/b", ".".join("x" * 3000), "\n.weight"]
    state = {name: torch.ones(2) for name in names} | {"empty.weight": torch.ones(0, 0)}
    described = overview({"state_dict": state, "args": shared, "log": shared})
    assert described["parameters"] == 2 * len(names)


def test_an_embedding_of_a_known_layout_is_not_called_classes():
    with torch.device("meta"):
        shapes = torchvision.models.resnet18(num_classes=512).state_dict()
    described = overview({key: torch.zeros(()).expand(value.shape) for key, value in shapes.items()})
    assert described["summary"] == "A convolutional network that turns an image into 512 numbers"
