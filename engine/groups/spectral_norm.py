"""Reads spectral norm, where the layer computes weight = original / (u · original v) in eval mode."""

import math
from collections.abc import Iterator, Mapping
from functools import cache, partial

from ..base.lazy_numpy import Array, np
from ..core.names import parent
from ..core.shape import Shape
from ..core.strides import row_major, view
from ..core.tensor import Tensor, computed
from .group import StateIndex, WeightGroup, require
from .parametrizations import is_alone, parametrized
from .rows import FLOAT32, read_rows, row_runs

SCHEME = "spectral norm"


def find(index: StateIndex) -> Iterator[WeightGroup]:
    for original in index.ending("_orig"):
        key = original.removesuffix("_orig")
        pieces = index.present([original, f"{key}_u", f"{key}_v"])
        if len(pieces) == 3:
            yield WeightGroup(key, SCHEME, pieces, partial(_decode, key, pieces), is_quantized=False)
    for key, original in parametrized(index, "original"):
        holder = parent(original)
        pieces = index.present([original, f"{holder}.0._u", f"{holder}.0._v"])
        if len(pieces) == 3 and is_alone(index, holder, 3):
            yield WeightGroup(key, SCHEME, pieces, partial(_decode, key, pieces), is_quantized=False)


def _decode(key: str, pieces: Mapping[str, Tensor]) -> dict[str, Tensor]:
    original, u, v = pieces.values()
    require(all(piece.dtype.kind == "float" for piece in pieces.values()))
    require(_axes(original.shape, u, v))
    sigma = cache(lambda: float(_times_left(original, _axis(original, u, v), u.values()) @ v.values()))
    dtype = original.dtype if original.dtype.size > 4 else FLOAT32
    return {key: original.mapped(lambda values: values.astype(np.float64) / sigma(), dtype)}


def pieces_for(weight: Tensor, like: WeightGroup) -> dict[str, Tensor]:
    """Returns pieces with u · weight v = 1, so that the layer computes this weight until it is trained again."""
    (original_key, original), (u_key, u), (v_key, v) = like.pieces.items()
    axes = _axes(weight.shape, u, v)
    is_open = len(axes) > 1 and original.is_absent
    require(axes and (len(weight.shape) == 2 or not is_open), "nothing says which of its axes the outputs are")

    @cache
    def vectors() -> tuple[Array, Array]:
        axis = axes[0] if original.is_absent else _axis(original, u, v)
        left = np.random.default_rng(0).standard_normal(u.count)
        for _ in range(5):  # the power iteration, which training takes further
            left = _times_right(weight, axis, _times_left(weight, axis, left))
            left /= np.linalg.norm(left)
        # Where the model's axis is not known, v is chosen so that the product is 1 along either.
        products = np.stack([_times_left(weight, one, left) for one in (axes if is_open else [axis])])
        return left, np.linalg.lstsq(products, np.ones(len(products)))[0]

    def vector(side: int, shape: Shape) -> Tensor:
        return Tensor(weight.dtype, shape, computed(weight.dtype, shape, lambda a, b: vectors()[side][a:b]))

    return {original_key: weight, u_key: vector(0, u.shape), v_key: vector(1, v.shape)}


def singular_vectors(group: WeightGroup) -> tuple[Array, Array]:
    """Returns u and v at length 1, as the power iteration of a long training would leave them."""
    original, u, v = group.pieces.values()
    axis = _axis(original, u, v)
    left = np.random.default_rng(0).standard_normal(u.count)
    for _ in range(60):
        right = _times_left(original, axis, left)
        right /= np.linalg.norm(right)
        left = _times_right(original, axis, right)
        left /= np.linalg.norm(left)
    return left, right


def _axes(shape: Shape, u: Tensor, v: Tensor) -> list[int]:
    """Returns the axes that u may lie along: the first, or the second in a transposed convolution or with dim=1."""
    if not u.count or u.count * v.count != math.prod(shape):
        return []
    return [axis for axis, size in enumerate(shape[:2]) if (size,) == u.shape]


def _axis(original: Tensor, u: Tensor, v: Tensor) -> int:
    """Returns the axis of the outputs. Where both fit, it is the one for which u and v are singular vectors."""
    axes = _axes(original.shape, u, v)
    if len(axes) == 1:
        return axes[0]
    first, second = (_times_left(original, axis, u.values()) for axis in axes)
    along_first, along_second = first @ v.values(), second @ v.values()
    # Before its first step, a layer's u and v are random and tell nothing. A matrix then has the default axis.
    is_converged = along_second > 0.9 * np.linalg.norm(second) * np.linalg.norm(v.values())
    return int(along_second > along_first and (is_converged or len(original.shape) > 2))


def _matrix(tensor: Tensor, axis: int) -> Tensor:
    order = [axis, *(other for other in range(len(tensor.shape)) if other != axis)]
    shape = tuple(tensor.shape[index] for index in order)
    strides = tuple(row_major(tensor.shape)[index] for index in order)
    data = view(tensor.data, tensor.dtype.size, 0, shape, strides)
    return Tensor(tensor.dtype, (shape[0], math.prod(shape[1:])), data)


def _times_left(tensor: Tensor, axis: int, left: Array) -> Array:
    matrix = _matrix(tensor, axis)
    total = np.zeros(matrix.shape[1])
    for start, stop in row_runs(matrix):
        total += left[start:stop].astype(np.float64) @ read_rows(matrix, start, stop)
    return total


def _times_right(tensor: Tensor, axis: int, right: Array) -> Array:
    matrix = _matrix(tensor, axis)
    return np.concatenate([read_rows(matrix, *run) @ right for run in row_runs(matrix)])
