"""Resamples the tables of relative position biases that Swin and BEiT learn, for a window of another size."""

import math

from ...core.names import leaf
from ...core.shape import Shape
from ...edits.resample import ResampleGrid

CLASS_TOKEN_ROWS = 3  # BEiT's table ends in the biases from its class token, to it, and from it to itself.


def resampled_bias_table(key: str, old: Shape, new: Shape) -> ResampleGrid | None:
    """Returns the edit that fits such a table to the model, or None if the tensor is not one.

    A table has a column for each head, and a row for each of the (2 × window - 1)² offsets between two patches.
    """
    if leaf(key) != "relative_position_bias_table" or len(old) != 2 or old[1:] != new[1:]:
        return None
    for trailing in (0, CLASS_TOKEN_ROWS):
        old_side, new_side = (_odd_root(shape[0] - trailing) for shape in (old, new))
        if old_side and new_side:
            return ResampleGrid(key, (old_side, old_side), (new_side, new_side), trailing=trailing)
    return None


def _odd_root(count: int) -> int | None:
    root = math.isqrt(max(count, 0))
    return root if root % 2 and root * root == count else None
