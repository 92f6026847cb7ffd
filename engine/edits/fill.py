"""Defines the edits that make up values: new tensors, and new rows for old ones."""

import base64
from collections.abc import Sequence
from dataclasses import replace
from typing import Literal

from ..base.edit import Effect
from ..base.frozen import frozen
from ..base.lazy_numpy import Array, np
from ..base.wording import shape_text
from ..core.blobs import Memory
from ..core.checksums import crc32
from ..core.dtypes import DTYPES, DType
from ..core.lineage import Move
from ..core.shape import Shape
from ..core.strides import concatenated, sliced, with_size
from ..core.tensor import MADE_UP, Tensor, computed
from .base import KeyEdit, State

Rule = Literal["constant", "normal", "uniform", "range"]
BLOCK = 1 << 14


def generated(key: str, dtype: DType, shape: Shape, rule: Rule, scale: float) -> Tensor:
    """Returns a made-up tensor. Each block has its own seed, so a run of values is the same however it is read."""
    seed = crc32(key.encode(errors="replace"))

    def make(start: int, stop: int) -> Array:
        if rule == "constant":
            return np.full(stop - start, scale)
        if rule == "range":
            return np.arange(start, stop) % shape[-1]
        sources = [np.random.RandomState([seed, block]) for block in range(start // BLOCK, -(-stop // BLOCK))]
        blocks = [r.normal(0, scale, BLOCK) if rule == "normal" else r.uniform(-scale, scale, BLOCK) for r in sources]
        return np.concatenate(blocks)[start % BLOCK :][: stop - start]

    return Tensor(dtype, shape, computed(dtype, shape, make))


@frozen()
class Initialise(KeyEdit):
    """Adds or replaces a tensor. `scale` is the constant, the standard deviation or the bound."""

    op = "initialise"
    effect = Effect.INVENTS
    key: str
    shape: Sequence[int]
    dtype: str
    rule: Rule
    scale: float = 0
    learned: bool = True  # This is false for a counter or an index, which training would not improve.
    replaces: bool = False

    def change(self, state: State) -> list[Move]:
        if self.replaces != (self.key in state):
            raise self.misfit(f"It has no {self.key}" if self.replaces else f"It already has {self.key}")
        tensor = generated(self.key, DTYPES[self.dtype], tuple(self.shape), self.rule, self.scale)
        state[self.key] = replace(tensor, untrained=MADE_UP if self.learned else "")
        return [Move((), (self.key,), reason="Replaced by new values")]


@frozen()
class Supply(KeyEdit):
    """Sets a buffer to the values that the model itself starts with."""

    op = "supply"
    effect = Effect.ADAPTS
    key: str
    shape: Sequence[int]
    dtype: str
    base64: str
    learned: bool = True

    def change(self, state: State) -> list[Move]:
        data = Memory(base64.b64decode(self.base64))
        untrained = MADE_UP if self.learned else ""
        state[self.key] = Tensor(DTYPES[self.dtype], tuple(self.shape), data, untrained=untrained)
        return [Move((), (self.key,), reason="Replaced by new values")]


@frozen()
class Resize(KeyEdit):
    """Cuts or grows one axis of a table. The first `reserved` rows are no positions, and stay as they are."""

    op = "resize"
    effect = Effect.INVENTS
    key: str
    axis: int
    size: int
    method: Literal["random", "zeros", "copy", "interpolate"] = "random"
    std: float = 0.02
    reserved: int = 0

    def change(self, state: State) -> list[Move]:
        tensor = self.tensor(state, self.key)
        if tensor.dtype.kind != "float" or self.axis >= len(tensor.shape) or tensor.shape[self.axis] <= self.reserved:
            raise self.misfit(f"{self.key} ({tensor.dtype.name}, {shape_text(tensor.shape)}) is no such table")
        rows = tensor.shape[self.axis]
        if self.size <= rows:
            state[self.key] = sliced(tensor, self.axis, 0, self.size)
        elif self.method == "interpolate":
            state[self.key] = replace(self._stretched(tensor), untrained="all rows are interpolated")
        else:
            grown = concatenated([tensor, *self._new_rows(tensor, self.size - rows)], self.axis)
            state[self.key] = replace(grown, untrained=f"rows {rows} to {self.size - 1}")
        return [Move((self.key,), (self.key,))]

    def _new_rows(self, tensor: Tensor, count: int) -> list[Tensor]:
        if self.method == "copy":
            period = tensor.shape[self.axis] - self.reserved
            sizes = [min(period, count - done) for done in range(0, count, period)]
            return [sliced(tensor, self.axis, self.reserved, size) for size in sizes]
        rule: tuple[Rule, float] = ("normal", self.std) if self.method == "random" else ("constant", 0)
        return [generated(self.key, tensor.dtype, with_size(tensor.shape, self.axis, count), *rule)]

    def _stretched(self, tensor: Tensor) -> Tensor:
        rows = tensor.shape[self.axis]
        shape = with_size(tensor.shape, self.axis, self.size)
        places = np.r_[: self.reserved, np.linspace(self.reserved, rows - 1, self.size - self.reserved)]

        def make(start: int, stop: int) -> Array:
            table = tensor.values().reshape(tensor.shape)
            index = list(np.unravel_index(np.arange(start, stop), shape))
            low, share = np.divmod(places[index[self.axis]], 1)
            ends = []
            for step in (0, 1):
                index[self.axis] = np.minimum(low.astype(int) + step, rows - 1)
                ends.append(table[tuple(index)])
            return np.asarray(ends[0] * (1 - share) + ends[1] * share)

        return replace(tensor, shape=shape, data=computed(tensor.dtype, shape, make))
