"""Makes the steps of a recipe that move values, and tries them on NumPy arrays.

The engine's own edits cannot serve here, since this folder runs under the user's interpreter and a search tries
thousands of steps in memory. A test holds the two to the same results, and the engine's result gets the final run.
"""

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


def fuse(parts: Iterable[str], key: str, axis: int = 0) -> Step:
    return {"op": "fuse", "parts": list(parts), "key": key, "axis": axis}


def split(key: str, parts: Iterable[str], sizes: Iterable[int], axis: int = 0) -> Step:
    return {"op": "split", "key": key, "parts": list(parts), "sizes": list(sizes), "axis": axis}


def offset(key: str, amount: float) -> Step:
    return {"op": "offset", "key": key, "amount": amount}


def add_zero_bias(key: str, size: int, like: str) -> Step:
    return {"op": "add-zero-bias", "key": key, "size": size, "like": like}


def sum_biases(parts: Iterable[str], key: str) -> Step:
    return {"op": "sum-biases", "parts": list(parts), "key": key}


def applied(arrays: Arrays, steps: Iterable[Step]) -> Arrays:
    """Returns the arrays after the steps. An array that no step touches stays the same object."""
    arrays = dict(arrays)
    for step in steps:
        if step["op"] == "rename":
            arrays.update({new: arrays.pop(old) for old, new in step["names"].items()})
        elif step["op"] == "split":
            ends = np.cumsum(step["sizes"])[:-1]
            arrays.update(zip(step["parts"], np.split(arrays.pop(step["key"]), ends, step["axis"])))
        else:
            arrays[step["key"]] = _result(arrays, step)
    return arrays


def _result(arrays: Arrays, step: Step) -> Any:
    """Returns the one array that the step makes, and removes any parts that it is made from."""
    if step["op"] == "fuse":
        return np.concatenate([arrays.pop(part) for part in step["parts"]], step["axis"])
    if step["op"] == "sum-biases":
        return np.sum([arrays.pop(part) for part in step["parts"]], axis=0)
    if step["op"] == "add-zero-bias":
        return np.zeros(step["size"], arrays[step["like"]].dtype)
    array = arrays[step["key"]]
    if step["op"] == "transpose":
        return array.transpose(step["axes"])
    if step["op"] == "offset":
        return array + np.float32(step["amount"])
    if step["op"] == "reshape":
        return array.reshape(step["shape"])
    places = np.arange(array.shape[step["axis"]]).reshape(step["sizes"]).transpose(step["order"])
    return array.take(places.ravel(), step["axis"])
