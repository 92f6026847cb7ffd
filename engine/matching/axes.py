"""Knows the orders in which libraries store the axes of a convolution's kernel."""

from ..core.shape import Shape

Axes = tuple[int, ...]
# O is the output channels, I the input channels, and S the spatial axes, which keep their order.
# Each change is listed in its more usual direction.
_CHANGES = (
    ("SIO", "OIS"),  # TensorFlow, Keras and Flax, against PyTorch
    ("SIO", "OSI"),  # spconv 1, against spconv 2
    ("OSI", "OIS"),  # MLX, TFLite and spconv 2, against PyTorch
)
KERNEL_RANKS = range(3, 6)
LINEAR_LAYERS = ("", "Linear", "Dense")  # These store (out, in). The empty name is for a target with no layer types.
MOST_CHANNELS = 4  # A convolution that takes more channels is not the one that sees the image.


def permutation(old: str, new: str, rank: int) -> Axes:
    """Returns the axes, as Transpose takes them, that lead from one order to the other."""
    spatial = "".join(map(str, range(rank - 2)))
    source = old.replace("S", spatial)
    return tuple(source.index(axis) for axis in new.replace("S", spatial))


def kernel_permutations(old: Shape, new: Shape) -> list[Axes]:
    """Returns the known permutations that give the new shape, the most usual first."""
    if len(old) != len(new) or len(old) not in KERNEL_RANKS:
        return []
    changes = [*_CHANGES, *((second, first) for first, second in _CHANGES)]
    known = dict.fromkeys(permutation(first, second, len(old)) for first, second in changes)
    return [axes for axes in known if permuted_shape(old, axes) == new]


def permuted_shape(shape: Shape, axes: Axes) -> Shape:
    return tuple(shape[axis] for axis in axes)
