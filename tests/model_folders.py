"""Tiny model folders, saved by the real libraries."""

import json
import os
from pathlib import Path

import safetensors.torch
import torch
import transformers

SIZES = {"vocab_size": 50, "hidden_size": 16, "intermediate_size": 24, "num_hidden_layers": 2, "num_attention_heads": 2}
IDS = torch.arange(1, 9)[None]
OFFLINE = ("--python", "no-such-python")  # so only the catalogue can answer


def saved(kind, folder="model", **settings):
    torch.manual_seed(0)
    model_class = getattr(transformers, kind)
    model = model_class(model_class.config_class(**SIZES | settings)).eval()
    model.save_pretrained(folder)
    return model


def llama(folder="model", **settings):
    return saved("LlamaForCausalLM", folder, **settings)


def rekey(change, path="model/model.safetensors"):
    state = {key: value.clone() for key, value in safetensors.torch.load_file(path).items()}
    safetensors.torch.save_file(dict(change(state)), path, {"format": "pt"})


def config_of(folder):
    return json.loads(Path(folder, "config.json").read_text())


def configure(folder="model", **changes):
    Path(folder, "config.json").write_text(json.dumps(config_of(folder) | changes))


def halve(path):
    os.truncate(path, os.path.getsize(path) // 2)


def files_in(folder):
    return {path.relative_to(folder).as_posix() for path in Path(folder).rglob("*") if path.is_file()}


@torch.no_grad()
def assert_loads_as(folder, model):
    """With no key made up, and the very outputs."""
    loaded, info = type(model).from_pretrained(folder, output_loading_info=True)
    assert not info["missing_keys"]
    assert torch.equal(loaded(IDS)[0], model(IDS)[0])
