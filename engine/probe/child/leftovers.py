"""Pairs the layers that names could not, by their shapes and the order in which the two models first use them."""

from __future__ import annotations

from typing import Any, Iterator, NamedTuple

import numpy as np

from . import steps
from .runnable import Arrays, Runnable, layer_and_role, layers_of
from .steps import Step
from .tracing import Activation, Trace

MOST_PARTS = 4


class Layer(NamedTuple):
    keys: dict[str, str]  # by role
    shapes: dict[str, tuple[int, ...]]  # by role, with no counter
    fed: Activation | None  # None: it did not run


def signature(array: Any) -> tuple[int, int]:
    """The same for the same values in any order, so it finds a tensor again under any name and layout."""
    bits = np.asarray(array, "float32").view("uint32")
    return array.size, int(bits.sum(dtype="uint64"))


def source_layers(source: Runnable, arrays: Arrays) -> dict[str, str]:
    """For the layers of `arrays` that can be told, the source model's layer that has their weight."""
    weights = {layer: keys["weight"] for layer, keys in source.layers.items() if "weight" in keys}
    owners: dict[tuple[int, int], list[str]] = {}
    for layer, key in weights.items():
        owners.setdefault(signature(source.array(source.slots[key])), []).append(layer)
    found = {}
    for layer, keys in layers_of(arrays).items():
        matches = owners.get(signature(arrays[keys["weight"]]), []) if "weight" in keys else []
        if len(matches) == 1 or layer in matches:
            found[layer] = layer if layer in matches else matches[0]
    return found


def pair_leftovers(arrays: Arrays, source: Runnable, theirs: Trace, target: Runnable, ours: Trace) -> list[Step]:
    fitting = target.fitting(arrays)
    # A name that the model gives to a layer of another shape is no better than an unknown one.
    misfits = {layer_and_role(key)[0] for key in arrays if key in target.slots and key not in fitting}
    placed = {key for key in fitting if layer_and_role(key)[0] not in misfits}
    unfilled = set(target.unfilled(placed))
    spare = {key: array for key, array in arrays.items() if key not in placed}
    if not unfilled or not spare:
        return []
    origins = source_layers(source, spare)
    copies = _copies(spare, origins)
    offered = []
    for layer, keys in _in_order(layers_of(key for key in spare if key not in copies), theirs, origins):
        offered.append(_layer(keys, lambda key: spare[key].shape, theirs.fed.get(origins.get(layer, layer))))
    wanted = []
    for layer, keys in _in_order(target.layers, ours, {}):
        if unfilled.intersection(keys.values()) and placed.isdisjoint(
            key for key in keys.values() if target.is_learned(key)
        ):
            wanted.append(_layer(keys, target.shape, ours.fed.get(layer)))
    names: dict[str, str] = {}
    later: list[Step] = []
    while wanted:
        taken, filled = next(_choices(offered, wanted), ([], wanted[:1]))
        if taken:
            _add_steps(taken, filled, names, later)
        offered = [layer for layer in offered if not any(layer is one for one in taken)]
        wanted = wanted[len(filled) :]
    _place_copies(copies, names, target, arrays)
    consumed = {*names, *(key for step in later for key in step.get("parts", ()) if step["op"] == "fuse")}
    if any(new in arrays and new not in consumed for new in names.values()):
        return []  # it would overwrite a tensor that found no place
    return [*steps.rename(names), *later]


def _layer(keys: dict[str, str], shape_of: Any, fed: Activation | None) -> Layer:
    return Layer(keys, {role: tuple(shape_of(key)) for role, key in keys.items() if role != "counter"}, fed)


def _in_order(layers: dict[str, Any], run: Trace, origins: dict[str, str]) -> list[tuple[str, Any]]:
    places = {layer: place for place, layer in enumerate(run.fed)}
    return sorted(layers.items(), key=lambda item: places.get(origins.get(item[0], item[0]), len(places)))


def _copies(spare: Arrays, origins: dict[str, str]) -> dict[str, str]:
    """The file's tied copies, each with the key that it repeats."""
    first: dict[str, str] = {}
    copies = {}
    for layer, keys in layers_of(spare).items():
        if layer in origins and list(keys) == ["weight"]:
            original = first.setdefault(origins[layer], keys["weight"])
            if original != keys["weight"]:
                copies[keys["weight"]] = original
    return copies


def _place_copies(copies: dict[str, str], names: dict[str, str], target: Runnable, arrays: Arrays) -> None:
    for copy, original in copies.items():
        if original in names:
            shape = arrays[copy].shape
            free = [key for key in target.slots if key not in arrays and key not in names.values()]
            tied = [key for key in free if target.slots[key] is target.slots[names[original]]]
            places = tied or [key for key in free if target.shape(key) == shape and target.is_learned(key)]
            if len(places) == 1:
                names[copy] = places[0]


def _choices(offered: list[Layer], wanted: list[Layer]) -> Iterator[tuple[list[Layer], list[Layer]]]:
    """Which of the file's layers can fill the next of the model's, the earliest first."""
    for start, layer in enumerate(offered):
        if not layer.fed or not wanted[0].fed:
            # With no order to go by, only a layer that has no rival is taken.
            rivals = [other for other in (*offered, *wanted) if _fits(other, layer)]
            if len(rivals) == 2 and _fits(layer, wanted[0]):
                yield [layer], wanted[:1]
            continue
        if _fits(layer, wanted[0]):
            yield [layer], wanted[:1]
        for count in range(2, MOST_PARTS + 1):
            if _are_parts(offered[start : start + count], wanted[0]):
                yield offered[start : start + count], wanted[:1]
            if _are_parts(wanted[:count], layer):
                yield [layer], wanted[:count]


def _squeezed(shape: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(size for size in shape if size != 1)


def _fits(layer: Layer, place: Layer) -> bool:
    if layer.shapes.keys() != place.shapes.keys():
        return False
    return all(_layout_steps("", layer.shapes[role], shape) is not None for role, shape in place.shapes.items())


def _layout_steps(key: str, old: tuple[int, ...], new: tuple[int, ...]) -> list[Step] | None:
    if old == new:
        return []
    if _squeezed(old) == _squeezed(new):
        return [steps.reshape(key, new)]
    if len(old) == 2 and old[::-1] == new:
        return [steps.transpose(key)]
    is_flattened = min(len(old), len(new)) == 2 and old[0] == new[0] and np.prod(old) == np.prod(new)
    return [steps.reshape(key, new)] if is_flattened else None  # a convolution that covers its whole input


def _are_parts(parts: list[Layer], whole: Layer) -> bool:
    """Whether they read one input, and their rows make up the whole. Either side may be stored transposed."""
    if len(parts) < 2 or any(part.shapes.keys() != whole.shapes.keys() for part in parts):
        return False
    if not all(part.fed and parts[0].fed and is_same_input(part.fed, parts[0].fed) for part in parts):
        return False
    return all(_stacking(parts, whole, role) for role in whole.shapes)


def is_same_input(one: Activation, other: Activation) -> bool:
    return one.size == other.size and one.upstream == other.upstream and one.distance(other) == 0


class _Stacking(NamedTuple):
    rows: list[int]
    shape: tuple[int, ...]
    is_turned: bool  # the parts are stored as (in, out)


def _stacking(parts: list[Layer], whole: Layer, role: str) -> _Stacking | None:
    for is_turned in (False, True):
        shapes = [part.shapes[role][::-1] if is_turned else part.shapes[role] for part in parts]
        if all(shapes) and len({shape[1:] for shape in shapes}) == 1 and (len(shapes[0]) == 2 or not is_turned):
            rows = [shape[0] for shape in shapes]
            stacked = (sum(rows), *shapes[0][1:])
            if _layout_steps("", stacked, whole.shapes[role]) is not None:
                return _Stacking(rows, stacked, is_turned)
    return None


def _add_steps(taken: list[Layer], filled: list[Layer], names: dict[str, str], later: list[Step]) -> None:
    if len(taken) > 1:
        later += _fusing(_queries_first(taken), filled[0])
    elif len(filled) > 1:
        later += _splitting(taken[0], _queries_first(filled))
    else:
        names.update({key: filled[0].keys[role] for role, key in taken[0].keys.items() if role in filled[0].keys})
        for role, shape in filled[0].shapes.items():
            later += _layout_steps(filled[0].keys[role], taken[0].shapes[role], shape) or []


def _queries_first(parts: list[Layer]) -> list[Layer]:
    """They are the largest part, where heads share their keys and values."""
    return sorted(parts, key=lambda part: -int(np.prod(part.shapes.get("weight", ()))))


def _fusing(parts: list[Layer], whole: Layer) -> Iterator[Step]:
    for role, shape in whole.shapes.items():
        stacking = _stacking(parts, whole, role)
        assert stacking
        keys = [part.keys[role] for part in parts]
        if stacking.is_turned:
            yield from map(steps.transpose, keys)
        yield steps.fuse(keys, whole.keys[role])
        yield from _layout_steps(whole.keys[role], stacking.shape, shape) or []


def _splitting(whole: Layer, parts: list[Layer]) -> Iterator[Step]:
    for role, shape in whole.shapes.items():
        stacking = _stacking(parts, whole, role)
        assert stacking
        keys = [part.keys[role] for part in parts]
        yield from _layout_steps(whole.keys[role], shape, stacking.shape) or []
        yield steps.split(whole.keys[role], keys, stacking.rows)
        if stacking.is_turned:
            yield from map(steps.transpose, keys)
