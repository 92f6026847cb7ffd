"""Reads what a conversion needs beyond names and shapes: a model's heads, and the order of its layers."""

from __future__ import annotations

import contextlib
from typing import Any

_HEAD_SIZES = ("head_dim", "head_size", "dim_head", "d_head", "attention_head_size")
_HEAD_COUNTS = ("num_attention_heads", "num_heads", "n_heads", "n_head", "nhead", "heads")
MOST_TRACED = 2000  # modules


def attention_settings(model: Any) -> dict[str, int]:
    """Returns the head size and count as a transformers config names them, if all the layers agree on them."""
    modules = [module for _, module in model.named_modules()]  # A model may have its own attribute `modules`.
    owners = [*modules, *(vars(module).get("config") for module in modules)]
    settings = {}
    for setting, names in (("head_dim", _HEAD_SIZES), ("num_attention_heads", _HEAD_COUNTS)):
        values = [vars(owner).get(name) for owner in owners if hasattr(owner, "__dict__") for name in names]
        numbers = {value for value in values if type(value) is int}
        if len(numbers) == 1:
            settings[setting] = numbers.pop()
    return settings


def order_of_use(model: Any) -> list[str]:
    """Returns the layers in the order in which forward calls them, or nothing if that depends on the input.

    Tracing may leave stand-ins in the model's attributes, so the model is of no use afterwards.
    """
    if sum(1 for _ in model.named_modules()) > MOST_TRACED:
        return []
    # The model's own code runs here, and raises whatever it likes at a stand-in for a tensor.
    with contextlib.suppress(Exception):
        import torch.fx  # from torch 1.8

        nodes = torch.fx.Tracer().trace(model.eval()).nodes
        return list(dict.fromkeys(str(node.target) for node in nodes if node.op == "call_module"))
    return []
