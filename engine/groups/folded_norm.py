"""Folds a BatchNorm into the layer before it, and makes a BatchNorm for a layer that is folded already."""

from ..base.lazy_numpy import Array, np
from ..core.tensor import Tensor, computed
from .affine import along_axis, block_sizes, dequantized
from .rows import FLOAT32

NORM_TENSORS = ("weight", "bias", "running_mean", "running_var")
# A layer divides by √(variance + eps), and no file holds its eps. Beside this variance, any eps is negligible.
NEUTRAL_VARIANCE = 1024


def folded(
    weight: Tensor, bias: Tensor | None, norm: dict[str, Tensor], eps: float, axis: int
) -> tuple[Tensor, Tensor]:
    """Returns the weight and the bias of one layer that does the work of both. `axis` is its output axis."""
    shape = norm["running_mean"].shape

    def factors(start: int, stop: int) -> Array:
        gain = norm["weight"].values(start, stop) if "weight" in norm else 1
        return np.asarray(gain / np.sqrt(norm["running_var"].values(start, stop).astype(np.float64) + eps))

    def shifts(start: int, stop: int) -> Array:
        before = bias.values(start, stop).astype(np.float64) if bias else 0
        after = norm["bias"].values(start, stop) if "bias" in norm else 0
        return np.asarray((before - norm["running_mean"].values(start, stop)) * factors(start, stop) + after)

    scale = along_axis(Tensor(FLOAT32, shape, computed(FLOAT32, shape, factors)), len(weight.shape), axis)
    scaled = dequantized(weight, scale, None, block_sizes(weight.shape, scale.shape))
    return scaled, Tensor(FLOAT32, shape, computed(FLOAT32, shape, shifts))


def passing_norm(bias: Tensor) -> dict[str, Tensor]:
    """Returns a BatchNorm that, in eval mode, only adds this bias."""

    def constant(value: float) -> Tensor:
        return bias.mapped(lambda values: np.full(len(values), value), bias.dtype)

    return {
        "weight": constant(NEUTRAL_VARIANCE**0.5),
        "bias": bias,
        "running_mean": constant(0),
        "running_var": constant(NEUTRAL_VARIANCE),
    }
