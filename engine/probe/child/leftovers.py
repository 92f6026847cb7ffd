"""Pairs the layers that names could not, by their shapes and the order in which the two models first use them."""

from __future__ import annotations

import math
from collections import Counter
from typing import Hashable, NamedTuple

from . import cells
from .experts import stacked_parts
from .forms import Layer, Moves, Shape, fitting_steps, note_surroundings
from .origins import source_keys
from .runnable import Arrays, Runnable, layers_of
from .steps import Step
from .tracing import Trace, Use, is_same_input

_ORIENTED = (Use.INPUTS_FIRST, Use.OUTPUTS_FIRST)


class Pairing(NamedTuple):
    steps: list[Step]
    gate_count: int  # The pairs whose style is open have this many gates. It is zero if there are none.


class Leftovers:
    """Holds the file's layers that have no place and the model's that have no values, in the order of their use."""

    def __init__(
        self, arrays: Arrays, source: Runnable, source_run: Trace, target: Runnable, target_run: Trace, *, by_name: bool
    ) -> None:
        """Without `by_name`, a learned tensor has no place even if the model has its name and its shape."""
        self.arrays = arrays
        self.target = target
        origins = source_keys(source, arrays)
        file_layers = _file_layers(arrays, origins, source)
        placed = {key for key in target.fitting(arrays) if by_name or not target.is_learned(key)}
        placed = _of_whole_layers(placed, file_layers, target)
        spare = {name: keys for name, keys in file_layers.items() if not placed.issuperset(keys.values())}
        self.copies = _copies(spare, origins)
        source_layers = source.layer_by_key()
        self.offered = []
        for name, keys in spare.items():
            first = keys.get("weight") or next(iter(keys.values()))
            if first not in self.copies:
                shapes = {role: arrays[key].shape for role, key in keys.items()}
                origin = source_layers.get(origins.get(first, ""), name)
                self.offered.append(Layer(name, keys, shapes, source_run, origin))
        filled = {id(target.slots[key]) for key in placed}
        self.wanted = []
        for name, keys in target.layers.items():
            if not any(id(target.slots[key]) in filled for role, key in keys.items() if role != "counter"):
                shapes = {role: target.shape(key) for role, key in keys.items()}
                self.wanted.append(Layer(name, keys, shapes, target_run, name))
        note_surroundings(self.offered, source, source_run)
        note_surroundings(self.wanted, target, target_run)
        self.offered.sort(key=lambda layer: layer.turn)
        self.wanted.sort(key=lambda layer: layer.turn)

    def pair(self, style: cells.Style) -> Pairing:
        is_learned = self.target.is_learned
        buffers = {layer for layer in self.wanted if not any(is_learned(one.key) for one in layer.tensors.values())}
        pairer = _Pairer(list(self.offered), list(self.wanted), buffers, style)
        while pairer.wanted:
            pairer.fill_next()
        self._place_copies(pairer.moves)
        return Pairing(pairer.moves.all_steps(list(self.arrays)), pairer.gate_count)

    def _place_copies(self, moves: Moves) -> None:
        """Gives a tied copy to the key that is tied in the model too, or else to the one empty key of its shape."""
        slots = self.target.slots
        for copy, original in self.copies.items():
            home = slots.get(moves.names.get(original, ""))
            free = [key for key in slots if key not in moves.filled and (key not in self.arrays or key in self.copies)]
            free = [key for key in free if self.target.shape(key) == self.arrays[copy].shape]
            places = [key for key in free if slots[key] is home] or list(filter(self.target.is_learned, free))
            if home is not None and len(places) == 1:
                moves.names[copy] = places[0]
                moves.filled.add(places[0])


def _file_layers(arrays: Arrays, origins: dict[str, str], source: Runnable) -> dict[str, dict[str, str]]:
    """Groups the file's keys by their names, and then gives each bare bias to its layer as the source model does."""
    layers = layers_of(arrays)
    holders = {origins.get(keys.get("weight", "")): keys for keys in layers.values() if list(keys) == ["weight"]}
    weights = {keys["bias"]: keys["weight"] for keys in source.layers.values() if keys.keys() == {"weight", "bias"}}
    for name, keys in list(layers.items()):
        key = next(iter(keys.values()))
        weight = weights.get(origins.get(key, ""))
        if len(keys) == 1 and weight and weight in holders:
            holders.pop(weight)["bias"] = key
            del layers[name]
    return layers


def _of_whole_layers(placed: set[str], file_layers: dict[str, dict[str, str]], target: Runnable) -> set[str]:
    """Returns the placed keys without those of a layer whose weight has no place, since a bias goes where it goes."""
    filled = {id(target.slots[key]) for key in placed}
    loose = [keys for keys in file_layers.values() if "weight" in keys and keys["weight"] not in placed]
    loose += [
        keys for keys in target.layers.values() if "weight" in keys and id(target.slots[keys["weight"]]) not in filled
    ]
    return placed - {key for keys in loose for key in keys.values()}


def _copies(layers: dict[str, dict[str, str]], origins: dict[str, str]) -> dict[str, str]:
    """Returns the file's tied copies, each with the key that it repeats."""
    first: dict[str, str] = {}
    copies = {}
    for keys in layers.values():
        if list(keys) == ["weight"] and keys["weight"] in origins:
            original = first.setdefault(origins[keys["weight"]], keys["weight"])
            if original != keys["weight"]:
                copies[keys["weight"]] = original
    return copies


class _Pairer:
    """Fills the model's layers one after another, each from the earliest of the file's layers that can fill it."""

    def __init__(self, offered: list[Layer], wanted: list[Layer], buffers: set[Layer], style: cells.Style) -> None:
        self.offered = offered
        self.wanted = wanted
        self.buffers = buffers  # These are the wanted layers that hold nothing learned.
        self.style = style
        self.moves = Moves()
        self.gate_count = 0

    def fill_next(self) -> None:
        place = self.wanted[0]
        if self._fill_recurrent_cell(place):
            return
        # A layer is fused, split or given a bias only if the other side has too few layers of its own kind.
        surplus = Counter(map(_kind, self.offered))
        surplus.subtract(map(_kind, self.wanted))
        spare = [layer for layer in self.offered if surplus[_kind(layer)] > 0]
        lacking = [layer for layer in self.wanted if surplus[_kind(layer)] < 0]
        for layer in self.offered:
            if _fits(layer, place) and ((layer.fed and place.fed) or self._needs_no_order(layer, place)):
                self._fill([self._best_rival(layer, place)], [place])
                return
            if layer in spare and place in lacking and self._fill_in_another_form(layer, spare, place, lacking):
                return
        self._remove([], [place])

    def _fill(self, taken: list[Layer], filled: list[Layer]) -> None:
        _move_layers(taken, filled, self.moves)
        self._remove(taken, filled)

    def _fill_cell(self, old: cells.Cell, new: cells.Cell) -> None:
        cells.move_cell(old, new, self.style, self.moves)
        self.gate_count = max(self.gate_count, old.sizes.gates)
        self._remove(old.layers, new.layers)

    def _remove(self, taken: list[Layer], filled: list[Layer]) -> None:
        self.offered = [layer for layer in self.offered if layer not in taken]
        self.wanted = [layer for layer in self.wanted if layer not in filled]

    def _fill_recurrent_cell(self, place: Layer) -> bool:
        """Converts a recurrent cell if only one side has the framework's own, and returns whether it did."""
        surplus = sum(map(cells.is_built_in, self.offered)) - sum(map(cells.is_built_in, self.wanted))
        for start, layer in enumerate(self.offered if surplus else ()):
            if surplus > 0:
                old = cells.built_in_cell(layer, self.offered)
                new = old and cells.hand_written_cell(self.wanted, old.sizes, self.style)
                if not old and _fits(layer, place):
                    return False
            else:
                new = cells.built_in_cell(place, self.wanted)
                old = new and cells.hand_written_cell(self.offered[start:], new.sizes, self.style)
            if old and new:
                self._fill_cell(old, new)
                return True
        return False

    def _best_rival(self, earliest: Layer, place: Layer) -> Layer:
        """Prefers a layer with as many weights before and after it as the place has.

        Two models may run parallel branches, such as an actor and a critic, in opposite orders.
        """
        rivals = (one for one in self.offered if one.fed and one.surroundings == place.surroundings)
        return next((one for one in rivals if place.fed and _fits(one, place)), earliest)

    def _fill_in_another_form(self, layer: Layer, spare: list[Layer], place: Layer, lacking: list[Layer]) -> bool:
        """Fills the place by fusing or splitting from this layer on, and returns whether that was possible."""
        if stack := stacked_parts(layer, spare, place):
            self._fill(stack[0], [place.with_weight(stack[1])])
            self._remove([], [place])
        elif stack := stacked_parts(place, lacking, layer):
            self._fill([layer.with_weight(stack[1])], stack[0])
            self._remove([layer], [])
        elif not layer.fed or not place.fed:
            return False
        elif parts := _parts(layer, spare, place):
            self._fill(parts, [place])
        elif parts := _parts(place, lacking, layer):
            self._fill([layer], parts)
        elif joined := cells.joined_and_apart(place, self.offered[self.offered.index(layer) :], self.style):
            self._fill_cell(*reversed(joined))
        elif joined := cells.joined_and_apart(layer, self.wanted, self.style):
            self._fill_cell(*joined)
        elif _fits(layer, place, but_for_a_bias=True):
            self._fill([layer], [place])
        else:
            return False
        return True

    def _needs_no_order(self, layer: Layer, place: Layer) -> bool:
        """Returns whether a pair can be made though a layer did not run.

        It can if it has no rival, or if it is of buffers such as masks, which every block has alike.
        """
        counts = {sum(_fits(other, layer) for other in side) for side in (self.offered, self.wanted)}
        return counts == {1} or (len(counts) == 1 and place in self.buffers and not layer.fed)


def _kind(layer: Layer) -> Hashable:
    return frozenset(layer.tensors), math.prod(layer.shape)


def _fits(layer: Layer, place: Layer, but_for_a_bias: bool = False) -> bool:
    unshared = layer.tensors.keys() ^ place.tensors.keys()
    if unshared - ({"bias"} if but_for_a_bias else set()):
        return False
    if layer.use in _ORIENTED and place.use in _ORIENTED and layer.shape != place.shape:
        return False
    if cells.are_opposite_matrices(layer, place):
        return False
    shared = layer.tensors.keys() - unshared
    return all(fitting_steps("", layer.tensors[role].plain, place.tensors[role].plain) is not None for role in shared)


def _columns(layer: Layer) -> int:
    return math.prod(layer.shape[1:])


def _parts(first: Layer, layers: list[Layer], whole: Layer) -> list[Layer]:
    """Returns the layers, from `first` on, whose rows make up those of `whole`. Returns none if no layers do.

    Those that read the same input come first, with the queries of all heads before their keys. Cross-attention's
    projections read two inputs, so the layers that follow can be parts too.
    """
    if len(whole.shape) < 2 or not whole.tensors.keys() <= {"weight", "bias"}:
        return []
    alike = [layer for layer in layers[layers.index(first) :] if layer.fed and len(layer.shape) > 1]
    alike = [layer for layer in alike if layer.shape[1:] == first.shape[1:] and _columns(layer) == _columns(whole)]
    if first not in alike:
        return []
    siblings = [layer for layer in alike if first.fed and layer.fed and is_same_input(layer.fed, first.fed)]
    families = list(dict.fromkeys(layer.family for layer in siblings))
    siblings.sort(key=lambda layer: families.index(layer.family))
    parts: list[Layer] = []
    rows = 0
    for layer in dict.fromkeys([*siblings, *alike]):
        parts.append(layer)
        rows += layer.shape[0]
        if rows >= whole.shape[0]:
            break
    return _queries_first(parts) if rows == whole.shape[0] and len(parts) > 1 else []


def _queries_first(parts: list[Layer]) -> list[Layer]:
    """Puts the largest of three parts first, which is the queries' where heads share their keys and values."""
    by_size = sorted(parts, key=lambda part: -part.shape[0])
    return by_size if len(parts) == 3 and by_size[1].shape == by_size[2].shape else parts


def _move_layers(taken: list[Layer], filled: list[Layer], moves: Moves) -> None:
    if len(taken) > 1 or len(filled) > 1:
        _move_rows(taken, filled, moves)
        return
    old, new = taken[0], filled[0]
    if old.counter and new.counter:
        moves.names[old.counter] = new.counter
    for role in old.tensors:
        if role in new.tensors:
            moves.move(old.tensors[role], new.tensors[role])
    if "bias" in new.tensors and "bias" not in old.tensors:
        bias = new.tensors["bias"]
        moves.give(moves.zeros(bias.key, bias.plain[0], new.tensors["weight"].key), bias.plain, bias)


def _move_rows(taken: list[Layer], filled: list[Layer], moves: Moves) -> None:
    """Fuses the file's layers and splits the result into the model's. A part with no bias gets one of zeros."""
    rows = [layer.shape[0] for layer in filled]
    weight = moves.fuse([moves.take(layer.tensors["weight"]) for layer in taken])
    if any("bias" in layer.tensors for layer in filled):
        biases = [_bias_of(layer, weight, moves) for layer in taken]
        for layer, key in zip(filled, moves.split(moves.fuse(biases), rows)):
            if "bias" in layer.tensors:  # A bias with no place stays, and is reported as an unexpected key.
                moves.give(key, layer.shape[:1], layer.tensors["bias"])
    for layer, key in zip(filled, moves.split(weight, rows)):
        shape: Shape = (layer.shape[0], *taken[0].shape[1:])
        moves.give(key, shape, layer.tensors["weight"])


def _bias_of(layer: Layer, weight: str, moves: Moves) -> str:
    if "bias" in layer.tensors:
        return moves.take(layer.tensors["bias"])
    return moves.zeros(layer.name, layer.shape[0], weight)
