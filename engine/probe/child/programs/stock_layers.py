"""Finds the constructor call that gives a layer of torch.nn, from the layer's attributes and not from its repr."""

from __future__ import annotations

import inspect
from typing import Any, Callable

import torch
from torch import nn

# These are bookkeeping, or choose a faster way to the same result.
UNCOMPARED = {
    *vars(nn.Module()),
    *("_flat_weights", "_flat_weight_refs", "_all_weights", "init"),
    *("activation_relu_or_gelu", "enable_nested_tensor", "use_nested_tensor", "mask_check"),
}
# Old releases of torch kept these attributes, which no layer reads any more.
OBSOLETE = {nn.ReLU: {"threshold", "value"}, nn.Upsample: {"name"}, nn.Hardtanh: {"min_value", "max_value"}}


def _attention(layer: Any) -> dict[str, Any]:
    sizes = {name: getattr(layer, name) for name in ("kdim", "vdim") if getattr(layer, name) != layer.embed_dim}
    biases = {"bias": layer.in_proj_bias is not None, "add_bias_kv": layer.bias_k is not None}
    return {"kdim": None, "vdim": None, **sizes, **biases}


def _transformer_layer(layer: Any) -> dict[str, Any]:
    return {
        "d_model": layer.linear1.in_features,
        "nhead": layer.self_attn.num_heads,
        "dim_feedforward": layer.linear1.out_features,
        "dropout": layer.dropout.p,
        "layer_norm_eps": layer.norm1.eps,
        "batch_first": layer.self_attn.batch_first,
        "bias": layer.linear1.bias is not None,
    }


# These arguments are not kept as attributes of the same name.
_DERIVED: dict[type, Callable[[Any], dict[str, Any]]] = {
    nn.MultiheadAttention: _attention,
    nn.TransformerEncoderLayer: _transformer_layer,
    nn.TransformerDecoderLayer: _transformer_layer,
    nn.TransformerEncoder: lambda layer: {"encoder_layer": layer.layers[0]},
    nn.TransformerDecoder: lambda layer: {"decoder_layer": layer.layers[0]},
    nn.Transformer: lambda layer: {"custom_encoder": layer.encoder, "custom_decoder": layer.decoder},
    nn.RNN: lambda layer: {"nonlinearity": "relu" if layer.mode == "RNN_RELU" else "tanh"},
}


def is_stock(layer: Any) -> bool:
    """Goes by the class itself, since users have a LayerNorm of their own."""
    return getattr(nn, type(layer).__name__, None) is type(layer)


def arguments_of(layer: Any) -> tuple[list[Any], dict[str, Any]]:
    """Returns the positional arguments, and the keywords that differ from their defaults."""
    derived = _DERIVED[type(layer)](layer) if type(layer) in _DERIVED else {}
    is_recurrent = isinstance(layer, nn.RNNBase)
    parameters = dict(inspect.signature(nn.RNNBase if is_recurrent else type(layer)).parameters)
    if is_recurrent:
        del parameters["mode"]
    args, keywords = [], {}
    for name, parameter in parameters.items():
        if name in derived:
            value = derived.pop(name)
        elif name in ("device", "dtype") or name.startswith("_") or not hasattr(layer, name):
            continue
        else:
            value = getattr(layer, name)
        if name == "bias" and not isinstance(value, bool):
            has_weight = getattr(layer, "weight", True) is not None
            value = value is not None if has_weight else parameter.default
        if isinstance(layer, nn.modules.conv._ConvNd) and isinstance(value, tuple) and len(set(value)) == 1:
            value = value[0]
        if parameter.default is parameter.empty:
            args.append(value)
        elif not _is_same_setting(value, parameter.default):
            keywords[name] = value
    return args, {**keywords, **derived}


def is_same_layer(built: Any, pickled: Any) -> bool:
    """Tells whether two layers have the same class, settings, shapes of tensors and inner layers."""
    if not isinstance(built, type(pickled)) or type(built).forward is not type(pickled).forward:
        return False
    if _shapes(built) != _shapes(pickled) or list(built._modules) != list(pickled._modules):
        return False
    for name, value in vars(built).items():
        if name not in UNCOMPARED and name in vars(pickled) and not _is_same_setting(value, vars(pickled)[name]):
            return False
    return all(is_same_layer(inner, pickled._modules[name]) for name, inner in built._modules.items() if inner)


def _shapes(layer: Any) -> dict[str, Any]:
    """Returns the shapes of a layer's own tensors, without the counter that an old BatchNorm lacks."""
    tensors = {**layer._parameters, **layer._buffers, "num_batches_tracked": None}
    return {name: tensor.shape for name, tensor in tensors.items() if tensor is not None}


def _is_same_setting(first: Any, second: Any) -> bool:
    if isinstance(first, torch.Tensor) or isinstance(second, torch.Tensor):
        # A hook computes such a tensor anew at each call, as weight_norm does.
        return isinstance(first, torch.Tensor) and isinstance(second, torch.Tensor)
    if isinstance(first, (list, tuple)) and isinstance(second, (list, tuple)):
        return list(first) == list(second)
    return bool(first == second)
