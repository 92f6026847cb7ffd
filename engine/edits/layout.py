"""Edits that move values without changing any."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from ..base.wording import shape_text
from ..core.strides import boxed, concatenated, row_major, view, with_size
from .base import KeyEdit, State


@dataclass(frozen=True)
class Transpose(KeyEdit):
    op = "transpose"
    key: str
    axes: Sequence[int] = (1, 0)

    def change(self, state: State) -> None:
        tensor = self.tensor(state, self.key)
        if sorted(self.axes) != list(range(len(tensor.shape))):
            raise self.misfit(f"{self.key} is {shape_text(tensor.shape)}")
        shape, strides = (tuple(sizes[a] for a in self.axes) for sizes in (tensor.shape, row_major(tensor.shape)))
        state[self.key] = replace(tensor, shape=shape, data=view(tensor.data, tensor.dtype.size, 0, shape, strides))


@dataclass(frozen=True)
class Reshape(KeyEdit):
    """Adds or removes axes of size one."""

    op = "reshape"
    key: str
    shape: Sequence[int]

    def change(self, state: State) -> None:
        tensor = self.tensor(state, self.key)
        if [n for n in tensor.shape if n != 1] != [n for n in self.shape if n != 1]:
            raise self.misfit(f"{self.key} is {shape_text(tensor.shape)}, which is not {shape_text(self.shape)}")
        state[self.key] = replace(tensor, shape=tuple(self.shape))


@dataclass(frozen=True)
class Fuse(KeyEdit):
    op = "fuse"
    parts: Sequence[str]
    key: str
    axis: int = 0

    def change(self, state: State) -> None:
        parts = [self.tensor(state, key) for key in self.parts]
        kinds = {(part.dtype, with_size(part.shape, self.axis, 0)) for part in parts}
        if len(kinds) != 1 or not 0 <= self.axis < min(len(part.shape) for part in parts):
            raise self.misfit(f"{', '.join(self.parts)} differ in shape or dtype")
        for key in self.parts:
            del state[key]
        self.put(state, self.key, concatenated(parts, self.axis))


@dataclass(frozen=True)
class Split(KeyEdit):
    op = "split"
    key: str
    parts: Sequence[str]
    sizes: Sequence[int]
    axis: int = 0

    def change(self, state: State) -> None:
        tensor = self.tensor(state, self.key)
        if sum(self.sizes) not in tensor.shape[self.axis : self.axis + 1] or len(self.sizes) != len(self.parts):
            raise self.misfit(f"{self.key} is {shape_text(tensor.shape)}, which does not split into {[*self.sizes]}")
        del state[self.key]
        for index, (key, size) in enumerate(zip(self.parts, self.sizes, strict=True)):
            corner = with_size((0,) * len(tensor.shape), self.axis, sum(self.sizes[:index]))
            self.put(state, key, boxed(tensor, corner, with_size(tensor.shape, self.axis, size)))
