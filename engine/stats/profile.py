"""Computes one figure across the layers, and finds the layers that stand out from their kind."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..base.progress import cancellable
from ..core.names import numberless
from ..core.tensor import Tensor
from .summary import Summary

FIGURES = ("std", "largest magnitude", "mean", "norm", "share of zeros")


def profile(
    names: Sequence[str], tensors: Mapping[str, Tensor], summaries: Mapping[str, Summary], figure: str
) -> tuple[list[str], NDArray[Any], NDArray[Any]]:
    """Returns the measured matrices, or else the vectors, with each one's figure and whether it stands out."""
    names = [name for name in cancellable(names) if name in summaries and tensors[name].dtype.kind == "float"]
    values = np.array([_figure(tensors[name], summaries[name], figure) for name in cancellable(names)], float)
    broken = np.array([bool(summaries[name].nan or summaries[name].inf) for name in cancellable(names)], bool)
    odd = broken | outliers(names, values)
    # Biases and statistics live on other scales, and would only blur the picture.
    matrices = np.array([len(tensors[name].shape) > 1 for name in cancellable(names)], bool)
    shown = np.flatnonzero(matrices | odd) if matrices.any() else np.arange(len(names))
    return [names[place] for place in shown], values[shown], odd[shown]


def outliers(names: Sequence[str], values: NDArray[Any]) -> NDArray[Any]:
    """Marks the values that stand out among names that differ only in their numbers.

    Such a value is a factor of five, and six robust deviations, from their median.
    """
    kinds = defaultdict(list)
    for place, name in enumerate(cancellable(names)):
        kinds[numberless(name)].append(place)
    odd = np.zeros(len(names), bool)
    sizes = np.log(np.maximum(np.abs(np.nan_to_num(values)), 1e-30))
    for places in cancellable(kinds.values()):
        if len(places) > 3:
            distance = np.abs(sizes[places] - np.median(sizes[places]))
            odd[places] = distance > max(np.log(5), 6 * 1.4826 * float(np.median(distance)))
    return odd


def _figure(tensor: Tensor, summary: Summary, figure: str) -> float | None:
    if figure == "share of zeros":
        return summary.zeros / max(tensor.count, 1)
    if figure == "largest magnitude":
        return summary.largest or 0
    value: float | None = getattr(summary, figure)
    return value
