"""Lists the changes that the search tries on the layers just before a difference, the likeliest first."""

from __future__ import annotations

import itertools
import math
from typing import Any, Dict, Iterator, List, NamedTuple, Sequence

from . import steps
from .forms import family_of
from .runnable import Arrays
from .steps import Step

Keys = Dict[str, str]  # These are one layer's keys, by role.
Steps = List[Step]
LARGEST_HEAD = 512


class Change(NamedTuple):
    what: str  # This describes the change to the user.
    layers: Sequence[str]
    steps: Steps
    kind: Any = None  # The same change in another block has the same kind.


def moved(places: dict[str, str], layers: dict[str, Keys], arrays: Arrays) -> Steps:
    """Returns the steps that give each layer's tensors to the layer that it maps to, transposed if need be."""
    names = {}
    for old, new in places.items():
        names.update({key: layers[new][role] for role, key in layers[old].items()})
    transposes = [steps.transpose(new) for old, new in names.items() if arrays[old].shape != arrays[new].shape]
    return steps.rename(names) + transposes


def shapes_of(keys: Keys, arrays: Arrays) -> tuple[Any, ...]:
    """Returns a value that is the same for layers that can take each other's tensors."""
    shapes = {role: arrays[key].shape for role, key in keys.items()}
    return tuple(sorted((role, tuple(sorted(shape)) if len(shape) == 2 else shape) for role, shape in shapes.items()))


class Changes:
    def __init__(self, layers: dict[str, Keys], arrays: Arrays, widths: set[int]) -> None:
        self.layers = layers
        self.arrays = arrays
        self.widths = widths

    def shape(self, layer: str) -> tuple[int, ...]:
        key = self.layers[layer].get("weight")
        return tuple(self.arrays[key].shape) if key else ()

    def are_alike(self, one: str, other: str) -> bool:
        return shapes_of(self.layers[one], self.arrays) == shapes_of(self.layers[other], self.arrays)

    def swaps(self, layer: str, others: Sequence[str]) -> Iterator[Change]:
        for other in others:
            if other != layer and self.are_alike(layer, other):
                change = moved({layer: other, other: layer}, self.layers, self.arrays)
                yield Change("swapped", (layer, other), change)

    def cell_swaps(self, layer: str) -> Iterator[Change]:
        """Yields swaps of a whole recurrent cell with another, such as the one that reads in the other direction."""
        state = layer.replace("weight_ih", "weight_hh")
        for other in self.layers if state != layer and state in self.layers else ():
            other_state = other.replace("weight_ih", "weight_hh")
            if other in (layer, other_state) or other_state not in self.layers or not self.are_alike(layer, other):
                continue
            places = {layer: other, other: layer, state: other_state, other_state: state}
            yield Change("swapped", list(places), moved(places, self.layers, self.arrays))

    def offsets(self, layer: str) -> Iterator[Change]:
        """Yields the changes between a norm that multiplies by its weight and one that multiplies by one more."""
        for amount in (1.0, -1.0) if len(self.shape(layer)) == 1 else ():
            step = steps.offset(self.layers[layer]["weight"], amount)
            yield Change(f"{amount:+g} added to the gain", (layer,), [step], ("offset", amount))

    def simple(self, group: Sequence[str]) -> Iterator[Change]:
        """Yields other orders and transposes for a group of layers that read one input."""
        for order, change in self._orders(group):
            if change:
                yield Change("reordered", group, change, ("order", order))
        transposable = [(layer, axes) for layer in group for axes in self._transposes(layer)]
        for layer, axes in transposable:
            step = steps.transpose(self.layers[layer]["weight"], axes)
            yield Change("transposed", (layer,), [step], ("turn", group.index(layer), axes))
        if len(transposable) > 1:
            for order, change in self._orders(group):
                transposes = [
                    steps.transpose(self.layers[name]["weight"], self._transposes(name)[0])
                    for name in dict(transposable)
                ]
                yield Change("transposed and reordered" if change else "transposed", group, transposes + change, order)

    def _transposes(self, layer: str) -> list[tuple[int, ...]]:
        shape = self.shape(layer)
        rest = tuple(range(2, len(shape)))
        transposes = []
        if len(shape) > 1 and shape[0] == shape[1] > 1:
            transposes.append((1, 0, *rest))
        if len(shape) == 3 and shape[1] == shape[2] > 1:  # This may be a stack of square experts.
            transposes.append((0, 2, 1))
        if len(shape) == 4 and shape[2] == shape[3] > 1:
            transposes.append((0, 1, 3, 2))
        return transposes

    def _orders(self, group: Sequence[str]) -> Iterator[tuple[tuple[int, ...], Steps]]:
        for order in itertools.islice(itertools.permutations(range(len(group))), 24):
            places = {group[place]: layer for layer, place in zip(group, order)}
            if all(self.are_alike(old, new) for old, new in places.items()):
                yield order, moved(places, self.layers, self.arrays)

    def blocks(self, layers: Sequence[str]) -> Iterator[Change]:
        """Yields new orders for blocks of rows, the same in each layer. Such blocks are gates or fused projections."""
        if not all(len(self.shape(layer)) > 1 for layer in layers):
            return
        rows = self.shape(layers[0])[0]
        for count in (2, 3, 4, 6):
            if rows % count:
                continue
            for order in _block_orders(count):
                change: Steps = []
                for key in (key for layer in layers for key in self._row_keys(layer).values()):
                    parts = [f"{key}:{number}" for number in range(count)]
                    change.append(steps.split(key, parts, [rows // count] * count))
                    change.append(steps.fuse([parts[number] for number in order], key))
                yield Change("blocks of rows reordered", layers, change, ("blocks", order, len(layers)))

    def columns(self, layer: str, channels: int) -> Iterator[Change]:
        """Yields new orders of columns, for a grid that only one of the models flattens with its channels last."""
        shape = self.shape(layer)
        if len(shape) == 2 and 1 < channels < shape[1] and shape[1] % channels == 0:
            places = shape[1] // channels
            for sizes in ((channels, places), (places, channels)):
                step = steps.regroup(self.layers[layer]["weight"], sizes, (1, 0), axis=1)
                yield Change("columns regrouped", (layer,), [step])

    def joined_inputs(self, layer: str, earlier: Sequence[str]) -> Iterator[Change]:
        """Yields swaps of two runs of columns, for inputs that the models join in opposite orders.

        The columns are cut in half, or where the outputs of an earlier layer would begin or end.
        """
        shape = self.shape(layer)
        if len(shape) < 2:
            return
        key, columns = self.layers[layer]["weight"], shape[1]
        widths = [size for other in earlier for size in self.shape(other)[:2] if size < columns]
        parts = [f"{key}:0", f"{key}:1"]
        for cut in dict.fromkeys([columns // 2, *widths, *(columns - width for width in widths)]):
            if cut:
                change = [steps.split(key, parts, [cut, columns - cut], axis=1), steps.fuse(parts[::-1], key, axis=1)]
                yield Change("joined inputs swapped", (layer,), change, ("joined", 2 * cut == columns))

    def heads(self, group: Sequence[str], reordered: bool) -> Iterator[Change]:
        """Yields other orders for the rows of attention's projections. With `reordered`, these also change places."""
        if not all(len(self.shape(layer)) > 1 for layer in group):
            return
        for before, parts, after in self._as_parts(group):
            for what, kind, change in _head_changes(parts, self.widths, reordered, len(group) != len(parts)):
                yield Change(what, group, [*before, *change, *after], (len(group), kind))

    def _row_keys(self, layer: str) -> Keys:
        rows = self.shape(layer)[:1]
        return {role: key for role, key in self.layers[layer].items() if self.arrays[key].shape[:1] == rows}

    def _as_parts(self, group: Sequence[str]) -> Iterator[tuple[Steps, list[_Part], Steps]]:
        """Yields the projections as parts, between the steps that make those parts and the steps that undo that."""
        if len(group) > 3:
            yield from self._families_as_parts(group)
            return
        if len(group) > 1:
            yield [], [_Part(self._row_keys(layer), self.shape(layer)) for layer in group], []
            yield from self._query_and_key_value(group)
            return
        keys = self._row_keys(group[0])
        rows, *rest = self.shape(group[0])
        shared = (rows - rest[0]) // 2  # Several queries may share these keys and values.
        for sizes in dict.fromkeys(((rows // 3,) * 3, (rest[0], shared, shared), (rows // 2,) * 2)):
            if sum(sizes) == rows and min(sizes) > 0:
                parts = [_Part({r: f"{k}:{n}" for r, k in keys.items()}, (size, *rest)) for n, size in enumerate(sizes)]
                before = [steps.split(key, [part.keys[role] for part in parts], sizes) for role, key in keys.items()]
                after = [steps.fuse([part.keys[role] for part in parts], key) for role, key in keys.items()]
                yield before, parts, after

    def _query_and_key_value(self, group: Sequence[str]) -> Iterator[tuple[Steps, list[_Part], Steps]]:
        """Splits the second of two projections into its key and its value, and fuses them afterwards."""
        for query, both in itertools.permutations(group) if len(group) == 2 else ():
            rows, *rest = self.shape(both)
            if rows % 2 or rows == self.shape(query)[0] or self.shape(query)[0] % (rows // 2):
                continue
            keys = self._row_keys(both)
            halves = [_Part({role: f"{key}:{n}" for role, key in keys.items()}, (rows // 2, *rest)) for n in (0, 1)]
            names = {key: [half.keys[role] for half in halves] for role, key in keys.items()}
            before = [steps.split(key, parts, [rows // 2] * 2) for key, parts in names.items()]
            after = [steps.fuse(parts, key) for key, parts in names.items()]
            yield before, [_Part(self._row_keys(query), self.shape(query)), *halves], after

    def _families_as_parts(self, group: Sequence[str]) -> Iterator[tuple[Steps, list[_Part], Steps]]:
        """Fuses the layers of a list of heads into one query, one key and one value, and splits them afterwards."""
        families: dict[str, list[str]] = {}
        for layer in group:
            families.setdefault(family_of(layer), []).append(layer)
        if len(families) not in (2, 3) or not all(self.are_alike(group[0], layer) for layer in group):
            return
        rows, *rest = self.shape(group[0])
        before, parts, after = [], [], []
        for layers in families.values():
            keys = {role: f"{key}:heads" for role, key in self._row_keys(layers[0]).items()}
            parts.append(_Part(keys, (rows * len(layers), *rest)))
            for role, key in keys.items():
                members = [self.layers[layer][role] for layer in layers]
                before.append(steps.fuse(members, key))
                after.append(steps.split(key, members, [rows] * len(layers)))
        yield before, parts, after


def _block_orders(count: int) -> list[tuple[int, ...]]:
    """Returns the other orders of that many blocks. Six are a shift, a scale and a gate twice, in one order."""
    if count < 6:
        return list(itertools.permutations(range(count)))[1:]
    return [(*order, *(place + 3 for place in order)) for order in _block_orders(3)]


class _Part(NamedTuple):
    keys: Keys
    shape: tuple[int, ...]


def _head_changes(
    parts: list[_Part], widths: set[int], reordered: bool, is_fused: bool
) -> Iterator[tuple[str, Any, Steps]]:
    if len({(tuple(sorted(part.keys)), part.shape[1:]) for part in parts}) > 1:
        return
    orders = list(itertools.permutations(range(len(parts))))
    moves = {order: _moved_parts(parts, order) for order in orders}
    if is_fused and not reordered:
        yield from (("parts reordered", order, move) for order, move in moves.items() if move)
    if is_fused and all(len(part.shape) == 2 and part.shape[0] == part.shape[1] for part in parts):
        transposes = [steps.transpose(part.keys["weight"]) for part in parts]
        for order in orders[1:] if reordered else orders[:1]:
            yield "parts transposed", ("turn", order), transposes + (moves[order] or [])
    for size in _head_sizes(parts, widths):
        for order in orders[1:] if reordered else orders[:1]:
            move = moves[order]
            if move is not None:
                for way, rotary in _rotary_changes(parts, size):
                    yield "rotary rows reordered", (size, order, way), move + rotary
            for stack in (True, False):
                for kind, change in _head_orders(parts, order, move, size, stack):
                    yield "heads regrouped", (size, order, stack, kind), change


def _moved_parts(parts: list[_Part], order: tuple[int, ...]) -> Steps | None:
    names = {}
    for new, old in zip(parts, (parts[number] for number in order)):
        if old.shape != new.shape:
            return None
        names.update({key: new.keys[role] for role, key in old.keys.items()})
    return steps.rename(names)


def _head_orders(
    parts: list[_Part], order: tuple[int, ...], move: Steps | None, size: int, stack: bool
) -> Iterator[tuple[Any, Steps]]:
    """Yields the changes that interleave heads or stack them. Any other change is made while they are stacked."""

    def joined(interleaving: Steps, other: Steps) -> Steps:
        return interleaving + other if stack else other + interleaving

    in_order = _interleaving([parts[number] for number in order], size, stack)
    if in_order:
        yield None, in_order
        for way, rotary in _rotary_changes(parts, size):
            yield way, joined(in_order, rotary)
    plain = _interleaving(parts, size, stack)
    if plain and move:
        yield "moved", joined(plain, move)


def _head_sizes(parts: list[_Part], widths: set[int]) -> list[int]:
    """Returns the head sizes to try. Size 1 is for two projections whose rows alternate."""
    common = min(part.shape[0] for part in parts)
    sizes = [size for size in range(2, LARGEST_HEAD + 1) if all(part.shape[0] % size == 0 for part in parts)]
    seen = [size for size in sizes if size in widths]
    likely = sorted(seen or sizes, key=lambda size: (size == common, abs(math.log(size / 64))))
    return [*likely, 1] if len(parts) == 2 else likely


def _rotary_changes(parts: list[_Part], size: int) -> Iterator[tuple[Any, Steps]]:
    """Yields the changes between rotary pairs that are neighbours and pairs that lie half a head apart.

    Only two of three projections rotate.
    """
    if size % 2 or size < 4:
        return
    for pair in itertools.combinations(range(len(parts)), 2):
        for inner in dict.fromkeys(((size // 2, 2), (2, size // 2))):
            change = []
            for part in (parts[number] for number in pair):
                change += [steps.regroup(key, (part.shape[0] // size, *inner), (0, 2, 1)) for key in part.keys.values()]
            yield (pair, inner), change


def _interleaving(parts: list[_Part], size: int, stack: bool) -> Steps | None:
    """Returns the steps between rows that go head by head and rows that go one projection after another.

    The first projection may have several heads for each head of the others.
    """
    groups = parts[-1].shape[0] // size
    queries, remainder = divmod(parts[0].shape[0], parts[-1].shape[0])
    if groups < 2 or remainder or any(part.shape != parts[-1].shape for part in parts[1:]):
        return None
    each = queries + len(parts) - 1
    change = []
    for role, first in parts[0].keys.items():
        keys = [part.keys[role] for part in parts]
        whole = f"{first}:all"
        sizes = (groups, each, size) if stack else (each, groups, size)
        middle = [
            steps.fuse(keys, whole),
            steps.regroup(whole, sizes, (1, 0, 2)),
            steps.split(whole, keys, [part.shape[0] for part in parts]),
        ]
        if queries == 1:
            change += middle
        elif stack:
            change += [*middle, steps.regroup(first, (queries, groups, size), (1, 0, 2))]
        else:
            change += [steps.regroup(first, (groups, queries, size), (1, 0, 2)), *middle]
    return change
