"""Makes the mean of state dicts that have the same keys. Its values are computed as they are read."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...base.findings import Refusal
from ...core.blobs import CHUNK, Computed
from ...core.dtypes import DTYPES, DType
from ...core.kernels.floats import has_loops_for
from ...core.kernels.mean import finite_mean
from ...core.names import leaf
from ...core.tensor import Tensor, bytes_of
from ...edits.rounding import rounded
from ...groups.discovery import REVERSIBLE
from ...groups.group import WeightGroup

CODES = {
    "integers-differ": "An integer tensor that is no counter differs between the files, and cannot be blended.",
}
_MOST_HELD = 16 << 20  # bytes
_COUNTER = re.compile(r"num_batches_tracked|n_averaged|(^|_)(steps?|count(er)?|iter(ation)?s?|updates|epoch)$")


class Part(NamedTuple):
    name: str
    share: float  # of a total of 1
    state: dict[str, Any]
    groups: list[WeightGroup]


def mean_state(parts: Sequence[Part]) -> dict[str, Tensor]:
    pieces = _mean_groups(parts)
    made: dict[Any, Tensor] = {}
    state = {}
    for key in parts[0].state:
        if key in pieces:
            state[key] = pieces[key]
            continue
        tensors = [part.state[key] for part in parts]
        mean = _mean(key, tensors, parts)
        state[key] = made.setdefault((mean.shape, *(tensor.data for tensor in tensors)), mean)  # ties stay ties
    return state


def _mean_groups(parts: Sequence[Part]) -> dict[str, Tensor]:
    """Returns the pieces of each reparametrized weight's mean. The means of the pieces would give another weight."""
    by_key = [{group.key: group for group in part.groups} for part in parts]
    pieces = {}
    for key, first in by_key[0].items():
        groups = [found.get(key) for found in by_key]
        weights = []
        for part, group in zip(parts, groups, strict=True):
            if not group or group.scheme not in REVERSIBLE or group.problem:
                raise _stop(part, key, first.code, f"is stored as {first.scheme}, and its weight cannot be computed")
            weights.append(group.weights[key])
        mean = _mean(key, weights, parts)
        for name, piece in REVERSIBLE[first.scheme](mean, first).items():
            if piece.dtype.kind == "float":
                piece = rounded(name, piece, _widest([part.state[name] for part in parts]))
            pieces[name] = replace(piece, checksums=mean.checksums)
    return pieces


def _mean(key: str, tensors: list[Any], parts: Sequence[Part]) -> Tensor:
    for part, tensor in zip(parts, tensors, strict=True):
        if not isinstance(tensor, Tensor) or tensor.dtype.kind in ("quantized", "packed"):
            raise _stop(part, key, "unsupported-tensor", "is not a plain tensor, and cannot be averaged")
        if tensor.dtype.kind != tensors[0].dtype.kind:
            what = f"is {tensor.dtype.name}, and {tensors[0].dtype.name} in {parts[0].name}"
            raise _stop(part, key, "dtype-mismatch", what)
    dtype, shape = _widest(tensors), tensors[0].shape
    is_single_integer = tensors[0].count == 1 and dtype.kind == "int"
    is_counter = is_single_integer and (not shape or _COUNTER.search(leaf(key)))

    shares = [part.share for part in parts]
    has_one_type = all(tensor.dtype == dtype for tensor in tensors)

    def make(start: int, stop: int) -> bytes:
        if has_one_type and has_loops_for(dtype):
            chunks = [tensor.data.read(start * dtype.size, (stop - start) * dtype.size) for tensor in tensors]
            if mean := finite_mean(chunks, shares, dtype):
                return mean
        runs = (tensor.values(start, stop) for tensor in tensors)
        if dtype.kind in ("float", "complex"):
            values = _blend(key, runs, parts)
        elif is_counter:
            values = np.max(list(runs), axis=0)
        else:
            values = _agreed(key, runs, parts)
        return bytes_of(values, dtype)

    checksums = tuple(checksum for tensor in tensors for checksum in tensor.checksums)
    # A chunk of each file is held at once, so many files get shorter chunks.
    chunk_size = min(CHUNK, _MOST_HELD // len(tensors))
    data = Computed(tensors[0].count * dtype.size, dtype.size, make, chunk_size)
    return Tensor(dtype, shape, data, checksums=checksums)


def _widest(tensors: list[Tensor]) -> DType:
    widest = max((tensor.dtype for tensor in tensors), key=lambda dtype: dtype.size)
    has_rival = any(tensor.dtype.size == widest.size and tensor.dtype != widest for tensor in tensors)
    if widest.kind == "float" and has_rival:
        return DTYPES["float32"]  # neither of float16 and bfloat16 holds the other
    return widest


def _blend(key: str, runs: Iterator[NDArray[Any]], parts: Sequence[Part]) -> NDArray[Any]:
    """Returns the weighted mean. This is the plain version of `finite_mean`, and it also knows masks."""
    base = next(runs)
    finite = np.isfinite(base)
    total = np.zeros(len(base), np.result_type(base, np.float64))
    agreed = np.ones(len(base), bool)
    for part, values in zip(parts, chain([base], runs), strict=True):
        same = values == base
        # An infinity that every file has is a mask.
        if not (same | (finite & np.isfinite(values))).all():
            culprit = parts[0] if np.isfinite(values[~same]).all() else part
            raise _stop(culprit, key, "non-finite", "holds NaN or infinity")
        total += np.where(finite, values, 0).astype(total.dtype) * part.share
        agreed &= same
    return np.where(agreed, base, total)


def _agreed(key: str, runs: Iterator[NDArray[Any]], parts: Sequence[Part]) -> NDArray[Any]:
    base = next(runs)
    for part, values in zip(parts[1:], runs, strict=True):
        if not np.array_equal(base, values):
            what = f"holds other integers than in {parts[0].name}; they cannot be blended"
            raise _stop(part, key, "integers-differ", what)
    return base


def _stop(part: Part, key: str, code: str, what: str) -> Refusal:
    return Refusal.of(code, f"{part.name}: {key} {what}", "Nothing was written.", [key])
