"""Finds the prefix that a target shows must go, or be added."""

from collections import Counter, defaultdict
from collections.abc import Iterator

from ..base.progress import cancellable
from ..core.names import WRAPPERS, without
from .layers import Shapes


def by_wrappers(shapes: Shapes, wanted: Shapes) -> dict[str, str]:
    """Renames between keys that differ only in wrappers' names, on either side and at any depth."""
    bare = defaultdict(list)
    for key in cancellable(wanted):
        if key not in shapes:
            bare[without(key, WRAPPERS)].append(key)
    names = {}
    for key in cancellable(shapes):
        if key not in wanted and len(found := bare.get(without(key, WRAPPERS), [])) == 1:
            names[key] = found[0]
    return names


def best_prefixes(shapes: Shapes, wanted: Shapes) -> list[tuple[str, str]]:
    """The (prefix to remove, prefix to add) under which most keys fit; several if they tie, none if it is no gain."""
    votes: Counter[tuple[str, str]] = Counter()
    present = 0
    for key, shape in cancellable(shapes.items()):
        present += _fit(shape, wanted, key)
        for prefix, rest in _cuts(key) if key not in wanted else ():
            if rest in wanted and rest not in shapes:
                votes[prefix, ""] += _fit(shape, wanted, rest)
    for key, shape in cancellable(wanted.items()):
        for prefix, rest in _cuts(key) if key not in shapes else ():
            if rest in shapes and rest not in wanted:
                votes["", prefix] += _fit(shape, shapes, rest)
    most = max(votes.values(), default=0)
    # One stray aux.fc beside a missing fc is no wrapper, and nor is a lone "weight" that fits many layers.
    if most <= present or 4 * most <= 2 * min(len(shapes), len(wanted)):
        return []
    return [move for move, count in votes.items() if count == most]


def _fit(shape: object, others: Shapes, key: str) -> int:
    """Two for a name and a shape, one for the name alone."""
    return 0 if key not in others else 2 if None in (shape, others[key]) or others[key] == shape else 1


def _cuts(key: str) -> Iterator[tuple[str, str]]:
    position = key.find(".")
    while position >= 0:
        yield key[: position + 1], key[position + 1 :]
        position = key.find(".", position + 1)
