"""Keeps a base and its config true to the larger vocabulary or the new head that an adapter brings."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

from ...base.lazy_numpy import np
from ...core.model_facts import ModelFacts, Size
from ...core.strides import with_size
from ...core.tensor import Tensor, computed


def new_sizes(facts: ModelFacts, state: Mapping[str, Any], supplied: Collection[str]) -> list[tuple[Size, int]]:
    """Returns each size that the adapter's own tensors change, with its new value."""
    found = []
    for size in facts.sizes:
        for key, axis in size.axes.items():
            old = facts.slots[key].shape
            if key in supplied and old and len(state[key].shape) == len(old) and state[key].shape[axis] != old[axis]:
                found.append((size, size.value + state[key].shape[axis] - old[axis]))
                break
    return found


def resized_bias(bias: Tensor, axis: int, length: int) -> Tensor:
    """Gives a bias a zero for each new token, as resize_token_embeddings does."""
    shape = with_size(bias.shape, axis, length)

    def make(start: int, stop: int) -> Any:
        values = bias.values(0, min(bias.count, length))
        return np.pad(values, (0, length - len(values)))[start:stop]

    return replace(bias, shape=shape, data=computed(bias.dtype, shape, make))
