"""What a model tells beyond names and shapes, and a conversion needs: its heads, and the order of its layers."""

from __future__ import annotations

import contextlib
from typing import Any

_HEAD_SIZES = ("head_dim", "head_size", "dim_head", "d_head", "attention_head_size")
_HEAD_COUNTS = ("num_attention_heads", "num_heads", "n_heads", "n_head", "nhead", "heads")
MOST_TRACED = 2000  # modules


def attention_settings(model: Any) -> dict[str, int]:
    """Under the names that a transformers config uses. A setting in which the layers differ is left out."""
    modules = list(model.modules())
    owners = [*modules, *(vars(module).get("config") for module in modules)]
    settings = {}
    for setting, names in (("head_dim", _HEAD_SIZES), ("num_attention_heads", _HEAD_COUNTS)):
        values = [vars(owner).get(name) for owner in owners if hasattr(owner, "__dict__") for name in names]
        numbers = {value for value in values if type(value) is int}
        if len(numbers) == 1:
            settings[setting] = numbers.pop()
    return settings


def order_of_use(model: Any) -> list[str]:
    """The layers in the order in which forward calls them; nothing where it cannot be followed without an input.

    Tracing may leave stand-ins in the model's attributes, so the model is of no use afterwards.
    """
    if sum(1 for _ in model.modules()) > MOST_TRACED:
        return []
    # The model's own code runs here, and raises whatever it likes at a stand-in for a tensor.
    with contextlib.suppress(Exception):
        import torch.fx  # from torch 1.8

        nodes = torch.fx.Tracer().trace(model.eval()).nodes
        return list(dict.fromkeys(str(node.target) for node in nodes if node.op == "call_module"))
    return []
