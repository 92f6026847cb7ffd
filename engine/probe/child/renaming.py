"""Asks a library what its loader makes of stored keys: which it renames, and which it cuts up or joins."""

from __future__ import annotations

import math
from typing import Any, Iterable, NamedTuple


class Reading(NamedTuple):
    renamed: dict[str, str]  # This leads from a stored key to the model's key, where the two differ.
    converted: dict[tuple[str, ...], list[str]]  # Each group of the model's keys is made from these stored ones.


def read_keys(model: Any, library: str, keys: Iterable[str], own_keys: Iterable[str] | None = None) -> Reading:
    """Returns what the loader makes of these keys. `own_keys` are the model's, if PEFT has wrapped its layers."""
    if library == "transformers":
        return _transformers_reading(model, keys, dict.fromkeys(own_keys or model.state_dict(), True))
    old_names = {key: key for key in keys}
    if hasattr(model, "_fix_state_dict_keys_on_load"):
        model._fix_state_dict_keys_on_load(old_names)  # diffusers moves each value to its key of today.
    return Reading({old: new for new, old in old_names.items() if old != new}, {})


def _transformers_reading(model: Any, keys: Iterable[str], state: dict[str, bool]) -> Reading:
    try:
        from transformers import core_model_loading as loading
        from transformers.conversion_mapping import get_model_conversion_mapping
    except ImportError:  # Before version 5, the loader converted nothing but LayerNorm's old names.
        return Reading({}, {})
    transforms = get_model_conversion_mapping(model)
    renamings = [entry for entry in transforms if isinstance(entry, loading.WeightRenaming)]
    converters = [entry for entry in transforms if isinstance(entry, loading.WeightConverter)]
    by_pattern = {pattern: converter for converter in converters for pattern in converter.source_patterns}
    reading = Reading({}, {})
    for key in sorted(keys, key=loading.dot_natural_key):
        name, pattern = loading.rename_source_key(key, renamings, converters, model.base_model_prefix, state)
        if name not in state:
            continue
        if pattern is not None:
            targets = by_pattern[pattern].target_patterns
            loaded = tuple(name.replace(targets[0], target) for target in targets)
            reading.converted.setdefault(loaded, []).append(key)
        elif name != key:
            reading.renamed[key] = name
    return reading


def saved_form(model: Any, tensors: dict[str, Any]) -> dict[str, Any]:
    """Returns these tensors of a transformers model as its save_pretrained would write them."""
    from transformers.core_model_loading import revert_weight_conversion

    return dict(revert_weight_conversion(model, tensors))


def stored_rows(
    model: Any, shapes: dict[str, list[int]], stored: dict[str, list[int]]
) -> dict[str, list[list[Any]]] | None:
    """Returns the runs of stored rows that make up each of the model's tensors, or None if whole rows do not.

    Each row of the model's tensors gets a number, and the library's own conversion shows where the numbers go.
    """
    import torch

    row_shapes = {tuple(shape[1:]) for shape in stored.values()}
    axes = len(min(row_shapes))
    if len(row_shapes) != 1 or any(tuple(shape[len(shape) - axes :]) not in row_shapes for shape in shapes.values()):
        return None
    numbered, firsts, total = {}, {}, 0
    for key, shape in shapes.items():
        leading = shape[: len(shape) - axes]  # Stacked experts have two axes that count rows.
        numbers = torch.arange(total, total + math.prod(leading), dtype=torch.float64)
        numbered[key], firsts[key] = numbers.reshape(*leading, *[1] * axes), total
        total += len(numbers)
    try:
        saved = saved_form(model, numbered)
    except Exception:  # The conversion needs the columns too.
        return None
    spellings = {name: key for key in stored for name in _spellings(key, model.base_model_prefix)}
    runs = []
    for name, numbers in saved.items():
        if name not in spellings or not len(numbers) == numbers.numel() == stored[spellings[name]][0]:
            return None
        runs += _runs(spellings[name], numbers.flatten(), list(firsts.values()))
    rows: dict[str, list[list[Any]]] = {key: [] for key in shapes}
    reached = 0
    for number, *run in sorted(runs):
        if number != reached:
            return None
        rows[[key for key, first in firsts.items() if first <= number][-1]].append(run)
        reached += run[2]
    return rows if reached == total else None


def _spellings(key: str, prefix: str) -> list[str]:
    """Returns the names that a stored key may stand for, since a file may have or lack the base model's prefix."""
    return [key, f"{prefix}.{key}", key[len(prefix) + 1 :] if key.startswith(f"{prefix}.") else key]


def _runs(key: str, numbers: Any, firsts: list[int]) -> list[list[Any]]:
    """Cuts a stored tensor's row numbers where they jump, or where another of the model's tensors starts."""
    import torch

    is_start = torch.isin(numbers, torch.tensor(firsts, dtype=numbers.dtype))
    is_start[1:] |= numbers[1:] != numbers[:-1] + 1
    is_start[0] = True
    starts = is_start.nonzero().flatten().tolist()
    return [[int(numbers[start]), key, start, stop - start] for start, stop in zip(starts, [*starts[1:], len(numbers)])]
