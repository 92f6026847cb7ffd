"""Tells what kind of layer some tensors make, from their names and shapes."""

import re
from collections.abc import Mapping
from enum import StrEnum
from typing import NamedTuple

from ...base.wording import shape_text
from ...core.shape import Shape


class Kind(StrEnum):
    """The kinds of layer and block. Each value is the name that users see."""

    LINEAR = "Linear layer"
    MATRIX = "Weight matrix"  # A matrix with no bias and no telling name may be a linear layer or an embedding.
    CONVOLUTION = "Convolution"
    EMBEDDING = "Embedding"
    BATCH_NORM = "Batch norm"
    NORM = "Normalization"
    LSTM = "LSTM"
    GRU = "GRU"
    RECURRENT = "Recurrent layer"
    ATTENTION = "Attention"
    TRANSFORMER = "Transformer block"
    TOKEN = "Learned token"
    POSITIONS = "Learned positions"
    BUFFER = "Buffer"  # It is stored with the weights, and is not learned.
    UNKNOWN = ""


class Layer(NamedTuple):
    kind: Kind
    shape: str = ""
    weight: Shape = ()  # A matrix or a convolution has its outputs first here, and its inputs second.


_EMBEDDING = re.compile(r"emb|^w[tp]e$|^shared$|relative_attention_bias", re.I)
_LINEAR = re.compile(r"proj|fc|lin|dense|head|classif|attn|ffn|query|key|value|qkv|out|gate|^w[\w\d]?$|^[qkvo]$", re.I)
_NORM = re.compile(r"norm|(^|_)(ln|bn|gn)($|[_\d])", re.I)
_POSITIONS = re.compile(r"pos(ition(al)?)?_?emb", re.I)
_TOKEN = re.compile(r"(cls|class|dist|mask|reg(ister)?)_(tokens?|embedding)$", re.I)
_ATTENTION = re.compile(r"(^|_)(self|cross|encdec)?(attn|attention|mha)(_?\d+)?$", re.I)
_QUERY = re.compile(r"q|wq|(to|attn)_q(kv)?|(q|qkv)_(proj|lin)|qkv|query(_key_value)?|c_attn", re.I)
_GATES = {4: Kind.LSTM, 3: Kind.GRU}  # torch stacks one matrix for each gate.


def layer_of(name: str, own: Mapping[str, Shape]) -> Layer:
    """Returns the layer whose own tensors, by the last part of their names, have these shapes."""
    if "running_mean" in own or "moving_mean" in own:
        return Layer(Kind.BATCH_NORM, shape_text(own.get("running_mean", own.get("moving_mean"))))
    if "in_proj_weight" in own:
        return Layer(Kind.ATTENTION)
    inputs = own.get("weight_ih_l0", own.get("weight_ih", ()))
    hidden = own.get("weight_hh_l0", own.get("weight_hh", ()))
    if len(inputs) == len(hidden) == 2 and hidden[1]:
        return Layer(_GATES.get(hidden[0] // hidden[1], Kind.RECURRENT), f"{inputs[1]} → {hidden[1]}")
    if len(kernel := own.get("kernel", own.get("depthwise_kernel", ()))) >= 2:  # Keras and Flax store the outputs last.
        weight = (kernel[-1], kernel[-2], *kernel[:-2])
        if len(kernel) == 2:
            return Layer(Kind.LINEAR, f"{kernel[0]} → {kernel[1]}", weight)
        return Layer(Kind.CONVOLUTION, shape_text(kernel), weight)
    for table in ("embedding_table", "embedding", "embeddings"):
        if len(own.get(table, ())) == 2:
            return Layer(Kind.EMBEDDING, shape_text(own[table]), own[table])
    return _torch_layer(name, own.get("weight", own.get("gamma", ())), own.get("bias", own.get("beta")))


def _torch_layer(name: str, weight: Shape, bias: Shape | None) -> Layer:
    """Reads torch's layout. A convolution's shape is given as stored, since it may be grouped or transposed."""
    stored = shape_text(weight) if weight else ""
    if len(weight) > 2:
        return Layer(Kind.CONVOLUTION, stored, weight)
    if len(weight) == 1 and (bias == weight or _NORM.search(name)):
        return Layer(Kind.NORM, stored)
    if len(weight) != 2:
        return Layer(Kind.UNKNOWN, stored)
    if bias in (weight[:1], weight[1:]):
        # The bias shows which side is the output. GPT-2 and Paddle store their matrices the other way round.
        outputs, inputs = weight if bias == weight[:1] else weight[::-1]
        return Layer(Kind.LINEAR, f"{inputs} → {outputs}", (outputs, inputs))
    if _EMBEDDING.search(name) and "proj" not in name:
        return Layer(Kind.EMBEDDING, stored, weight)
    return Layer(Kind.LINEAR if _LINEAR.search(name) else Kind.MATRIX, stored, weight)


def lone_tensor_kind(name: str) -> Kind:
    if _POSITIONS.search(name):
        return Kind.POSITIONS
    return Kind.TOKEN if _TOKEN.search(name) else Kind.UNKNOWN


def block_kind(name: str, inner: Mapping[str, Kind]) -> Kind:
    """Returns the kind of a block, given the kinds of the layers and blocks directly inside it."""
    kinds = set(inner.values())
    has_query = any(_QUERY.fullmatch(layer) for layer in inner)
    if has_query and any(layer.startswith("ffn_") for layer in inner):  # GGUF lists a block's layers side by side.
        return Kind.TRANSFORMER
    if has_query or (_ATTENTION.search(name) and Kind.ATTENTION in kinds):
        return Kind.ATTENTION
    if Kind.ATTENTION in kinds and len(inner) > 1 and not kinds & {Kind.CONVOLUTION, Kind.BATCH_NORM}:
        return Kind.TRANSFORMER
    return Kind.UNKNOWN
