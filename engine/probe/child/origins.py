"""Finds the source model's layers again among the file's tensors, whatever names and layouts those have by now."""

from __future__ import annotations

from typing import Any

import numpy as np

from .runnable import Arrays, Runnable


def signature(array: Any) -> tuple[int, int]:
    """Returns a mark that is the same for the same values in any order."""
    bits = np.asarray(array, "float32").view("uint32")
    return array.size, int(bits.sum(dtype="uint64"))


def source_keys(source: Runnable, arrays: Arrays) -> dict[str, str]:
    """Returns the source model's key for each array whose values, or else whose name, tell which one it is."""
    owners: dict[tuple[int, int], list[str]] = {}
    for key in source.layer_by_key():
        owners.setdefault(signature(source.array(source.slots[key])), []).append(key)
    found = {}
    for key, array in arrays.items():
        matches = owners.get(signature(array), [])
        if len(matches) == 1 or key in matches:
            found[key] = key if key in matches else matches[0]
    return found


def source_layers(source: Runnable, target: Runnable, arrays: Arrays) -> dict[str, str]:
    """Returns, for each of the target's layers that can be told, the source model's layer whose weight it holds."""
    weights = {keys["weight"]: layer for layer, keys in target.layers.items() if keys.get("weight") in arrays}
    layers = source.layer_by_key()
    origins = source_keys(source, {key: arrays[key] for key in weights})
    return {weights[key]: layers[origin] for key, origin in origins.items()}
