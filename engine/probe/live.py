"""Reads and fills a model that lives in this process. Its framework is already imported by its owner."""

import os
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from ..architecture import Architecture
from ..checkpoint import Checkpoint
from ..checks.values import broken_checksums
from ..edits.base import apply_edits
from ..edits.cast import casts_for
from ..export import Destination, export
from ..findings import Refusal
from ..names import leaf, parent
from ..tensor import Tensor
from ..writers.registry import WRITERS
from .child.layout import describe
from .runner import Probe


def architecture_of(model: Any) -> Architecture:
    return Architecture.from_layout(type(model).__name__, describe(model), None)


def is_first_rank() -> bool:
    distributed = sys.modules.get("torch.distributed")
    if distributed and distributed.is_available() and distributed.is_initialized():
        return bool(distributed.get_rank() == 0)
    return (os.environ.get("RANK") or os.environ.get("RANK_ID") or "0") == "0"


def fill(model: Any, mended: Checkpoint, target: Architecture) -> None:
    """Whatever could refuse does so before the first value is copied. The model keeps its own untrained tensors."""
    if damage := list(broken_checksums(mended)):
        raise Refusal(damage)
    casts = casts_for(mended, target)
    mended = apply_edits(mended, casts)
    for key in (key for cast in casts for key in cast.keys or ()):
        for _ in mended.weights.tensors[key].data.chunks():  # a cast refuses an overflow as it is read
            pass
    tensors = {key: tensor for key, tensor in mended.weights.tensors.items() if not tensor.is_made_up}
    if target.framework == "mindspore":
        _fill_cell(model, tensors)
    elif _is_plain(mended) and _can_fill_in_place(model):
        _fill_module(model, tensors)
    else:
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
            file = Path(folder, "weights.pt")
            export(mended, WRITERS["torch"], Destination(file, verify=False), target, Probe())
            _load_module(model, file, target)


def _is_plain(checkpoint: Checkpoint) -> bool:
    """Whether each entry is a dense tensor that can simply be copied into its place."""
    entries = checkpoint.weights.entries.values()
    return all(isinstance(value, Tensor) and value.dtype.kind not in ("quantized", "packed") for value in entries)


def _can_fill_in_place(model: Any) -> bool:
    """Not where the state dict is made of copies or placeholders, as with lazy, meta or sharded parameters."""
    import torch

    own = {id(tensor) for tensor in (*model.parameters(), *model.buffers())}
    values = model.state_dict(keep_vars=True).values()
    return all(id(v) in own and type(v) in (torch.Tensor, torch.nn.Parameter) and not v.is_meta for v in values)


def _fill_module(model: Any, tensors: dict[str, Tensor]) -> None:
    """Copies tensor by tensor, so that no second copy of the weights is ever in memory."""
    import torch

    with torch.no_grad():
        for key, place in model.state_dict().items():
            if (tensor := tensors.get(key)) is None:
                continue
            raw = torch.from_numpy(_bytes(tensor)) if tensor.count else torch.empty(0, dtype=torch.uint8)
            place.copy_(raw.view(getattr(torch, tensor.dtype.name)).reshape(tensor.shape))


def _load_module(model: Any, file: Path, target: Architecture) -> None:
    import torch

    hollow = any(parameter.is_meta for parameter in model.parameters())
    model.load_state_dict(torch.load(str(file), weights_only=True, mmap=not hollow), assign=hollow)
    for first, *others in target.ties if hollow else ():  # assigning gave each name a parameter of its own
        for key in others:
            setattr(
                model.get_submodule(parent(key)), leaf(key), getattr(model.get_submodule(parent(first)), leaf(first))
            )


def _fill_cell(cell: Any, tensors: dict[str, Tensor]) -> None:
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
