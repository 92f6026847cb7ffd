"""Defines what two layers must have in common to be paired, from strict to loose."""

import math
from collections.abc import Callable, Hashable
from functools import lru_cache

from ..core.shape import Shape
from .axes import kernel_permutations
from .layers import Layer

Signature = Callable[[Layer], Hashable]


def exact(layer: Layer) -> Hashable:
    return frozenset(layer.shapes.items())


def squeezed(layer: Layer) -> Hashable:
    """Ignores axes of size one, and which way round a matrix is stored."""
    return frozenset((role, _unoriented(shape or ())) for role, shape in layer.shapes.items())


def sizes(layer: Layer) -> Hashable:
    """Ignores how a kernel is laid out. This is too loose by itself, so `can_become` must agree."""
    return frozenset((role, math.prod(shape or ())) for role, shape in layer.shapes.items())


def roles(layer: Layer) -> Hashable:
    return frozenset(layer.shapes)


def kind(layer: Layer) -> Hashable:
    """Tells the convolution from the norm where both have only an index for a name."""
    return "running_mean" in layer.shapes, min(len(layer.weight_shape), 2)


def can_become(file_layer: Layer, model_layer: Layer) -> bool:
    """Returns whether a known layout leads from each shape of the file's layer to that of the model's."""
    for role, old in file_layer.shapes.items():
        new = model_layer.shapes.get(role)
        if old is None or new is None or _unoriented(old) == _unoriented(new):
            continue
        if not (is_flat_kernel(old, new) or is_flat_kernel(new, old) or kernel_permutations(old, new)):
            return False
    return True


def is_flat_kernel(matrix: Shape, kernel: Shape) -> bool:
    """Returns whether the matrix is this kernel flattened. A convolution that covers its input is a linear layer."""
    return len(kernel) > 2 and kernel[0] > 1 and matrix == (kernel[0], math.prod(kernel[1:]))


def without_ones(shape: Shape) -> Shape:
    return tuple(size for size in shape if size != 1)


@lru_cache(1 << 12)
def _unoriented(shape: Shape) -> Shape:
    shape = without_ones(shape)
    return tuple(sorted(shape)) if len(shape) == 2 else shape
