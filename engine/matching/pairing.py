"""Pairs the layers of a file with those of a model. Where the evidence does not decide, a layer stays unpaired.

Layers that differ only in their indices form a group, and a group's run of shapes is its fingerprint. Groups with
equal runs are told apart by the words in their names, then by what already lies beside them, and last by order.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise, product

from ..base.progress import allow_cancel, cancellable
from ..core.names import leaf, natural_order, numberless, parent, pattern
from .fusion import with_fused
from .layers import Layer
from .letters import counting_letters
from .shifts import shifted_paths
from .words import GENERIC, TASK_PARTS, contradict, words

Group = list[Layer]
View = Callable[[Layer], Hashable]
LARGEST_TIE = 40
_NUMBERED = re.compile(r"(.*?)(\d{1,18})")
# From coarse to fine: which numbers in a name count as indices.
GROUPINGS: tuple[Callable[[str], str], ...] = (
    numberless,
    lambda path: f"{numberless(parent(path))}.{leaf(path)}",
    pattern,
    lambda path: path,
)


def exact(layer: Layer) -> Hashable:
    return frozenset(layer.shapes.items())


def squeezed(layer: Layer) -> Hashable:
    """Blind to axes of size one, and to which way round a matrix is stored."""
    shapes = {role: [n for n in shape or () if n != 1] for role, shape in layer.shapes.items()}
    return frozenset((role, (*(sorted(shape) if len(shape) == 2 else shape),)) for role, shape in shapes.items())


def roles(layer: Layer) -> Hashable:
    return frozenset(layer.shapes)


@dataclass
class Side:
    layers: dict[str, Layer]
    free: list[Layer]

    @cached_property
    def ordinals(self) -> dict[str, int]:
        """norm1 and norm2, like norm0 and norm1, are the first and the second."""
        families = defaultdict(list)
        for path in self.layers:
            if (match := _NUMBERED.fullmatch(path)) and match[1][-1:] not in ("", "."):
                families[match[1]].append((int(match[2]), path))
        return {p: n for f in families.values() if len(f) > 1 for n, (_, p) in enumerate(sorted(f), 1)}

    @cached_property
    def numbered(self) -> dict[str, str]:
        return counting_letters(self.layers)

    def words(self, group: Group) -> frozenset[str]:
        """Those that hold for the whole group."""
        sample = group[:8] + group[-1:]
        return frozenset.intersection(*(words(layer.path, self.ordinals.get(layer.path)) for layer in sample))


class Pairing:
    def __init__(self, file: dict[str, Layer], model: dict[str, Layer], ordered: bool) -> None:
        self.pairs: list[tuple[Layer, Layer, str]] = []
        self.ordered = ordered
        shifted = shifted_paths(file, model)
        for path in cancellable(file):
            if path in model and not (shifted and any(place in shifted for place in (path, *_ancestors(path)))):
                self.pairs.append((file[path], model[path], "same layer"))
        named = {layer.path for layer, _, _ in self.pairs}
        ours, theirs = ([layer for layer in side.values() if layer.path not in named] for side in (file, model))
        self.file, self.model = Side(file, with_fused(ours, theirs)), Side(model, with_fused(theirs, ours))
        self.wholesale = 2 * len(named) < min(len(file), len(model))
        shapeless = any(None in layer.shapes.values() for layer in theirs)
        self.views: tuple[View, ...] = (roles,) if shapeless else (exact, squeezed)
        self.complete = False
        self._contexts: tuple[int, list[dict[str, int]]] = (-1, [])

    def settle(self) -> None:
        self.complete = Counter(map(self.views[-1], self.file.free)) == Counter(map(self.views[-1], self.model.free))
        start = len(self.pairs)
        while self.file.free and self.model.free:
            if not any(self._pass(grouping, view) for view in self.views for grouping in GROUPINGS):
                break
        if self.ordered:
            self._doubt_shapes(start)
            self._follow_order()

    def _pass(self, grouping: Callable[[str], str], view: View) -> bool:
        runs: dict[tuple[Hashable, ...], tuple[list[Group], list[Group]]] = defaultdict(lambda: ([], []))
        lengths: dict[Hashable, set[int]] = defaultdict(set)
        for index, side in enumerate((self.file, self.model)):
            groups = defaultdict(list)
            for layer in cancellable(side.free):
                groups[grouping(side.numbered.get(layer.path, layer.path)), _kind(layer)].append(layer)
            for group in groups.values():
                allow_cancel()
                group.sort(key=lambda layer: natural_order(layer.path))
                run = tuple(map(view, group))
                runs[run][index].append(group)
                for signature in set(run):
                    lengths[signature].add(len(run))
        found: list[tuple[Group, Group, str]] = []
        for run, (ours, theirs) in runs.items():
            if ours and theirs:
                # A run of one repeated shape says little while that shape also occurs in runs of other lengths.
                telling = len(set(run)) > 1 or lengths[run[0]] == {len(run)}
                found += self._decide(ours, theirs, telling)
        self._record([(a, b, why) for ours, theirs, why in found for a, b in zip(ours, theirs, strict=True)])
        return bool(found)

    def _decide(self, ours: list[Group], theirs: list[Group], telling: bool) -> Iterator[tuple[Group, Group, str]]:
        if len(ours) == len(theirs) == 1:
            a, b = self.file.words(ours[0]), self.model.words(theirs[0])
            related = bool(a & b - GENERIC) and len(ours[0]) > 1
            enough = len(ours[0]) > 1 or self.wholesale or self.complete or bool(a & b - GENERIC)
            if self._may_pair(a, b) and enough and (telling or related):
                yield ours[0], theirs[0], "shapes"
                return
        elif max(len(ours), len(theirs)) <= LARGEST_TIE and (named := list(self._by_words(ours, theirs))):
            yield from named
            return
        yield from self._by_context(ours, theirs)

    def _may_pair(self, a: frozenset[str], b: frozenset[str]) -> bool:
        lone_part = (a ^ b) & TASK_PARTS
        return not contradict(a, b) and "interleaved" not in lone_part and (self.complete or not lone_part)

    def _by_words(self, ours: list[Group], theirs: list[Group]) -> Iterator[tuple[Group, Group, str]]:
        """Pairs that are each other's one best match in the words that set them apart from their rivals."""
        a, b = [self.file.words(group) for group in ours], [self.model.words(group) for group in theirs]
        common = [frozenset.intersection(*side) for side in (a, b) if len(side) > 1]
        ignored = GENERIC.union(*common)
        scores = [[len(x & y - ignored) if self._may_pair(x, y) else 0 for y in b] for x in a]
        for i, j in product(range(len(ours)), range(len(theirs))):  # a name that was kept is a word too
            name = leaf(ours[i][0].path)
            scores[i][j] += name == leaf(theirs[j][0].path) and not name[-1:].isdigit() and bool(scores[i][j])
        for i, row in enumerate(scores):
            best = max(row)
            column = [other[row.index(best)] for other in scores]
            if best and row.count(best) == 1 and max(column) == best and column.count(best) == 1:
                yield ours[i], theirs[row.index(best)], "role words"

    def _by_context(self, ours: list[Group], theirs: list[Group]) -> Iterator[tuple[Group, Group, str]]:
        """Two containers correspond when they hold the same paired layers. Every rival must be accounted for."""
        if self._contexts[0] != len(self.pairs):
            sides = _contents(a for a, _, _ in self.pairs), _contents(b for _, b, _ in self.pairs)
            shared = set(sides[0].values()) & set(sides[1].values())
            self._contexts = (
                len(self.pairs),
                [{p: mark for p, mark in side.items() if mark in shared} for side in sides],
            )
        homes: list[dict[tuple[int, ...], list[Group]]] = [defaultdict(list), defaultdict(list)]
        for groups, contents, home in zip((ours, theirs), self._contexts[1], homes, strict=True):
            for group in cancellable(groups):
                home[tuple(_home(layer.path, contents) for layer in group)].append(group)
        if {key: len(found) for key, found in homes[0].items()} != {key: len(found) for key, found in homes[1].items()}:
            return
        everything = self._contexts[1][0].get("", 0)
        for key, rivals in homes[0].items():
            if len(rivals) > 1:
                if len(homes[0]) > 1 and len(rivals) <= LARGEST_TIE:
                    yield from self._by_words(rivals, homes[1][key])
            elif set(key) != {everything} or len(homes[0]) > 1:
                if self._may_pair(self.file.words(rivals[0]), self.model.words(homes[1][key][0])):
                    yield rivals[0], homes[1][key][0], "neighbours"

    def _follow_order(self) -> None:
        """Order decides what is left, provided that it agrees with what is known."""
        view = self.views[-1]
        known = [b.position for _, b, _ in sorted(self.pairs, key=lambda pair: pair[0].position)]
        if 5 * sum(x > y for x, y in pairwise(known)) > len(known):
            return
        shared = set(map(view, self.file.free)) & set(map(view, self.model.free))
        ours, theirs = ([layer for layer in side.free if view(layer) in shared] for side in (self.file, self.model))
        if list(map(view, ours)) != list(map(view, theirs)) or not (self.wholesale or self.complete):
            return
        pairs = list(zip(ours, theirs, strict=True))
        vetoed = {view(a) for a, b in pairs if not self._may_pair(self.file.words([a]), self.model.words([b]))}
        self._record([(a, b, "order") for a, b in pairs if view(a) not in vetoed])

    def _doubt_shapes(self, start: int) -> None:
        """If both sides list the very same shapes in the same order, a guess that crosses that order is undone."""
        view, fresh = self.views[-1], self.pairs[start:]
        ours = sorted([*self.file.free, *(a for a, _, _ in fresh)], key=lambda layer: layer.position)
        theirs = sorted([*self.model.free, *(b for _, b, _ in fresh)], key=lambda layer: layer.position)
        if list(map(view, ours)) != list(map(view, theirs)):
            return
        partner = dict(zip(ours, theirs, strict=True))
        crossing = [(view(a), why) for a, b, why in fresh if partner[a] is not b]
        doubted = {shape for shape, _ in crossing} - {shape for shape, why in crossing if why == "role words"}
        self.pairs[start:] = [pair for pair in fresh if view(pair[0]) not in doubted]
        taken = {layer for a, b, _ in self.pairs[start:] for layer in (a, b)}
        self.file.free, self.model.free = ([x for x in side if x not in taken] for side in (ours, theirs))

    def _record(self, pairs: list[tuple[Layer, Layer, str]]) -> None:
        self.pairs += pairs
        taken = {layer for a, b, _ in pairs for layer in (a, b)}
        for side in (self.file, self.model):
            side.free = [layer for layer in side.free if layer not in taken]


def _kind(layer: Layer) -> Hashable:
    """Tells the convolution from the norm where both have only an index for a name."""
    return "running_mean" in layer.shapes, min(len(layer.shapes.get("weight") or ()), 2)


def _ancestors(path: str) -> Iterator[str]:
    while path:
        path = parent(path)
        yield path


def _contents(layers: Iterable[Layer]) -> dict[str, int]:
    """For each container, a fingerprint of the pairs that lie in it."""
    contents: dict[str, int] = defaultdict(int)
    for number, layer in enumerate(cancellable(layers)):
        mark = hash((number, number * number))
        for place in _ancestors(layer.path):
            contents[place] += mark
    return dict(contents)


def _home(path: str, contents: dict[str, int]) -> int:
    return next((contents[place] for place in _ancestors(path) if place in contents), 0)
