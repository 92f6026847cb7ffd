"""Describes a model as plain data: for each key its shape, dtype and owning layer."""

from __future__ import annotations

import base64
from typing import Any, Callable, Iterator

from .building import build_hollow, is_cell, is_user_code
from .hints import attention_settings, order_of_use
from .raw import torch_bytes

LARGEST_BUFFER = 1 << 20
STATISTICS = ("running_mean", "running_var", "num_batches_tracked")


def run(request: dict[str, Any], send: Callable[..., None]) -> dict[str, Any]:
    model = build_hollow(request["target"])
    layout = describe(model)
    # The libraries' models name their layers well. People's own often tell only by their forward.
    if is_user_code(request["target"]) and not is_cell(model):
        layout["order_of_use"] = order_of_use(model)
    return layout


def describe(model: Any) -> dict[str, Any]:
    return _describe_cell(model) if is_cell(model) else _describe_module(model)


def _layer_type(layer: Any) -> str:
    """Returns the name of the stock layer that it derives from, or else of its own class."""
    for cls in type(layer).__mro__:
        stock = cls.__module__.startswith(("torch.nn.modules", "mindspore"))
        if stock and cls.__name__ not in ("Module", "Cell", "Cell_"):
            return str(cls.__name__)
    return type(layer).__name__


def _named_modules(module: Any, path: str) -> Iterator[tuple[str, Any]]:
    """Yields a shared module under each of its names, which `named_modules` does only from torch 1.9 on."""
    yield path, module
    for name, child in module._modules.items():
        if child is not None:
            yield from _named_modules(child, f"{path}.{name}" if path else name)


def _describe_module(model: Any) -> dict[str, Any]:
    import torch

    layers = dict(_named_modules(model, ""))
    state = model.state_dict(keep_vars=True)
    slots, buffers = [], {}
    shared: dict[int, list[str]] = {}
    for name, value in state.items():
        path, _, leaf = name.rpartition(".")
        layer = _layer_type(layers[path]) if path in layers else ""
        if not isinstance(value, torch.Tensor) or type(value).__name__.startswith("Uninitialized"):
            slots.append([name, None, None, layer, False])
            continue
        is_buffer = path in layers and leaf in layers[path]._buffers
        slots.append([name, list(value.shape), str(value.dtype).split(".")[1], layer, is_buffer])
        shared.setdefault(id(value), []).append(name)
        small = value.numel() * value.element_size() <= LARGEST_BUFFER
        is_plain = value.device.type == "cpu" and not value.is_sparse
        if is_buffer and small and is_plain and leaf not in STATISTICS:
            buffers[name] = base64.b64encode(torch_bytes(value)).decode()
    config = getattr(model, "config", None)
    versions = {path: entry.get("version", 1) for path, entry in getattr(state, "_metadata", {}).items()}
    return {
        "framework": "torch",
        "slots": slots,
        "ties": [names for names in shared.values() if len(names) > 1],
        "buffers": buffers,
        "versions": {path: version for path, version in versions.items() if version != 1},
        "norm_eps": _norm_eps(layers),
        "attention": attention_settings(model),
        "config": {
            key: getattr(config, key)
            for key in ("model_type", "initializer_range", "init_std", "pad_token_id")
            if isinstance(getattr(config, key, None), (str, int, float))
        },
    }


def _norm_eps(layers: dict[str, Any]) -> dict[str, float]:
    """Returns the eps of each BatchNorm that states one. A frozen or a conditional one of people's own may not."""
    stated = {path: getattr(layer, "eps", None) for path, layer in layers.items() if "BatchNorm" in _layer_type(layer)}
    return {path: float(eps) for path, eps in stated.items() if isinstance(eps, (int, float))}


def _describe_cell(model: Any) -> dict[str, Any]:
    slots = {}
    for _, cell in model.cells_and_names():
        for parameter in cell.get_parameters(expand=False):
            row = [parameter.name, list(parameter.shape), str(parameter.dtype).lower(), _layer_type(cell), False]
            slots[parameter.name] = row
    return {"framework": "mindspore", "slots": list(slots.values())}
