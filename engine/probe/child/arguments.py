"""Guesses the inputs of a `forward` that requires several, such as two texts, or an image and a time step."""

from __future__ import annotations

import inspect
import itertools
import re
from typing import Any, Callable, Dict, Iterator, List

from .runnable import Arrays, Runnable

MOST_ARGUMENTS = 4
Maker = Callable[[int], Any]  # It makes an array from a seed, so that two arguments of one kind differ.
Makers = Dict[str, List[Maker]]  # These are by kind, with the likeliest of each kind first.

# An argument's name suggests which kinds of input to try first.
_KINDS_BY_NAME = (
    (r"mask", ("mask",)),
    (r"^(edge_index|edges?)$", ("edges",)),
    (r"^(a|adj.*)$", ("adjacency",)),
    (r"len(gth)?s?$", ("lengths",)),
    (r"^(t|ts|time.*|steps?|sigmas?|noise_level)$", ("indices", "scalars")),
    (r"^(y|c|labels?|class.*|users?.*|items?.*|speakers?.*)$", ("indices", "vectors")),
    (r"^(src|tgt|trg|source|target)|ids|tok|text|word|caption|question", ("text", "sequences")),
    (r"im(a)?g|pixel|frame", ("grids",)),
    (r"^(z|noise|latent.*|state|obs.*|action.*)$", ("vectors",)),
    (r"context|memory|cond|hidden", ("sequences", "vectors")),
)
_USUAL_KINDS = ("grids", "text", "vectors", "sequences", "indices", "scalars")


def required_arguments(model: Runnable) -> list[str]:
    by_position = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)
    parameters = model.signature().parameters.values()
    return [one.name for one in parameters if one.default is one.empty and one.kind in by_position]


def combinations(names: list[str], makers: Makers) -> Iterator[Arrays]:
    """Yields an array for each name, in every combination, with those of the likeliest candidates first."""
    if len(names) > MOST_ARGUMENTS:
        return
    candidates = [_candidates(name, makers) for name in names]
    ranks = itertools.product(*(range(len(own)) for own in candidates))
    for chosen in sorted(ranks, key=sum):
        yield {name: candidates[seed][rank](seed) for seed, (name, rank) in enumerate(zip(names, chosen))}


def _candidates(name: str, makers: Makers, most: int = 24) -> list[Maker]:
    suggested = next((kinds for pattern, kinds in _KINDS_BY_NAME if re.search(pattern, name.lower())), ())
    others = [kind for kind in _USUAL_KINDS if kind not in suggested]
    first = _alternating([makers[kind] for kind in suggested])
    return [*first[: most // 2], *_alternating([makers[kind] for kind in others])][:most]


def _alternating(lists: list[list[Maker]]) -> list[Maker]:
    return [maker for row in itertools.zip_longest(*lists) for maker in row if maker]
