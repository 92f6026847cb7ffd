"""Tiny models with adapters that the real peft makes."""

import json
from pathlib import Path

import peft
import safetensors.torch
import torch
import transformers
from torch import nn

IDS = torch.arange(12)[None]
FILE = "adapter/adapter_model.safetensors"
ATTENTION = ["q_proj", "v_proj"]


def randomised(model, seed):
    torch.manual_seed(seed)
    for parameter in model.parameters():
        if parameter.requires_grad:
            parameter.data += torch.randn_like(parameter) * 0.1
    return model.eval()


def llama(seed=0, kind=transformers.LlamaForCausalLM, **changes):
    sizes = {
        "vocab_size": 40,
        "hidden_size": 16,
        "intermediate_size": 24,
        "num_hidden_layers": 2,
        "num_attention_heads": 4,
    }
    torch.manual_seed(seed)
    config = transformers.LlamaConfig(**sizes | {"num_key_value_heads": 2, "attention_bias": True} | changes)
    return randomised(kind(config), seed)


def gpt2(seed=0):
    torch.manual_seed(seed)
    config = transformers.GPT2Config(vocab_size=40, n_embd=16, n_layer=2, n_head=2, n_positions=16)
    return randomised(transformers.GPT2LMHeadModel(config), seed)


def conv_net(seed=0):
    torch.manual_seed(seed)
    return nn.Sequential(nn.Conv2d(3, 6, 3), nn.Conv2d(6, 6, 1), nn.Flatten(2), nn.Conv1d(6, 5, 2), nn.Linear(8, 8))


def adapted(model=None, seed=1, **options):
    config = peft.LoraConfig(**{"r": 4, "lora_alpha": 8, "target_modules": ATTENTION, **options})
    return randomised(peft.get_peft_model(llama() if model is None else model, config), seed)


def saved_pair(make=llama, **options):
    """Writes the folders base and adapter, and gives the adapted model."""
    make().save_pretrained("base")
    model = adapted(make(), **options)
    model.save_pretrained("adapter")
    return model


@torch.no_grad()
def gap(first, second):
    return float((first.eval()(IDS).logits.float() - second.eval()(IDS).logits.float()).abs().max())


def holding(model, state):
    model.load_state_dict(state)
    return model


def rewrite(change, path=FILE):
    safetensors.torch.save_file(change(safetensors.torch.load_file(path)), path)


def reconfigure(folder="adapter", **changes):
    path = Path(folder, "adapter_config.json")
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def as_kohya(state, alpha, prefix="lora_unet_"):
    kohya = {}
    for key, tensor in state.items():
        layer, side, _ = key.removeprefix("base_model.model.").rsplit(".", 2)
        name = prefix + layer.replace(".", "_")
        kohya[f"{name}.lora_{'down' if side == 'lora_A' else 'up'}.weight"] = tensor
        kohya[f"{name}.alpha"] = torch.tensor(float(alpha))
    return kohya
