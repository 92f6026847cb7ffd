"""Keeps a base and its config true to the larger vocabulary or the new head that an adapter brings."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

from ...base.lazy_numpy import np
from ...base.wording import counted, shape_text
from ...core.model_facts import ModelFacts, Size
from ...core.names import leaf
from ...core.strides import with_size
from ...core.tensor import Tensor, computed
from .adapter import cannot_merge
from .draft import ASK_THE_LIBRARY, Draft
from .placing import wrong_base


def follow_sizes(draft: Draft, facts: ModelFacts) -> None:
    """Makes the config describe the class that was trained, with its vocabulary and its number of classes."""
    supplied = {name for name in draft.sources if isinstance(draft.state[name], Tensor)}
    explained: set[str] = set()
    for size, value in _new_sizes(facts, draft.state, supplied):
        _resize(draft, facts, size, value)
        explained.update(size.axes)
    for name in supplied - explained:
        places = (place.shape for place in (draft.base.get(name), facts.slots.get(name)) if place)
        if draft.state[name].shape not in places and draft.config and not draft.result.outgrows_config:
            draft.result.outgrows_config = True
            draft.result.notes.append(f"{facts.name} has no place for {name}, so the result has no config.")
    has_new_head = any(draft.base.get(name) is None or name in explained for name in supplied)
    if has_new_head and "model_type" in draft.config and draft.config.get("architectures") != [facts.name]:
        draft.configure(["architectures"], [facts.name])


def _resize(draft: Draft, facts: ModelFacts, size: Size, value: int) -> None:
    """Resizes the biases that follow a size. If the adapter leaves a matrix at the old size, its base differed."""
    for key, axis in size.axes.items():
        tensor, shape = draft.state.get(key), facts.slots[key].shape
        length = shape[axis] + value - size.value if shape else None
        if length is None or tensor is None or tensor.shape[axis] == length:
            continue
        if key in draft.sources or tensor.count != tensor.shape[axis] or not leaf(key).endswith("bias"):
            unit = "tokens" if size.name == "vocab_size" else "classes"
            detail = f"It has {value:,} {unit}, and the base's {key} has {size.value:,}."
            if value < size.value or key in draft.sources:
                raise wrong_base(draft.base_name, detail)
            detail += " Either it was made for another base, or the new rows of that tensor were never saved."
            raise cannot_merge("unsupported-adapter", f"The adapter does not hold the resized {key}", detail)
        draft.state[key] = _resized_bias(tensor, axis, length)
    draft.result.sizes[size.name] = value
    for path in size.paths:
        draft.configure(path, value)


def follow_sizes_by_shape(draft: Draft) -> None:
    """Handles a model that no library knows. Of its config, only the size of the vocabulary can be corrected."""
    for name in draft.sources:
        new, old = draft.state[name], draft.base.get(name)
        if not isinstance(new, Tensor) or len(new.shape) != 2 or (old and old.shape == new.shape):
            continue
        if old and any(draft.state[key].shape == old.shape for key in draft.base):
            detail = f"Its {name} has {new.shape[0]:,} rows, and the base's has {old.shape[0]:,}."
            raise wrong_base(draft.base_name, detail)
        if old and draft.config.get("vocab_size") == old.shape[0]:
            draft.configure(["vocab_size"], new.shape[0])
        elif draft.config and not draft.adapter.holds_its_base:
            title = f"Nothing here can tell how the config must change for the adapter's {name}"
            detail = "Neither the catalogue nor an installed library knows the base's model."
            raise cannot_merge("unsupported-adapter", title, detail, draft.sources[name], ASK_THE_LIBRARY)


def describe_new_shapes(draft: Draft) -> None:
    for name in draft.sources:
        new, old = draft.state.get(name), draft.base.get(name)
        if isinstance(new, Tensor) and len(new.shape) == 2 and not (old and old.shape == new.shape):
            was = f"was {shape_text(old.shape)}" if old else "is new"
            draft.result.notes.append(f"{name} {was}, with {counted(new.shape[0], 'row')} in the adapter.")


def _new_sizes(facts: ModelFacts, state: Mapping[str, Any], supplied: Collection[str]) -> list[tuple[Size, int]]:
    """Returns each size that the adapter's own tensors change, with its new value."""
    found = []
    for size in facts.sizes:
        for key, axis in size.axes.items():
            old = facts.slots[key].shape
            if key in supplied and old and len(state[key].shape) == len(old) and state[key].shape[axis] != old[axis]:
                found.append((size, size.value + state[key].shape[axis] - old[axis]))
                break
    return found


def _resized_bias(bias: Tensor, axis: int, length: int) -> Tensor:
    """Gives a bias a zero for each new token, as resize_token_embeddings does."""
    shape = with_size(bias.shape, axis, length)

    def make(start: int, stop: int) -> Any:
        values = bias.values(0, min(bias.count, length))
        return np.pad(values, (0, length - len(values)))[start:stop]

    return replace(bias, shape=shape, data=computed(bias.dtype, shape, make))
