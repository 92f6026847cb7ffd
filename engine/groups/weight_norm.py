"""Reads weight norm, where weight = g × v / ‖v‖, as `weight_g` and `weight_v` or as a parametrization."""

import math
from collections.abc import Iterator, Mapping
from functools import cache, partial

from ..base.lazy_numpy import Array, np
from ..core.names import child, parent
from ..core.shape import Shape
from ..core.tensor import Tensor, computed
from .group import StateIndex, WeightGroup, require
from .parametrizations import is_alone, parametrized
from .rows import FLOAT32, by_rows, covering_rows, read_rows, row_runs

SCHEME = "weight norm"


def find(index: StateIndex) -> Iterator[WeightGroup]:
    names = [(g.removesuffix("_g"), g, f"{g.removesuffix('_g')}_v") for g in index.ending("_g")]
    # Other layers have a "_g" and a "_v" too, such as the gates of a recurrent cell.
    names = [(key, g, v) for key, g, v in names if "weight" in key.rpartition(".")[2]]
    for key, g in parametrized(index, "original0"):
        v = child(parent(g), "original1")
        # Any parametrization with two tensors has these names, so the shapes must be those of weight norm.
        if (
            is_alone(index, parent(g), 2)
            and v in index.tensors
            and _fits(index.tensors[g].shape, index.tensors[v].shape)
        ):
            names.append((key, g, v))
    for key, g, v in names:
        pieces = index.present([g, v])
        if len(pieces) == 2:
            yield WeightGroup(key, SCHEME, pieces, partial(_decode, key, pieces), is_quantized=False)


def _decode(key: str, pieces: Mapping[str, Tensor]) -> dict[str, Tensor]:
    g, v = pieces.values()
    coarse = _coarse(g.shape, v.shape)
    require(g.dtype.kind == "float" and v.dtype.kind == "float")

    @cache
    def factors() -> Array:
        return np.asarray(g.values().reshape(-1, coarse[-1]) / _norms(v, coarse))

    def make(start: int, stop: int) -> Array:
        return np.asarray(read_rows(v, start, stop) * factors()[_owners(v.shape, coarse, start, stop)])

    return {key: by_rows(v.shape, make, v.dtype if v.dtype.size > 4 else FLOAT32)}


def pieces_for(weight: Tensor, like: WeightGroup) -> dict[str, Tensor]:
    """Returns the g and v that give this weight."""
    (g_key, g), (v_key, _) = like.pieces.items()
    coarse = _coarse(g.shape, weight.shape)
    norms = cache(lambda: _norms(weight, coarse))

    def direction(start: int, stop: int) -> Array:  # a v of zeros would divide by zero
        is_zero = norms()[_owners(weight.shape, coarse, start, stop)] == 0
        return np.where(is_zero, 1, read_rows(weight, start, stop))

    lengths = computed(weight.dtype, g.shape, lambda start, stop: norms().ravel()[start:stop])
    return {g_key: Tensor(weight.dtype, g.shape, lengths), v_key: by_rows(weight.shape, direction, weight.dtype)}


def _fits(g: Shape, v: Shape) -> bool:
    """Returns whether g keeps one axis of v, or none."""
    coarse = g or (1,) * len(v)
    if not v or 0 in v or len(coarse) != len(v) or sum(size > 1 for size in coarse) > 1:
        return False
    return all(size in (1, whole) for size, whole in zip(coarse, v, strict=True))


def _coarse(g: Shape, v: Shape) -> Shape:
    """Returns g's shape with as many axes as v has."""
    require(_fits(g, v))
    return g or (1,) * len(v)


def _owners(shape: Shape, coarse: Shape, start: int, stop: int) -> Array:
    blocks = tuple(size // count for size, count in zip(shape, coarse, strict=True))
    return covering_rows(shape, blocks, coarse, start, stop)


def _norms(v: Tensor, coarse: Shape) -> Array:
    """Returns the norms of v, as the rows of a tensor of g's shape."""
    sums = np.zeros((math.prod(coarse[:-1]), coarse[-1]))
    for start, stop in row_runs(v):
        squares = np.square(read_rows(v, start, stop), dtype=np.float64)
        if coarse[-1] == 1:
            squares = squares.sum(axis=1, keepdims=True)
        np.add.at(sums, _owners(v.shape, coarse, start, stop), squares)
    return np.sqrt(sums)
