"""Searches for the changes that make the target's outputs agree with the source's.

At the first layer that is fed something else than in the source, changes to the layers just before it are tried, and
one that removes the difference is kept. Fingerprints only guide: two right implementations may differ inside.
"""

from __future__ import annotations

import itertools
import time
from functools import partial
from typing import Any, Callable, Iterator, NamedTuple

from . import steps
from .changes import Change, Changes, moved, shapes_of
from .judging import judge
from .origins import source_layers
from .runnable import Arrays, Runnable
from .tracing import Activation, Call, Trace, is_same_input, trace, union_of

NOISE = 2e-5  # Rounding in float32 can explain a difference of this size.
EXACT = 2e-6
JUMP = 8  # A difference is new if it grows by this factor, and gone if it shrinks by it.
SUSPECTS = 7
BLIND_SWAPS = 12
FEW_CHANGES = 30
MOST_RUNS = 5000
BY_ORDER = "paired by the order of their first use"


class Difference(NamedTuple):
    place: str | int  # This is the layer that is fed the difference, or the number of an output.
    size: float
    upstream: int


class OutOfBudget(Exception):
    pass


def distances(source: Trace, target: Trace) -> dict[str, float | None]:
    return {layer: source.nearest(fed) for layer, fed in target.fed.items() if not fed.upstream & target.made_up}


def differences(source: Trace, target: Trace) -> Iterator[Difference]:
    """Yields the places where the two runs part, in order. A difference that leaves no trace later is skipped."""
    judgement = judge(source, target)
    known = {layer: distance for layer, distance in distances(source, target).items() if distance is not None}
    exact = [target.fed[layer] for layer, distance in known.items() if distance < EXACT]
    exact += [result.ours for result in judgement.agreeing if result.error < EXACT]
    harmless = union_of(activation.upstream for activation in exact)
    level = 0.0
    for layer, distance in known.items():
        if not target.bits[layer] & harmless:
            if distance > max(NOISE, JUMP * level):
                yield Difference(layer, distance, target.fed[layer].upstream)
        level = distance
    for result in (*judgement.differing, *judgement.agreeing):
        if result.error > NOISE and result.ours in target.outputs:
            yield Difference(target.outputs.index(result.ours), result.error, result.ours.upstream)


def agreement(source: Trace, target: Trace) -> int:
    """Counts the layers' inputs and the outputs in which two runs agree."""
    close = sum(distance is not None and distance <= NOISE for distance in distances(source, target).values())
    return close + sum(result.error <= NOISE for result in judge(source, target).agreeing)


class Search:
    def __init__(self, source: Runnable, source_run: Trace, target: Runnable, call: Call, arrays: Arrays) -> None:
        self.source = source
        self.source_run = source_run
        self.target = target
        self.call = call
        self.arrays = arrays  # These have the changes that were kept.
        self.loaded = arrays  # The model holds these at the moment.
        self.kept: list[Change] = []
        self.runs = 0
        self.deadline = 0.0
        self.made_up: list[str] = []

    def run(self, target_run: Trace, seconds: float, report: Callable[[int, int], None]) -> tuple[Trace, bool]:
        """Returns the trace after the changes in `kept`, and whether the search came to its end."""
        self.target_run = target_run
        self.deadline = time.monotonic() + seconds
        self.made_up = [layer for layer, bit in target_run.bits.items() if bit & target_run.made_up]
        self.layers = self._movable()
        given_up: set[str | int] = set()
        try:
            self._try_order_of_use()
            while True:
                difference = next(
                    (d for d in differences(self.source_run, self.target_run) if d.place not in given_up), None
                )
                if not difference or self._is_exact():
                    return self.target_run, True
                order = list(self.target_run.fed)
                done = order.index(difference.place) if difference.place in order else len(order)
                # After a difference that nothing mends, only a harmless one leaves anything to find.
                is_hopeful = not any(
                    self.target_run.bits.get(str(place), 0) & difference.upstream for place in given_up
                )
                if not self._mend(difference, is_hopeful, partial(report, done, len(order) + 1)):
                    given_up.add(difference.place)
        except OutOfBudget:
            return self.target_run, False
        finally:
            self._load(self.arrays)

    def _is_exact(self) -> bool:
        judgement = judge(self.source_run, self.target_run)
        reached = all(self.target_run.bits[layer] & judgement.covered for layer in self.layers)
        return reached and not judgement.differing and (judgement.error or 0) <= NOISE

    def _movable(self) -> dict[str, dict[str, str]]:
        """Returns the layers that ran with the file's values. Tied ones are left out, as both would have to move."""
        own = {key for keys in self.target.layers.values() for key in keys.values()}
        tied = {id(tensor) for key, tensor in self.target.slots.items() if key not in own}
        fitting = self.target.fitting(self.arrays)
        layers = {}
        for layer, keys in self.target.layers.items():
            learned = {role: key for role, key in keys.items() if role != "counter"}
            is_free = all(key in fitting and id(self.target.slots[key]) not in tied for key in learned.values())
            if is_free and layer in self.target_run.fed and layer not in self.made_up:
                layers[layer] = learned
        return layers

    def _try_order_of_use(self) -> None:
        """Tries giving the first layer of each shape to run the values that the source ran first, and so on."""
        self.origins = source_layers(self.source, self.target, self.arrays)
        ranks = self.source_run.turns
        alike: dict[Any, list[str]] = {}
        for layer in self.target_run.fed:
            if layer in self.layers and self.origins.get(layer) in ranks:
                alike.setdefault(shapes_of(self.layers[layer], self.arrays), []).append(layer)
        places = {}
        for layers in alike.values():
            by_source = sorted(layers, key=lambda layer: ranks[self.origins[layer]])
            places.update({old: new for old, new in zip(by_source, layers) if old != new})
        if places:
            change = Change(BY_ORDER, list(places), moved(places, self.layers, self.arrays))
            arrays = steps.applied(self.arrays, change.steps)
            run = self._trace(arrays)
            if agreement(self.source_run, run) > agreement(self.source_run, self.target_run):
                self._keep(change, arrays, run)

    def _mend(self, difference: Difference, is_hopeful: bool, report: Callable[[], None]) -> bool:
        changes = list(itertools.islice(self._changes(difference), None if is_hopeful else FEW_CHANGES))
        # What worked in one block is likely to work in the next.
        worked = [change.kind for change in self.kept if change.kind]
        for change in sorted(changes, key=lambda change: change.kind not in worked):
            report()
            arrays = steps.applied(self.arrays, change.steps)
            if self._size(difference, arrays) * JUMP < difference.size:
                run = self._trace(arrays)
                if self._is_progress(difference, run):
                    self._keep(change, arrays, run)
                    return True
        return False

    def _size(self, difference: Difference, arrays: Arrays) -> float:
        if isinstance(difference.place, str):
            fed = self._trace(arrays, difference.place).fed.get(difference.place)
            distance = self.source_run.nearest(fed) if fed else None
            return difference.size if distance is None else distance
        run = self._trace(arrays)
        results = [result for result in judge(self.source_run, run).agreeing if result.ours in run.outputs]
        return min((r.error for r in results if run.outputs.index(r.ours) == difference.place), default=difference.size)

    def _is_progress(self, difference: Difference, run: Trace) -> bool:
        """Returns whether no earlier layer got worse, since a change must not buy one agreement with another."""
        before = distances(self.source_run, self.target_run)
        after = distances(self.source_run, run)
        for layer in itertools.takewhile(lambda layer: layer != difference.place, before):
            if (after.get(layer) or 0) > max(NOISE, JUMP * (before[layer] or 0)):
                return False
        return True

    def _changes(self, difference: Difference) -> Iterator[Change]:
        changes = Changes(self.layers, self.arrays, self.target_run.widths | self.source_run.widths)
        upstream = [layer for layer in self.target_run.layers_in(difference.upstream) if layer in self.layers]
        suspects = upstream[::-1][:SUSPECTS]
        groups = [list(group) for group in dict.fromkeys(self._siblings(layer) for layer in suspects)]
        for layer in suspects:
            yield from changes.swaps(layer, self._holders(self.target_run.fed[layer]))
        for group in groups:
            yield from changes.simple(group)
        for layer in suspects:
            yield from changes.offsets(layer)
            yield from changes.cell_swaps(layer)
        for group in groups[:1]:
            yield from changes.heads(group, reordered=False)
        for layer in suspects[:2]:
            yield from changes.blocks([layer])
            for earlier in suspects[1:4]:
                yield from changes.columns(layer, (*changes.shape(earlier), 0)[0])
        for layer in suspects[:3]:
            yield from changes.joined_inputs(layer, suspects)
        for count in range(2, len(suspects) + 1, 2):  # These may be the matrices of a recurrent layer.
            if len({changes.shape(layer)[:1] for layer in suspects[:count]}) == 1:
                yield from changes.blocks(suspects[:count])
        for group in groups[:1]:
            yield from changes.heads(group, reordered=True)
        for layer in suspects[:3]:
            others = [other for other in (*suspects, *self.layers) if other in suspects or other not in upstream]
            yield from itertools.islice(changes.swaps(layer, list(dict.fromkeys(others))), BLIND_SWAPS)
        # A norm of the queries and keys may lie between their projections and the attention.
        for reordered, group in itertools.product((False, True), groups[1:]):
            if len(group) > 1 or not reordered:
                yield from changes.heads(group, reordered)

    def _siblings(self, layer: str) -> tuple[str, ...]:
        fed = self.target_run.fed
        return tuple(other for other in fed if other in self.layers and is_same_input(fed[other], fed[layer]))

    def _holders(self, fed: Activation) -> list[str]:
        """Returns the layers that now hold what the source applies to this input."""
        readers = [
            name for name, one in self.source_run.fed.items() if one.size == fed.size and fed.distance(one) <= NOISE
        ]
        return [layer for layer, origin in self.origins.items() if origin in readers and layer in self.layers]

    def _keep(self, change: Change, arrays: Arrays, run: Trace) -> None:
        self.arrays = arrays
        self.target_run = run
        self.kept.append(change)
        weights = {keys.get("weight"): layer for layer, keys in self.layers.items()}
        for step in change.steps:
            places = {weights[old]: weights.get(new) for old, new in step.get("names", {}).items() if old in weights}
            self.origins = {places.get(layer) or layer: origin for layer, origin in self.origins.items()}

    def _trace(self, arrays: Arrays, only: str | None = None) -> Trace:
        self.runs += 1
        if self.runs > MOST_RUNS or time.monotonic() > self.deadline:
            raise OutOfBudget
        self._load(arrays)
        return trace(self.target, self.call, self.made_up, only)

    def _load(self, arrays: Arrays) -> None:
        self.target.assign({key: array for key, array in arrays.items() if array is not self.loaded[key]})
        self.loaded = arrays
