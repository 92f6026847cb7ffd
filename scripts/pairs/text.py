"""Lists language models of transformers and torch.nn, and the files that llama.cpp and ONNX make of them."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import gguf
import torch
from torch import nn

from .network import Implementation, Inputs, Network, from_timm, from_torchvision, from_transformers, images
from .vision import TIMM_VIT

WORDS = 60
WIDTH = 48
HEADS = 6
LAYERS = 3
INNER = 80
SPECIAL: dict[str, Any] = {"vocab_size": WORDS, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
SIZES: dict[str, Any] = {"hidden_size": WIDTH, "num_hidden_layers": LAYERS, "num_attention_heads": HEADS, **SPECIAL}
BERT = SIZES | {"intermediate_size": INNER, "max_position_embeddings": 20}
LLAMA = BERT | {"num_key_value_heads": 2, "rms_norm_eps": 1e-5, "tie_word_embeddings": False}
GPT = SIZES | {"n_positions": 20, "activation_function": "gelu_new"}
BART: dict[str, Any] = {
    "d_model": WIDTH,
    **{f"{side}_layers": 2 for side in ("encoder", "decoder")},
    **{f"{side}_attention_heads": HEADS for side in ("encoder", "decoder")},
    **{f"{side}_ffn_dim": INNER for side in ("encoder", "decoder")},
    "activation_function": "relu",
    "max_position_embeddings": 20,
    **SPECIAL,
}


def tokens() -> Inputs:
    return (torch.randint(3, WORDS, (3, 10)),)


def vectors() -> Inputs:
    return (torch.randn(3, 10, WIDTH),)


def save_gguf(model: Any, inputs: Inputs, folder: Path) -> Path:
    """Saves under the gguf library's names. llama.cpp keeps Llama's rotary pairs side by side, and Qwen's apart."""
    config = model.config
    architecture = gguf.MODEL_ARCH[config.model_type.upper()]
    names = gguf.get_tensor_name_map(architecture, config.num_hidden_layers)
    writer = gguf.GGUFWriter(folder / "source.gguf", config.model_type)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    for key, parameter in model.named_parameters():
        values = parameter.detach()
        if config.model_type == "llama" and (".q_proj." in key or ".k_proj." in key):
            halves = values.unflatten(0, (-1, 2, config.head_dim // 2))
            values = halves.transpose(1, 2).reshape(values.shape)
        writer.add_tensor(names.get_name(key, (".weight", ".bias")) or key, values.numpy())
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return folder / "source.gguf"


def save_onnx(model: Any, inputs: Inputs, folder: Path) -> Path:
    torch.onnx.export(model, inputs, folder / "source.onnx", dynamo=False)
    return folder / "source.onnx"


def as_gguf(model: Implementation) -> Implementation:
    return replace(model, name="GGUF", save=save_gguf, is_target=False)


def as_onnx(model: Implementation) -> Implementation:
    return replace(model, name="ONNX", save=save_onnx, is_target=False)


def part_of(whole: Implementation, path: str, **changes: Any) -> Implementation:
    return Implementation(whole.name, lambda: whole.build().get_submodule(path), **changes)


def torch_encoder() -> Any:
    layer = nn.TransformerEncoderLayer(WIDTH, HEADS, INNER, activation="gelu", batch_first=True)
    return nn.TransformerEncoder(layer, LAYERS)


def torch_decoder() -> Any:
    return nn.TransformerDecoder(nn.TransformerDecoderLayer(WIDTH, HEADS, INNER, batch_first=True), 2).layers


def each_in_turn(layers: Any, x: torch.Tensor) -> torch.Tensor:
    memory = x.flip(1)
    for layer in layers:
        is_torch = isinstance(layer, nn.TransformerDecoderLayer)
        if not is_torch:
            layer.self_attn.is_causal = False
        x = layer(x, memory) if is_torch else layer(x, encoder_hidden_states=memory)
    return x


class Recurrent(nn.Module):  # type: ignore[misc]
    def __init__(self, kind: type[nn.RNNBase]) -> None:
        super().__init__()
        self.words = nn.Embedding(WORDS, 12)
        self.rnn = kind(12, 20, num_layers=2, bidirectional=True, batch_first=True)
        self.tags = nn.Linear(40, 5)

    def forward(self, ids: torch.Tensor) -> Any:
        return self.tags(self.rnn(self.words(ids))[0])


def exported(name: str, inputs: Any, model: Implementation) -> Network:
    return Network(name, inputs, (as_onnx(model), model))


LLAMA_MODEL = from_transformers("LlamaForCausalLM", **LLAMA)
TIED_LLAMA = from_transformers("LlamaForCausalLM", **LLAMA | {"tie_word_embeddings": True, "num_key_value_heads": 6})
QWEN2 = from_transformers("Qwen2ForCausalLM", **LLAMA)
QWEN3 = from_transformers("Qwen3ForCausalLM", head_dim=16, **LLAMA)
NETWORKS = [
    Network(
        "Llama",
        tokens,
        (
            LLAMA_MODEL,
            from_transformers("Phi3ForCausalLM", original_max_position_embeddings=20, **LLAMA),
            as_gguf(LLAMA_MODEL),
        ),
    ),
    Network("Llama with a tied head", tokens, (as_gguf(TIED_LLAMA), TIED_LLAMA)),
    Network("Qwen2", tokens, (as_gguf(QWEN2), QWEN2)),
    Network("Qwen3", tokens, (as_gguf(QWEN3), QWEN3)),
    Network(
        "GPT-2",
        tokens,
        (
            from_transformers("GPT2LMHeadModel", **GPT),
            from_transformers("GPTBigCodeForCausalLM", multi_query=False, **GPT),
        ),
    ),
    Network(
        "GPT-J",
        tokens,
        (
            from_transformers("GPTJForCausalLM", rotary_dim=4, **GPT | {"num_attention_heads": 4}),
            from_transformers("CodeGenForCausalLM", rotary_dim=4, **GPT | {"num_attention_heads": 4}),
        ),
    ),
    Network(
        "GPT-NeoX",
        tokens,
        (
            from_transformers("GPTNeoXForCausalLM", rotary_pct=1.0, use_parallel_residual=False, **BERT),
            from_transformers(
                "FalconForCausalLM",
                **SIZES,
                ffn_hidden_size=INNER,
                multi_query=False,
                parallel_attn=False,
                bias=True,
                tie_word_embeddings=False,
            ),
        ),
    ),
    Network(
        "BERT's blocks",
        vectors,
        (
            Implementation("torch.nn", torch_encoder),
            part_of(from_transformers("BertModel", layer_norm_eps=1e-5, **BERT), "encoder"),
            part_of(
                from_transformers("DistilBertModel", hidden_dim=INNER, **SIZES),
                "transformer",
            ),
        ),
    ),
    Network(
        "BART's decoder blocks",
        vectors,
        (
            Implementation("torch.nn", torch_decoder, output=each_in_turn),
            part_of(from_transformers("BartModel", **BART), "decoder.layers", output=each_in_turn),
        ),
    ),
    exported("ViT, exported", images(48), from_timm("vit_base_patch16_224", **TIMM_VIT)),
    exported("SqueezeNet, exported", images(64), from_torchvision("squeezenet1_1")),
    exported("ResNet-18, exported", images(64), from_torchvision("resnet18")),
    exported("LSTM, exported", tokens, Implementation("torch.nn", lambda: Recurrent(nn.LSTM))),
    exported("GRU, exported", tokens, Implementation("torch.nn", lambda: Recurrent(nn.GRU))),
]
