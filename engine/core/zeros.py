"""Tells the zeros that a model has on purpose from those that an unfinished download leaves."""

import re

from .names import leaf
from .tensor import Tensor

SHORTEST_ROW = 16  # A smaller last axis, such as a kernel's, is taken together with the axes before it.
CHANCE_ZEROS = 3  # So many values next to a row of zeros may be zero by chance.
_STARTS_AT_ZERO = re.compile(r"lora|zero|token|pos|mask|bias|gate|adaln|embed|controlnet|queue|grn|cache|state", re.I)


def row_length(tensor: Tensor) -> int:
    """Returns how many values padding or pruning would set to zero together. A vector has no rows, which gives 0."""
    axes = [size for size in tensor.shape if size > 1]
    length = 1
    while len(axes) > 1 and length < SHORTEST_ROW:
        length *= axes.pop()
    return length if length > 1 else 0


def starts_inside_a_row(tensor: Tensor, start: int) -> bool:
    """Returns whether zeros that begin at this flat index are more than whole rows and a few chance zeros before."""
    row = row_length(tensor)
    return bool(row) and -start % row > CHANCE_ZEROS


def stops_inside_a_row(tensor: Tensor, stop: int) -> bool:
    row = row_length(tensor)
    return bool(row) and stop % row > CHANCE_ZEROS


def is_unexplained_zero_matrix(key: str, tensor: Tensor) -> bool:
    """Returns whether a tensor that is all zeros is a layer's matrix of a kind that does not start at zero."""
    is_matrix = leaf(key.replace("/", ".")) in ("weight", "kernel") and len(tensor.shape) > 1 and tensor.count > 1
    return is_matrix and tensor.dtype.kind == "float" and not _STARTS_AT_ZERO.search(key)
