"""Describes any slice of a tensor as a tensor that is read only when its values are asked for."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..base.findings import BadRequest
from ..base.wording import shape_text
from ..core.dtypes import DTYPES
from ..core.shape import Shape
from ..core.strides import row_major, view
from ..core.tensor import Tensor

# A selection has for each axis either one index, which removes the axis, or a range of indices.
Selection = Sequence[int | range]


def parse_slice(text: str, shape: Shape) -> Selection:
    """Reads a slice as Python writes it between brackets, such as `1, 0:2, -2:` or `..., ::4`."""
    inner = text.strip().removeprefix("[").removesuffix("]").rstrip(", ")
    items = [item.strip() for item in inner.split(",")] if inner else []
    if "..." not in items:
        items.append("...")
    given = len(items) - 1
    if given > len(shape):
        raise _bad_slice(text, f"It names {given} axes, and the tensor is {shape_text(shape)}.")
    rest = items.index("...")
    items[rest : rest + 1] = [":"] * (len(shape) - given)
    try:
        return [_parse_axis(item, size) for item, size in zip(items, shape, strict=True)]
    except IndexError:
        raise _bad_slice(text, f"An index lies outside the tensor, which is {shape_text(shape)}.") from None
    except (ValueError, TypeError):
        raise _bad_slice(text, "Give an index or START:STOP:STEP for each axis, as in 1,0:2,-2:") from None


def _parse_axis(item: str, size: int) -> int | range:
    if ":" not in item:
        return range(size)[int(item)]
    bounds = [int(bound) if bound.strip() else None for bound in item.split(":")]
    return range(size)[slice(*bounds)]


def _bad_slice(text: str, detail: str) -> Exception:
    return BadRequest.of("bad-request", f"The slice {text} cannot be used", detail)


def shape_of_slice(selection: Selection) -> Shape:
    return tuple(len(axis) for axis in selection if isinstance(axis, range))


def unpacked(tensor: Tensor) -> Tensor:
    """Returns a packed tensor as float32, because its values have no bytes of their own to pick."""
    return tensor.mapped(lambda values: values, DTYPES["float32"]) if tensor.dtype.kind == "packed" else tensor


def sliced(tensor: Tensor, selection: Selection) -> Tensor:
    """Returns the selected part of a tensor. Every range must ascend."""
    tensor = unpacked(tensor)
    offset = 0
    steps = []
    for axis, stride in zip(selection, row_major(tensor.shape), strict=True):
        if isinstance(axis, range):
            offset += axis.start * stride
            steps.append(axis.step * stride if len(axis) > 1 else stride)
        else:
            offset += axis * stride
    shape = shape_of_slice(selection)
    return replace(tensor, shape=shape, data=view(tensor.data, tensor.dtype.size, offset, shape, tuple(steps)))


def read_slice(tensor: Tensor, selection: Selection) -> NDArray[Any]:
    shape = shape_of_slice(selection)
    if not math.prod(shape):
        return np.zeros(shape)
    ascending = [axis[::-1] if isinstance(axis, range) and axis.step < 0 else axis for axis in selection]
    values = sliced(tensor, ascending).values().reshape(shape)
    ranges = [axis for axis in selection if isinstance(axis, range)]
    return np.asarray(np.flip(values, tuple(number for number, axis in enumerate(ranges) if axis.step < 0)))


def index_of(flat: int, shape: Shape) -> tuple[int, ...]:
    return tuple(int(index) for index in np.unravel_index(flat, shape))
