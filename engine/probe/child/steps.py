"""The engine's edits that move values, on NumPy arrays. A step is written as a recipe writes it."""

from __future__ import annotations

from typing import Any, Dict, Iterable

import numpy as np

from .runnable import Arrays

Step = Dict[str, Any]


def rename(names: dict[str, str]) -> list[Step]:
    changed = {old: new for old, new in names.items() if old != new}
    return [{"op": "rename", "names": changed}] if changed else []


def transpose(key: str, axes: Iterable[int] = (1, 0)) -> Step:
    return {"op": "transpose", "key": key, "axes": list(axes)}


def reshape(key: str, shape: Iterable[int]) -> Step:
    return {"op": "reshape", "key": key, "shape": list(shape)}


def regroup(key: str, sizes: Iterable[int], order: Iterable[int], axis: int = 0) -> Step:
    return {"op": "regroup", "key": key, "sizes": list(sizes), "order": list(order), "axis": axis}


def fuse(parts: Iterable[str], key: str) -> Step:
    return {"op": "fuse", "parts": list(parts), "key": key}


def split(key: str, parts: Iterable[str], sizes: Iterable[int]) -> Step:
    return {"op": "split", "key": key, "parts": list(parts), "sizes": list(sizes)}


def applied(arrays: Arrays, steps: Iterable[Step]) -> Arrays:
    arrays = dict(arrays)
    for step in steps:
        key = step.get("key", "")
        if step["op"] == "rename":
            arrays.update({new: arrays.pop(old) for old, new in step["names"].items()})
        elif step["op"] == "transpose":
            arrays[key] = arrays[key].transpose(step["axes"])
        elif step["op"] == "reshape":
            arrays[key] = arrays[key].reshape(step["shape"])
        elif step["op"] == "regroup":
            arrays[key] = _regrouped(arrays[key], step["sizes"], step["order"], step["axis"])
        elif step["op"] == "fuse":
            arrays[key] = np.concatenate([arrays.pop(part) for part in step["parts"]])
        else:
            arrays.update(zip(step["parts"], np.split(arrays.pop(key), np.cumsum(step["sizes"])[:-1])))
    return arrays


def _regrouped(array: Any, sizes: list[int], order: list[int], axis: int) -> Any:
    places = np.arange(array.shape[axis]).reshape(sizes).transpose(order).ravel()
    return array.take(places, axis)
