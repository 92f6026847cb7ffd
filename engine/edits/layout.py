"""Defines the edits that move values without changing any."""

import math
from collections.abc import Sequence
from dataclasses import replace

from ..base.edit import Effect
from ..base.frozen import frozen
from ..base.wording import shape_text
from ..core.lineage import Move
from ..core.shape import Shape
from ..core.strides import concatenated, permuted, sliced, with_size
from ..core.tensor import Tensor
from .base import KeyEdit, State


@frozen()
class Transpose(KeyEdit):
    op = "transpose"
    effect = Effect.CONVERTS
    key: str
    axes: Sequence[int] = (1, 0)

    def change(self, state: State) -> list[Move]:
        tensor = self.tensor(state, self.key)
        if not _is_permutation(self.axes, len(tensor.shape)):
            raise self.misfit(f"{self.key} is {shape_text(tensor.shape)}")
        state[self.key] = permuted(tensor, self.axes)
        return [Move((self.key,), (self.key,))]


@frozen()
class Reshape(KeyEdit):
    """Gives the same values, in the same order, another shape."""

    op = "reshape"
    effect = Effect.CONVERTS
    key: str
    shape: Sequence[int]

    def change(self, state: State) -> list[Move]:
        tensor = self.tensor(state, self.key)
        if tensor.count != math.prod(self.shape):
            raise self.misfit(f"{self.key} is {shape_text(tensor.shape)}, which is not {shape_text(self.shape)}")
        state[self.key] = replace(tensor, shape=tuple(self.shape))
        return [Move((self.key,), (self.key,))]


@frozen()
class Regroup(KeyEdit):
    """Reorders the rows (or, on another axis, the columns) of a tensor. Its shape stays.

    The axis is viewed as `sizes`, those are permuted by `order`, and the result is flattened again. Then, if there
    are `blocks`, it is cut into that many equal blocks, and block `blocks[n]` comes to lie at place `n`.

    Rotary pairs, from neighbours to halves: sizes (heads, head_size // 2, 2), order (0, 2, 1).
    Query, key and value, from head by head to one after another: sizes (heads, 3, head_size), order (1, 0, 2).
    The two halves of a gated projection, swapped: blocks (1, 0).
    """

    op = "regroup"
    effect = Effect.CONVERTS
    key: str
    sizes: Sequence[int] = ()
    order: Sequence[int] = ()
    axis: int = 0
    blocks: Sequence[int] = ()

    def change(self, state: State) -> list[Move]:
        tensor = self.tensor(state, self.key)
        if not self._fits(tensor.shape):
            raise self.misfit(f"{self.key} is {shape_text(tensor.shape)}, which cannot be regrouped in that way")
        if self.sizes:
            tensor = self._permuted(tensor)
        if self.blocks:
            tensor = self._in_blocks(tensor)
        state[self.key] = tensor
        return [Move((self.key,), (self.key,))]

    def _fits(self, shape: Shape) -> bool:
        if self.axis >= len(shape):
            return False
        if self.sizes and math.prod(self.sizes) != shape[self.axis]:
            return False
        if self.blocks and shape[self.axis] % len(self.blocks):
            return False
        return _is_permutation(self.order, len(self.sizes)) and _is_permutation(self.blocks, len(self.blocks))

    def _permuted(self, tensor: Tensor) -> Tensor:
        outer = math.prod(tensor.shape[: self.axis])
        inner = math.prod(tensor.shape[self.axis + 1 :])
        grouped = replace(tensor, shape=(outer, *self.sizes, inner))
        axes = (0, *(axis + 1 for axis in self.order), len(self.sizes) + 1)
        return replace(permuted(grouped, axes), shape=tensor.shape)

    def _in_blocks(self, tensor: Tensor) -> Tensor:
        size = tensor.shape[self.axis] // len(self.blocks)
        parts = [sliced(tensor, self.axis, block * size, size) for block in self.blocks]
        return replace(concatenated(parts, self.axis), checksums=tensor.checksums)


def _is_permutation(numbers: Sequence[int], count: int) -> bool:
    return sorted(numbers) == list(range(count))


@frozen()
class Fuse(KeyEdit):
    op = "fuse"
    effect = Effect.CONVERTS
    parts: Sequence[str]
    key: str
    axis: int = 0

    def change(self, state: State) -> list[Move]:
        parts = [self.tensor(state, key) for key in self.parts]
        kinds = {(part.dtype, with_size(part.shape, self.axis, 0)) for part in parts}
        if len(kinds) != 1 or not 0 <= self.axis < min(len(part.shape) for part in parts):
            raise self.misfit(f"{', '.join(self.parts)} differ in shape or dtype")
        for key in self.parts:
            del state[key]
        self.put(state, self.key, concatenated(parts, self.axis))
        return [Move(tuple(self.parts), (self.key,))]


@frozen()
class Split(KeyEdit):
    op = "split"
    effect = Effect.CONVERTS
    key: str
    parts: Sequence[str]
    sizes: Sequence[int]
    axis: int = 0

    def change(self, state: State) -> list[Move]:
        tensor = self.tensor(state, self.key)
        if sum(self.sizes) not in tensor.shape[self.axis : self.axis + 1] or len(self.sizes) != len(self.parts):
            raise self.misfit(f"{self.key} is {shape_text(tensor.shape)}, which does not split into {[*self.sizes]}")
        del state[self.key]
        start = 0
        for key, size in zip(self.parts, self.sizes, strict=True):
            self.put(state, key, sliced(tensor, self.axis, start, size))
            start += size
        return [Move((self.key,), tuple(self.parts))]
