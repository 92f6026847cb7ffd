"""Defines the edits that adapt a vision model to other images."""

import math
from collections.abc import Sequence
from dataclasses import replace

from ..base.edit import Effect
from ..base.frozen import frozen
from ..base.lazy_numpy import Array, np
from ..base.wording import shape_text
from ..core.lineage import Move
from ..core.strides import with_size
from ..core.tensor import Tensor, computed
from .base import KeyEdit, State


@frozen()
class ResampleGrid(KeyEdit):
    """Resamples a ViT's position grid as timm does: bicubic and antialiased, with the extra tokens kept.

    Where `new_extra` tokens come before the new grid, the first ones are kept and any further ones start at zero.
    """

    op = "resample-grid"
    effect = Effect.ADAPTS
    key: str
    old: Sequence[int]
    new: Sequence[int]
    extra: int = 0
    new_extra: int | None = None
    trailing: int = 0  # This many rows after the grid are kept as they are.

    def change(self, state: State) -> list[Move]:
        tensor = self.tensor(state, self.key)
        end = self.extra + math.prod(self.old)
        spatial = len(tensor.shape) == 4
        if tensor.dtype.kind != "float" or math.prod(tensor.shape[:-1]) != end + self.trailing:
            raise self.misfit(f"{self.key} is {shape_text(tensor.shape)}, not a grid of {shape_text(self.old)}")
        width = tensor.shape[-1]
        new_extra = self.extra if self.new_extra is None else self.new_extra
        kept = min(self.extra, new_extra)
        resampled = tuple(self.old) != tuple(self.new)
        tokens = new_extra + math.prod(self.new) + self.trailing
        shape = (1, *self.new, width) if spatial else with_size(tensor.shape, len(tensor.shape) - 2, tokens)

        def make(start: int, stop: int) -> Array:
            table = tensor.values().reshape(-1, width).astype(np.float64)
            grid = table[self.extra : end].reshape(*self.old, width)
            if resampled:
                rows, columns = map(_bicubic, self.old, self.new)
                grid = columns @ np.tensordot(rows, grid, 1)
            added = np.zeros((new_extra - kept, width))
            return np.concatenate([table[:kept], added, grid.reshape(-1, width), table[end:]]).ravel()[start:stop]

        notes = []
        if resampled:
            notes.append("the grid is resampled")
        if new_extra > kept:
            notes.append(f"rows {kept} to {new_extra - 1}")
        data = computed(tensor.dtype, shape, make, chunk_size=32 << 20)
        state[self.key] = replace(tensor, shape=shape, data=data, untrained="; ".join(notes))
        return [Move((self.key,), (self.key,))]


def _bicubic(old: int, new: int) -> Array:
    """Returns each old sample's weight in each new one, by Keys' kernel with a = -0.5, widened when shrinking."""
    scale = old / new
    x = np.abs(np.arange(old) + 0.5 - (np.arange(new)[:, None] + 0.5) * scale) / max(scale, 1)
    weights = np.where(x < 1, 1.5 * x**3 - 2.5 * x**2 + 1, np.where(x < 2, -0.5 * x**3 + 2.5 * x**2 - 4 * x + 2, 0))
    return np.asarray(weights / weights.sum(1, keepdims=True))


@frozen()
class AdaptChannels(KeyEdit):
    """Sums a first convolution's input channels into one, or repeats them, scaled to keep its response."""

    op = "adapt-channels"
    effect = Effect.ADAPTS
    key: str
    channels: int

    def change(self, state: State) -> list[Move]:
        tensor: Tensor = self.tensor(state, self.key)
        if tensor.dtype.kind != "float" or len(tensor.shape) < 3 or not tensor.count:
            raise self.misfit(f"{self.key} is {shape_text(tensor.shape)}, not a convolution")
        old = tensor.shape[1]
        shape = with_size(tensor.shape, 1, self.channels)

        def make(start: int, stop: int) -> Array:
            kernel = tensor.values().reshape(tensor.shape).astype(np.float64)
            repeated = kernel[:, np.arange(self.channels) % old] * (old / self.channels)
            return np.ravel(kernel.sum(1) if self.channels == 1 else repeated)[start:stop]

        note = f"adapted from {old} input channels"
        state[self.key] = replace(tensor, shape=shape, data=computed(tensor.dtype, shape, make), untrained=note)
        return [Move((self.key,), (self.key,))]
