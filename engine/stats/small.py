"""Summarises small tensors by sorting. Those of one size go together, as NumPy's calls cost more than the work."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..core.batches import read_all
from ..core.tensor import Tensor, decode
from .summary import BINS, QUANTILES, Summary, bin_edges, few_of, interpolated, of_sorted
from .tally import ZERO_BLOCK, longest_run, real

SMALL = 1 << 16  # values


def summarise_small(tensors: Mapping[str, Tensor]) -> Iterator[tuple[str, Summary]]:
    alike: defaultdict[tuple[str, int], list[str]] = defaultdict(list)
    for name, tensor in tensors.items():
        alike[tensor.dtype.name, tensor.count].append(name)
    for (_, count), names in alike.items():
        dtype = tensors[names[0]].dtype
        # Doubles may need rescaling, and integers must stay integers.
        if dtype.kind == "float" and dtype.size <= 4 and count and len(names) > 1:
            rows = as_rows([tensors[name] for name in names])
            few_zeros = (rows == 0).sum(1) * dtype.size < ZERO_BLOCK
            ordinary = np.isfinite(rows).all(1) & few_zeros
            summaries = _of_finite_rows(rows[ordinary])
            for name, is_ordinary in zip(names, ordinary.tolist(), strict=True):
                yield name, next(summaries) if is_ordinary else _of_one(tensors[name])
        else:
            for name in names:
                yield name, _of_one(tensors[name])


def as_rows(tensors: Sequence[Tensor]) -> NDArray[Any]:
    """Returns a row of values for each tensor. All have one type and one size."""
    data = b"".join(read_all([tensor.data for tensor in tensors]))
    return decode(data, tensors[0].dtype).reshape(len(tensors), -1)


def _of_one(tensor: Tensor) -> Summary:
    values = real(tensor.values())
    if values.dtype == np.float16:  # which sorts slowly
        values = values.astype(np.float32)
    summary = of_sorted(np.sort(values))
    if summary.nan or summary.inf:
        summary.first_non_finite = int(np.isfinite(values).argmin())
    if summary.zeros * tensor.dtype.size >= ZERO_BLOCK:
        summary.zero_run = longest_run(np.flatnonzero(values == 0))
    return summary


def _of_finite_rows(rows: NDArray[Any]) -> Iterator[Summary]:
    """Yields for each row the summary that `of_sorted` would give."""
    rows = np.sort(rows.astype(np.float32), axis=1).astype(np.float64)
    count = rows.shape[1]
    ranks = np.multiply(QUANTILES, count - 1)
    quantiles = interpolated(rows[:, np.floor(ranks).astype(int)], rows[:, np.ceil(ranks).astype(int)], ranks % 1)

    edges = bin_edges(rows[:, :1], rows[:, -1:])
    below = np.empty((len(rows), BINS + 1), np.int64)
    for number, row in enumerate(rows):
        below[number] = row.searchsorted(edges[number])
    below = np.maximum.accumulate(below, axis=1)
    below[:, -1] = count

    zero_counts = (rows == 0).sum(1)
    magnitudes = np.sort(np.abs(rows).astype(np.float32), axis=1)
    places = count - 1 - few_of(count - zero_counts)
    bulks = np.where(places < 0, 0, magnitudes[np.arange(len(rows)), np.maximum(places, 0)])
    figures = np.stack([rows[:, 0], rows[:, -1], rows.mean(1), rows.std(1), np.linalg.norm(rows, axis=1)], axis=1)
    columns = zero_counts.tolist(), figures.tolist(), quantiles.tolist(), np.diff(below), bulks.tolist()
    for zeros, (low, high, mean, std, norm), at_ranks, histogram, bulk in zip(*columns, strict=True):
        yield Summary(0, 0, zeros, low, high, mean, std, norm, tuple(at_ranks), histogram, bulk=bulk or None)
