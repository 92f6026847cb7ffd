"""Unwraps the tensor subclasses that have no storage of their own, and keep their values in attributes."""

from typing import Any

from ...core.names import child
from ...core.shape import Shape
from ...core.tensor import Tensor
from ...core.tree import flattened
from .machine import Name
from .notes import Notes


class Parts(dict[str, Tensor]):
    """The plain tensors inside one subclass. In a dict they take its place, under its name and theirs."""


def unwrapped(kind: Name, shape: Shape, state: Any, is_partial_sum: bool, notes: Notes) -> Tensor | Parts:
    local = _local_tensors(kind, state)
    if local is None:
        parts = Parts(flattened(state if isinstance(state, dict) else {"state": state}))
        notes.opaque[id(parts)] = str(kind)
        return parts
    notes.leave(kind.name, state)
    if len(local) != 1 or local[0].shape != shape or is_partial_sum:
        notes.pieces.update(id(tensor.data) for tensor in local)
        notes.is_one_rank = True  # even if it holds nothing of this tensor
    if len(local) == 1:
        return local[0]
    return Parts((f"shard{number}", tensor) for number, tensor in enumerate(local))


def _local_tensors(kind: Name, state: Any) -> list[Tensor] | None:
    """Returns this rank's parts of a distributed tensor, or None for any other class."""
    if not kind.module.startswith("torch.distributed"):
        return None
    if kind.name == "DTensor":
        local = [state["_local_tensor"]]
    elif kind.name == "ShardedTensor":
        local = [shard["tensor"] for shard in state[0]]
    else:
        return None
    return local if all(isinstance(tensor, Tensor) for tensor in local) else None


def put(mapping: dict[Any, Any], key: Any, value: Any) -> None:
    if type(value) is Parts and isinstance(key, str):
        mapping.update((child(key, name), tensor) for name, tensor in value.items())
    else:
        mapping[key] = value
