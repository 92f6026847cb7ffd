"""Gives a layer with spectral norm the vectors that belong to its weight."""

from dataclasses import replace
from functools import cache

from ..base.edit import Effect
from ..base.frozen import frozen
from ..core.lineage import Move
from ..core.tensor import Tensor, computed
from ..groups import spectral_norm
from ..groups.discovery import find_groups
from .base import KeyEdit, State


@frozen()
class RecomputeSingularVectors(KeyEdit):
    op = "recompute-singular-vectors"
    effect = Effect.COMPUTES
    pieces: list[str]  # These are the keys of the stored weight, of u and of v.

    def change(self, state: State) -> list[Move]:
        groups = find_groups({key: self.tensor(state, key) for key in self.pieces})
        if len(groups) != 1 or groups[0].scheme != spectral_norm.SCHEME or groups[0].problem:
            raise self.misfit(f"{', '.join(self.pieces)} are not the pieces of a spectral norm")
        vectors = cache(lambda: spectral_norm.singular_vectors(groups[0]))

        def recomputed(old: Tensor, side: int) -> Tensor:
            data = computed(old.dtype, old.shape, lambda start, stop: vectors()[side][start:stop])
            return replace(old, data=data)

        _, *keys = groups[0].pieces
        for side, key in enumerate(keys):
            state[key] = recomputed(state[key], side)
        return [Move((key,), (key,)) for key in keys]
