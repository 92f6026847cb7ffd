"""Defines the edits between two implementations of a layer that keep a different number of biases."""

from collections.abc import Sequence
from dataclasses import replace

from ..base.edit import Effect
from ..base.frozen import frozen
from ..base.lazy_numpy import Array, np
from ..core.lineage import Move
from ..core.tensor import computed
from .base import KeyEdit, State
from .fill import generated


@frozen()
class AddZeroBias(KeyEdit):
    """Gives a bias of zeros to a layer that has none, which leaves its outputs as they are."""

    op = "add-zero-bias"
    effect = Effect.CONVERTS
    key: str
    size: int
    like: str  # The bias gets the dtype and the device of this tensor.

    def change(self, state: State) -> list[Move]:
        like = self.tensor(state, self.like)
        zeros = generated(self.key, like.dtype, (self.size,), "constant", 0)
        self.put(state, self.key, replace(zeros, device=like.device))
        return [Move((), (self.key,))]


@frozen()
class SumBiases(KeyEdit):
    """Replaces biases that are added to the same outputs, as an LSTM's two are, with their sum."""

    op = "sum-biases"
    effect = Effect.CONVERTS
    parts: Sequence[str]
    key: str

    def change(self, state: State) -> list[Move]:
        parts = [self.tensor(state, key) for key in self.parts]
        if len({(part.dtype, part.shape) for part in parts}) != 1 or parts[0].dtype.kind != "float":
            raise self.misfit(f"{', '.join(self.parts)} are not floats of one shape and dtype")

        def sums(start: int, stop: int) -> Array:
            return np.asarray(np.sum([part.values(start, stop) for part in parts], axis=0, dtype=np.float64))

        for key in self.parts:
            del state[key]
        first = parts[0]
        checksums = tuple(checksum for part in parts for checksum in part.checksums)
        self.put(state, self.key, replace(first, data=computed(first.dtype, first.shape, sums), checksums=checksums))
        return [Move(tuple(self.parts), (self.key,))]
