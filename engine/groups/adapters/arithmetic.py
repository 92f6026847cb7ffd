"""A weight with a layer's product added to it, computed a few rows at a time as it is read."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache

import numpy as np

from ...base.findings import Refusal
from ...base.progress import allow_cancel
from ...core.dtypes import DTYPES, DType
from ...core.tensor import Tensor, encode
from ..rows import RUN, Array, by_rows
from .adapter import Layer
from .keys import Part

# A product is small beside its weight, and would be rounded away in eight bits.
_WIDER_THAN_FLOAT8 = DTYPES["bfloat16"]


def merged_weight(key: str, weight: Tensor, layer: Layer, scale: float, transposed: bool) -> Tensor:
    """`transposed` says that the weight has a row for each input, as an embedding and GPT-2's Conv1D have."""
    dtype = weight.dtype if weight.dtype.size > 1 else _WIDER_THAN_FLOAT8
    merge = _Merge(key, weight, layer, scale, transposed, dtype)
    data = by_rows((weight.shape[0], merge.width), merge.rows, dtype).data
    checksums = (*weight.checksums, *(checksum for tensor in layer.tensors.values() for checksum in tensor.checksums))
    return replace(weight, dtype=dtype, data=data, checksums=checksums)


def merged_bias(key: str, bias: Tensor, layer: Layer, scale: float) -> Tensor:
    own = layer.tensors["bias"]

    def rows(start: int, stop: int) -> Array:
        total = bias.values() + scale * _matrix(own, layer.keys["bias"]).ravel()
        return _rounded(key, total, bias.dtype)

    data = by_rows((1, bias.count), rows, bias.dtype).data
    return replace(bias, data=data, checksums=(*bias.checksums, *own.checksums))


def scaled(key: str, tensor: Tensor, factor: float, dtype: DType) -> Tensor:
    if factor == 1 and tensor.dtype == dtype:
        return tensor
    return tensor.mapped(lambda values: _rounded(key, values.astype(np.float64) * factor, dtype), dtype)


def is_zero(tensor: Tensor) -> bool:
    return not any(values.any() for values in tensor.runs())


@lru_cache(maxsize=8)
def have_same_values(first: Tensor, second: Tensor, tolerance: float = 0) -> bool:
    """`tolerance` is a share of the largest value nearby."""
    if first.shape != second.shape or first.data == second.data:
        return first.shape == second.shape
    for start in range(0, first.count, RUN):
        allow_cancel()
        ours, theirs = first.values(start, start + RUN), second.values(start, start + RUN)
        if np.array_equal(ours, theirs):
            continue
        if not tolerance or not np.allclose(ours, theirs, rtol=0, atol=tolerance * float(np.abs(ours).max())):
            return False
    return True


@dataclass(frozen=True, eq=False)
class _Merge:
    key: str
    weight: Tensor
    layer: Layer
    scale: float
    transposed: bool
    dtype: DType

    @property
    def width(self) -> int:
        return self.weight.count // self.weight.shape[0]

    def rows(self, start: int, stop: int) -> Array:
        rows = self._summed(start, stop)
        if "magnitude" in self.layer.tensors:  # DoRA gives each output's weights the length that it has learned
            magnitude = self._factor("magnitude").ravel()
            if self.transposed:
                rows *= magnitude / self._column_norms
            else:
                rows *= (magnitude[start:stop] / np.linalg.norm(rows, axis=1))[:, None]
        return _rounded(self.key, rows, self.dtype)

    def _summed(self, start: int, stop: int) -> Array:
        down, up = self._factor("down"), self._factor("up")
        left, right = (down.T, up.T) if self.transposed else (up, down)
        rows: Array = (left[start:stop] * self.scale) @ right
        if self.dtype.size > rows.itemsize:
            rows = rows.astype(np.float64)
        rows += self.weight.values(start * self.width, stop * self.width).reshape(rows.shape)
        return rows

    def _factor(self, part: Part) -> Array:
        return _matrix(self.layer.tensors[part], self.layer.keys[part])

    @cached_property
    def _column_norms(self) -> Array:
        squares = np.zeros(self.width)
        for start, stop in self._runs():
            squares += np.square(self._summed(start, stop)).sum(0, dtype=np.float64)
        return np.sqrt(squares).astype(np.float32)

    def _runs(self) -> Iterator[tuple[int, int]]:
        step = max(RUN // self.width, 1)
        for start in range(0, self.weight.shape[0], step):
            allow_cancel()
            yield start, min(start + step, self.weight.shape[0])


@lru_cache(maxsize=6)  # the factors of the layer being written, and never those of the whole adapter
def _matrix(factor: Tensor, key: str) -> Array:
    values = factor.values()
    if not np.isfinite(values).all():
        raise Refusal.of("non-finite", f"{key} holds NaN or infinity", "The merged weight would too.", [key])
    return values.astype(np.promote_types(values.dtype, np.float32), copy=False).reshape(factor.shape[0], -1)


def _rounded(key: str, values: Array, dtype: DType) -> Array:
    rounded = encode(values, dtype)
    # Only float16 has less range than the type that the sum is made in.
    if not np.isfinite(rounded if dtype.name == "float16" else values).all():
        detail = f"Either the base holds them, or the adapter makes its values too large for {dtype.name}."
        raise Refusal.of("non-finite", f"{key} would hold NaN or infinity", detail, [key])
    return rounded
