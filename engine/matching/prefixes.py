"""Finds the prefix that a target shows must go, or be added."""

from collections import Counter, defaultdict
from collections.abc import Iterator

from ..base.progress import cancellable
from ..core.names import WRAPPERS, without
from .layers import Shapes


def by_wrappers(shapes: Shapes, wanted: Shapes) -> dict[str, str]:
    """Returns the renames between keys that differ only in wrappers' names, on either side and at any depth."""
    bare = defaultdict(list)
    for key in cancellable(wanted):
        if key not in shapes:
            bare[without(key, WRAPPERS)].append(key)
    names = {}
    for key in cancellable(shapes):
        found = [] if key in wanted else bare.get(without(key, WRAPPERS), [])
        if len(found) == 1:
            names[key] = found[0]
    return names


def best_prefixes(shapes: Shapes, wanted: Shapes) -> list[tuple[str, str]]:
    """Returns the (prefix to remove, prefix to add) under which most keys fit.

    There are several if they tie, and none if no change is a gain.
    """
    votes: Counter[tuple[str, str]] = Counter()
    present = 0
    file_lengths = set(map(len, shapes))
    model_lengths = set(map(len, wanted))
    for key, shape in cancellable(shapes.items()):
        present += _fit(shape, wanted, key)
        if key in wanted:
            continue
        for prefix, rest in _cuts(key, model_lengths):
            if rest in wanted and rest not in shapes:
                votes[prefix, ""] += _fit(shape, wanted, rest)
    for key, shape in cancellable(wanted.items()):
        if key in shapes:
            continue
        for prefix, rest in _cuts(key, file_lengths):
            if rest in shapes and rest not in wanted:
                votes["", prefix] += _fit(shape, shapes, rest)
    most = max(votes.values(), default=0)
    # One stray aux.fc beside a missing fc is no wrapper, and nor is a lone "weight" that fits many layers.
    if most <= present or 4 * most <= 2 * min(len(shapes), len(wanted)):
        return []
    return [move for move, count in votes.items() if count == most]


def _fit(shape: object, others: Shapes, key: str) -> int:
    """Scores a key: two points if the other side has its name and its shape, and one for the name alone."""
    if key not in others:
        return 0
    return 2 if shape is None or others[key] in (None, shape) else 1


def _cuts(key: str, lengths: set[int]) -> Iterator[tuple[str, str]]:
    """Yields each prefix of the key with its rest, where the rest is as long as some key of the other side."""
    position = key.find(".")
    while position >= 0:
        if len(key) - position - 1 in lengths:
            yield key[: position + 1], key[position + 1 :]
        position = key.find(".", position + 1)
