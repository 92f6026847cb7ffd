"""Decides whether a layer fits a weight, and which way round."""

import math
from collections.abc import Mapping
from typing import Any

from ...base.wording import shape_text
from ...core.model_facts import ModelFacts
from ...core.names import child, parent
from ...core.shape import Shape
from ...core.tensor import Tensor
from .adapter import Layer


def weight_key(module: str, tensors: Mapping[str, Tensor]) -> str:
    """Returns the key of the weight that PEFT adapts. torch's MultiheadAttention has its own name for it."""
    attention = child(module, "in_proj_weight")
    return attention if attention in tensors else child(module, "weight")


def misfit(layer: Layer, key: str, shape: Shape) -> str:
    size = (shape[0], math.prod(shape[1:])) if len(shape) > 1 else ()
    upright = size == (layer.outputs, layer.inputs) and not layer.is_embedding
    if upright or shape == (layer.inputs, layer.outputs):
        return ""
    wanted = (layer.inputs, layer.outputs) if layer.is_embedding else (layer.outputs, layer.inputs)
    return f"{key} is {shape_text(shape)}, and the adapter wants {shape_text(wanted)}"


class Orientations:
    """Tells GPT-2's Conv1D, which has a row for each input, from Linear.

    PEFT goes by each layer's class, and its config keeps only the last layer's answer. The library tells the class.
    In a model that it does not know, a square weight is judged by its nearest oblong neighbours, whose bias shows
    which axis is the output.
    """

    def __init__(self, state: Mapping[str, Any], facts: ModelFacts | None) -> None:
        self.tensors = tensors = {key: value for key, value in state.items() if isinstance(value, Tensor)}
        self.facts = facts
        self.seen_under: dict[str, set[bool]] = {}
        for key, weight in tensors.items():
            bias = tensors.get(child(parent(key), "bias")) if key.endswith(".weight") else None
            if not bias or len(weight.shape) != 2 or weight.shape.count(bias.count) != 1:
                continue
            path = parent(key)
            while path := parent(path):
                self.seen_under.setdefault(path, set()).add(bias.count == weight.shape[1])

    def is_transposed(self, layer: Layer, key: str) -> bool:
        shape = self.tensors[key].shape
        if layer.is_embedding or len(shape) > 2:
            return layer.is_embedding
        if layer.inputs != layer.outputs:
            return shape == (layer.inputs, layer.outputs)
        if self.facts and self.facts.layer_type(key):
            return self.facts.layer_type(key) == "Conv1D"
        if child(parent(key), "bias") not in self.tensors:  # a Conv1D always has one
            return False
        path = parent(key)
        while path := parent(path):
            if len(seen := self.seen_under.get(path, ())) == 1:
                return True in seen
        return bool(layer.config.values.get("fan_in_fan_out"))
