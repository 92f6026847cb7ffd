"""Gives the values of a live nn.Module as lazy tensors, and what PEFT has told it of its adapters."""

from typing import Any

from ..core.blobs import Blob
from ..core.dtypes import DTYPES
from ..core.tensor import Tensor
from .child.raw import torch_bytes


class _Live(Blob):
    def __init__(self, value: Any) -> None:
        self.value = value.detach()
        self.size = value.numel() * value.element_size()

    def read(self, offset: int, size: int) -> bytes:
        item = self.value.element_size()
        start, skip = divmod(offset, item)
        run = self.value.reshape(-1)[start : -(-(offset + size) // item)]
        return bytes(torch_bytes(run.cpu()))[skip : skip + size]


def plain_tensors(model: Any) -> dict[str, Tensor]:
    """Returns the model's dense tensors, but none that is packed, offloaded or sharded. Tied ones share bytes."""
    import torch

    own = {id(tensor) for tensor in (*model.parameters(), *model.buffers())}
    blobs: dict[int, Blob] = {}
    tensors = {}
    for key, value in model.state_dict(keep_vars=True).items():
        if id(value) not in own or type(value) not in (torch.Tensor, torch.nn.Parameter):
            continue
        dtype = DTYPES.get(str(value.dtype).removeprefix("torch."))
        if dtype and value.layout == torch.strided and not value.is_quantized and not value.is_meta:
            tensors[key] = Tensor(dtype, tuple(value.shape), blobs.setdefault(id(value), _Live(value)))
    return tensors


def active_adapters(model: Any) -> dict[str, dict[str, Any]]:
    """Returns the config of each adapter that PEFT has switched on, as adapter_config.json would hold it."""
    holder = next((module for module in model.modules() if getattr(module, "peft_config", None)), None)
    if holder is None:
        return {}
    layer = next((module for module in model.modules() if hasattr(module, "lora_A")), None)
    active = getattr(layer, "active_adapters", holder.peft_config)
    configs = {name: config.to_dict() for name, config in holder.peft_config.items() if name in active}
    return {name: config | {"peft_type": config["peft_type"].value} for name, config in configs.items()}
