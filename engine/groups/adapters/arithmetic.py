"""Adds a layer's product to a weight, a few rows at a time as the result is read."""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property, lru_cache

from ...base.findings import Refusal
from ...base.frozen import frozen
from ...base.lazy_numpy import Array, np
from ...base.progress import allow_cancel
from ...core.blobs import Computed
from ...core.dtypes import DTYPES, DType
from ...core.kernels.floats import widen
from ...core.tensor import Tensor, bytes_of, decode
from ..rows import RUN, by_rows
from .adapter import Layer
from .keys import Part

# A product is small beside its weight, and would be rounded away in eight bits.
_WIDER_THAN_FLOAT8 = DTYPES["bfloat16"]
# These are the least magnitudes that round to infinity.
_LIMITS = {"float16": 65520.0, "bfloat16": 3.3961e38}
_BLOCK = 1 << 16  # values: so few that the sums stay in the cache, and their memory is not asked of the system anew


def merged_weight(key: str, weight: Tensor, layer: Layer, scale: float, *, transposed: bool) -> Tensor:
    """Returns the weight plus the scaled product. A `transposed` weight has a row for each input."""
    dtype = weight.dtype if weight.dtype.size > 1 else _WIDER_THAN_FLOAT8
    merge = _Merge(key, weight, layer, scale, transposed, dtype)
    data = Computed(weight.count * dtype.size, merge.width * dtype.size, merge.make)
    checksums = (*weight.checksums, *(checksum for tensor in layer.tensors.values() for checksum in tensor.checksums))
    return replace(weight, dtype=dtype, data=data, checksums=checksums)


def merged_bias(key: str, bias: Tensor, layer: Layer, scale: float) -> Tensor:
    own = layer.tensors["bias"]

    def rows(start: int, stop: int) -> Array:
        total: Array = bias.values() + scale * factor_matrix(own, layer.keys["bias"]).ravel()
        _require_in_range(key, total, bias.dtype)
        return total

    data = by_rows((1, bias.count), rows, bias.dtype).data
    return replace(bias, data=data, checksums=(*bias.checksums, *own.checksums))


def scaled(key: str, tensor: Tensor, factor: float, dtype: DType) -> Tensor:
    if factor == 1 and tensor.dtype == dtype:
        return tensor

    def multiplied(values: Array) -> Array:
        values = values.astype(np.float64) * factor
        _require_in_range(key, values, dtype)
        return values

    return tensor.mapped(multiplied, dtype)


def is_zero(tensor: Tensor) -> bool:
    return not any(values.any() for values in tensor.runs())


@lru_cache(maxsize=8)
def have_same_values(first: Tensor, second: Tensor, tolerance: float = 0) -> bool:
    """Returns whether two tensors agree. `tolerance` is a share of the largest value nearby."""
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


@frozen(eq=False)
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

    def make(self, start: int, stop: int) -> bytes:
        """Returns the bytes of those merged rows."""
        blocks = []
        with np.errstate(all="ignore"):
            for first, rows in self._sums(start, stop):
                if "magnitude" in self.layer.tensors:
                    rows *= self._to_learned_length(first, rows)
                _require_in_range(self.key, rows, self.dtype)
                blocks.append(bytes_of(rows, self.dtype))
        return b"".join(blocks)

    def _sums(self, start: int, stop: int) -> Iterator[tuple[int, Array]]:
        """Yields the weight plus the product in blocks of rows, each with the number of its first row."""
        down, up = self._factor("down"), self._factor("up")
        left, right = (down.T, up.T) if self.transposed else (up, down)
        left = left[start:stop] * self.scale
        kind, row_bytes = self.weight.dtype, self.width * self.weight.dtype.size
        data = self.weight.data.read(start * row_bytes, (stop - start) * row_bytes)
        stored = (widen(data, kind) if kind.size < 4 else decode(data, kind)).reshape(-1, self.width)
        wide = np.float64 if kind.size > 4 else np.float32
        step = max(_BLOCK // self.width, 1)
        for first in range(0, stop - start, step):
            block = stored[first : first + step]
            rows: Array = (left[first : first + step] @ right).astype(wide, copy=False)
            rows += block
            yield start + first, rows

    def _to_learned_length(self, first: int, rows: Array) -> Array:
        """Returns the factors by which DoRA gives the weights of each output the length that it has learned."""
        magnitude = self._factor("magnitude").ravel()
        if self.transposed:
            return np.asarray(magnitude / self._column_norms)
        return np.asarray(magnitude[first : first + len(rows)] / np.linalg.norm(rows, axis=1))[:, None]

    def _factor(self, part: Part) -> Array:
        return factor_matrix(self.layer.tensors[part], self.layer.keys[part])

    @cached_property
    def _column_norms(self) -> Array:
        squares = np.zeros(self.width)
        count, step = self.weight.shape[0], max(RUN // self.width, 1)
        for start in range(0, count, step):
            allow_cancel()
            for _, rows in self._sums(start, min(start + step, count)):
                squares += np.square(rows).sum(0, dtype=np.float64)
        return np.sqrt(squares).astype(np.float32)


@lru_cache(maxsize=6)  # the factors of the layer being written, and never those of the whole adapter
def factor_matrix(factor: Tensor, key: str) -> Array:
    values = factor.values()
    if not np.isfinite(values).all():
        raise Refusal.of("non-finite", f"{key} holds NaN or infinity", "The merged weight would too.", [key])
    return values.astype(np.promote_types(values.dtype, np.float32), copy=False).reshape(factor.shape[0], -1)


def _require_in_range(key: str, values: Array, dtype: DType) -> None:
    limit = _LIMITS.get(dtype.name) or (np.finfo(np.float32).max if dtype.size == 4 else math.inf)
    if not (values.max(initial=0) < limit and values.min(initial=0) > -limit):  # as NaN is not
        detail = f"Either the base or the adapter holds them, or the result is too large for {dtype.name}."
        raise Refusal.of("non-finite", f"{key} would hold NaN or infinity", detail, [key])
