"""Describes a model as plain data: for each key its shape, dtype and owning layer."""

from __future__ import annotations

import base64
from typing import Any, Callable

from .building import build_hollow, is_cell
from .raw import torch_bytes

LARGEST_BUFFER = 1 << 20
STATISTICS = ("running_mean", "running_var", "num_batches_tracked")


def run(request: dict[str, Any], send: Callable[..., None]) -> dict[str, Any]:
    return describe(build_hollow(request["target"]))


def describe(model: Any) -> dict[str, Any]:
    return _describe_cell(model) if is_cell(model) else _describe_module(model)


def _layer_type(layer: Any) -> str:
    """The stock layer that it derives from, else its own class."""
    for cls in type(layer).__mro__:
        stock = cls.__module__.startswith(("torch.nn.modules", "mindspore"))
        if stock and cls.__name__ not in ("Module", "Cell", "Cell_"):
            return str(cls.__name__)
    return type(layer).__name__


def _describe_module(model: Any) -> dict[str, Any]:
    import torch

    layers = dict(model.named_modules(remove_duplicate=False))
    state = model.state_dict(keep_vars=True)
    slots, buffers = [], {}
    shared: dict[int, list[str]] = {}
    for name, value in state.items():
        path, _, leaf = name.rpartition(".")
        layer = _layer_type(layers[path]) if path in layers else ""
        if not isinstance(value, torch.Tensor) or torch.nn.parameter.is_lazy(value):
            slots.append([name, None, None, layer, False])
            continue
        is_buffer = path in layers and leaf in layers[path]._buffers
        slots.append([name, list(value.shape), str(value.dtype).split(".")[1], layer, is_buffer])
        shared.setdefault(id(value), []).append(name)
        small = value.numel() * value.element_size() <= LARGEST_BUFFER
        if is_buffer and small and leaf not in STATISTICS and value.is_cpu and not value.is_sparse:
            buffers[name] = base64.b64encode(torch_bytes(value)).decode()
    config = getattr(model, "config", None)
    versions = {path: entry.get("version", 1) for path, entry in getattr(state, "_metadata", {}).items()}
    return {
        "framework": "torch",
        "slots": slots,
        "ties": [names for names in shared.values() if len(names) > 1],
        "buffers": buffers,
        "versions": {path: version for path, version in versions.items() if version != 1},
        "config": {
            key: getattr(config, key)
            for key in ("model_type", "initializer_range", "init_std", "pad_token_id")
            if isinstance(getattr(config, key, None), (str, int, float))
        },
    }


def _describe_cell(model: Any) -> dict[str, Any]:
    slots = {}
    for _, cell in model.cells_and_names():
        for parameter in cell.get_parameters(expand=False):
            row = [parameter.name, list(parameter.shape), str(parameter.dtype).lower(), _layer_type(cell), False]
            slots[parameter.name] = row
    return {"framework": "mindspore", "slots": list(slots.values())}
