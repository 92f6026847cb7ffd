"""Asks a library what its loader makes of stored keys: which it renames, and which it cuts up or joins."""

from __future__ import annotations

from typing import Any, Iterable, NamedTuple


class Reading(NamedTuple):
    renamed: dict[str, str]  # This leads from a stored key to the model's key, where the two differ.
    converted: dict[tuple[str, ...], list[str]]  # Each group of the model's keys is made from these stored ones.


def read_keys(model: Any, library: str, keys: Iterable[str]) -> Reading:
    if library == "transformers":
        return _transformers_reading(model, keys)
    old_names = {key: key for key in keys}
    if hasattr(model, "_fix_state_dict_keys_on_load"):
        model._fix_state_dict_keys_on_load(old_names)  # diffusers moves each value to its key of today.
    return Reading({old: new for new, old in old_names.items() if old != new}, {})


def _transformers_reading(model: Any, keys: Iterable[str]) -> Reading:
    try:
        from transformers import core_model_loading as loading
        from transformers.conversion_mapping import get_model_conversion_mapping
    except ImportError:  # Before version 5, the loader converted nothing but LayerNorm's old names.
        return Reading({}, {})
    state = model.state_dict()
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

    if len({tuple(shape[1:]) for shape in (*shapes.values(), *stored.values())}) != 1:
        return None
    numbered = {}
    total = 0
    for key, shape in shapes.items():
        numbers = torch.arange(total, total + shape[0], dtype=torch.float64)
        numbered[key] = numbers.reshape(-1, *[1] * (len(shape) - 1))
        total += shape[0]
    try:
        saved = saved_form(model, dict(numbered))
    except Exception:  # The conversion needs the columns too.
        return None
    places = {}
    for name, numbers in saved.items():
        key = _stored_spelling(name, stored, model.base_model_prefix)
        if key is None or not len(numbers) == numbers.numel() == stored[key][0]:
            return None
        places.update({number: (key, row) for row, number in enumerate(numbers.flatten().tolist())})
    if sorted(places) != list(range(total)):
        return None
    return {key: _runs(places[number] for number in numbers.flatten().tolist()) for key, numbers in numbered.items()}


def _stored_spelling(name: str, stored: Iterable[str], prefix: str) -> str | None:
    """Finds a key in a file, which may have or lack the base model's prefix."""
    return next((key for key in stored if name in (key, f"{prefix}.{key}") or key == f"{prefix}.{name}"), None)


def _runs(places: Iterable[tuple[str, int]]) -> list[list[Any]]:
    runs: list[list[Any]] = []
    for key, row in places:
        if runs and runs[-1][0] == key and runs[-1][1] + runs[-1][2] == row:
            runs[-1][2] += 1
        else:
            runs.append([key, row, 1])
    return runs
