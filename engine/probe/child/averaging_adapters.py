"""Has PEFT read several adapters and their mean, each with its config, and compares what they add to each layer."""

from __future__ import annotations

from typing import Any, Callable

from .library_loading import lora_config
from .runnable import read_arrays

TOLERANCE = 2e-2  # The mean's factors may have been rounded to bfloat16.


def run(request: dict[str, Any], send: Callable[..., None]) -> list[str]:
    """Returns the layers to which the mean adds something else than the weighted mean of what the adapters add."""
    import torch

    with torch.no_grad():
        expected: dict[str, Any] = {}
        sizes: dict[str, float] = {}
        for adapter, share in zip(request["adapters"], request["shares"]):
            for name, added in _additions(adapter).items():
                expected[name] = expected.get(name, 0) + share * added
                sizes[name] = sizes.get(name, 0) + share * float(added.norm())
        got = _additions(request["mean"])
    return [
        name for name in expected if name not in got or (got[name] - expected[name]).norm() > TOLERANCE * sizes[name]
    ]


def _additions(adapter: dict[str, Any]) -> dict[str, Any]:
    """Returns what PEFT adds to each layer's weight, multiplied by a few seeded vectors. No base is needed for that."""
    import peft
    import torch

    state = {key: torch.from_numpy(array) for key, array in read_arrays(adapter["arrays"]).items()}
    settings = {**adapter["config"], "task_type": None, "modules_to_save": None, "ensure_weight_tying": False}
    settings["init_lora_weights"] = True
    wrapper = peft.get_peft_model(_skeleton(adapter["layers"]), lora_config(settings))
    peft.set_peft_model_state_dict(wrapper, state)
    additions = {}
    for name, layer in wrapper.get_base_model().named_modules():
        if isinstance(layer, peft.tuners.lora.LoraLayer):
            added = layer.get_delta_weight("default").flatten(1)
            additions[name] = added @ torch.randn(added.shape[1], 4, generator=torch.Generator().manual_seed(0))
    return additions


def _skeleton(layers: list[dict[str, Any]]) -> Any:
    """Builds a model that has the adapted layers under their names, with weights that take no memory."""
    import torch

    model = torch.nn.Module()
    for layer in layers:
        *path, name = layer["name"].split(".")
        holder = model
        for segment in path:
            if segment not in holder._modules:
                holder.add_module(segment, torch.nn.Module())
            holder = holder.get_submodule(segment)
        inputs, outputs, kernel = layer["inputs"], layer["outputs"], layer["kernel"]
        if kernel:
            module = getattr(torch.nn, f"Conv{len(kernel)}d")(inputs, outputs, kernel, bias=False, device="meta")
        elif layer["is_embedding"]:
            module = torch.nn.Embedding(inputs, outputs, device="meta")
        else:
            module = torch.nn.Linear(inputs, outputs, bias=False, device="meta")
        module.weight = torch.nn.Parameter(torch.zeros(()).expand(module.weight.shape), requires_grad=False)
        holder.add_module(name, module)
    return model
