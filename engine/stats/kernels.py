"""The inner loops, compiled by numba. They release the GIL. Imported only when a large tensor is met."""

from typing import Any

import numba
import numpy as np


def _count_patterns(patterns: Any, counts: Any) -> None:
    for index in range(patterns.size):
        counts[patterns[index]] += 1


def _count_leading_bits(words: Any, counts: Any) -> None:
    for index in range(words.size):
        counts[words[index] >> 16] += 1


def _count_bins(values: Any, edges: Any, counts: Any) -> None:
    """As numpy.histogram does for nearly even edges, without sorting."""
    last, scale = counts.size - 1, counts.size / (edges[-1] / 2 - edges[0] / 2)
    for value in values:
        if edges[0] <= value <= edges[-1]:
            place = int(min((value / 2 - edges[0] / 2) * scale, last))
            while place < last and value >= edges[place + 1]:
                place += 1
            while place > 0 and value < edges[place]:
                place -= 1
            counts[place] += 1


def _moments(values: Any) -> tuple[float, float, int]:
    """Mean, sum of squared deviations, and zeros. Two passes, so a large mean cannot swamp a small spread."""
    total, zeros = 0.0, 0
    for index in range(values.size):
        total += np.float64(values[index])
        zeros += values[index] == 0
    mean, squares = total / values.size, 0.0
    for index in range(values.size):
        deviation = np.float64(values[index]) - mean
        squares += deviation * deviation
    return mean, squares, zeros


count_patterns = numba.njit(nogil=True, cache=True)(_count_patterns)
count_leading_bits = numba.njit(nogil=True, cache=True)(_count_leading_bits)
count_bins = numba.njit(nogil=True, cache=True)(_count_bins)
moments = numba.njit(nogil=True, cache=True, fastmath={"reassoc", "contract"})(_moments)
