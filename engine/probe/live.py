"""Reads and fills a model that lives in this process. Its framework is already imported by its owner."""

import os
import sys
from pathlib import Path
from typing import Any

import numpy as np

from ..core.architecture import Architecture
from ..core.names import leaf, parent
from ..core.tensor import Tensor
from .child.layout import describe


def architecture_of(model: Any) -> Architecture:
    return Architecture.from_layout(type(model).__name__, describe(model), None)


def is_first_rank() -> bool:
    distributed = sys.modules.get("torch.distributed")
    if distributed and distributed.is_available() and distributed.is_initialized():
        return bool(distributed.get_rank() == 0)
    return (os.environ.get("RANK") or os.environ.get("RANK_ID") or "0") == "0"


def can_fill_in_place(model: Any) -> bool:
    """Not where the state dict is made of copies or placeholders, as with lazy, meta or sharded parameters."""
    import torch

    own = {id(tensor) for tensor in (*model.parameters(), *model.buffers())}
    values = model.state_dict(keep_vars=True).values()
    return all(id(v) in own and type(v) in (torch.Tensor, torch.nn.Parameter) and not v.is_meta for v in values)


def fill_module(model: Any, tensors: dict[str, Tensor]) -> None:
    """Copies tensor by tensor, so that no second copy of the weights is ever in memory."""
    import torch

    with torch.no_grad():
        for key, place in model.state_dict().items():
            if (tensor := tensors.get(key)) is None:
                continue
            raw = torch.from_numpy(_bytes(tensor)) if tensor.count else torch.empty(0, dtype=torch.uint8)
            place.copy_(raw.view(getattr(torch, tensor.dtype.name)).reshape(tensor.shape))


def load_module(model: Any, file: Path, target: Architecture) -> None:
    import torch

    hollow = any(parameter.is_meta for parameter in model.parameters())
    model.load_state_dict(torch.load(str(file), weights_only=True, mmap=not hollow), assign=hollow)
    for first, *others in target.ties if hollow else ():  # assigning gave each name a parameter of its own
        for key in others:
            setattr(
                model.get_submodule(parent(key)), leaf(key), getattr(model.get_submodule(parent(first)), leaf(first))
            )


def fill_cell(cell: Any, tensors: dict[str, Tensor]) -> None:
    import mindspore

    for parameter in cell.get_parameters():
        if (tensor := tensors.get(parameter.name)) is None:
            continue
        values = tensor.values().reshape(tensor.shape).copy()
        try:
            value = mindspore.Tensor(values, parameter.dtype)
        except SystemError:  # MindSpore 2.10's first call in a process fails under NumPy 2
            value = mindspore.Tensor(values, parameter.dtype)
        parameter.set_data(value)


def _bytes(tensor: Tensor) -> Any:
    buffer, position = np.empty(tensor.data.size, np.uint8), 0
    for chunk in tensor.data.chunks():
        buffer[position : position + len(chunk)] = np.frombuffer(chunk, np.uint8)
        position += len(chunk)
    return buffer
