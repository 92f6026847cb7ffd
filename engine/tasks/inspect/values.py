"""Reads the values of any slice of any tensor. Only the slice is read."""

import difflib
import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...base.findings import BadRequest, Refusal
from ...base.frozen import frozen
from ...base.wording import shape_text, short_list
from ...core.checkpoint import Checkpoint
from ...core.tensor import Tensor, can_decode
from ...stats.listing import list_weights
from ...stats.slices import Selection, parse_slice, read_slice, shape_of_slice

MOST_VALUES = 1_000_000


@frozen(eq=False)
class Values:
    name: str
    tensor: Tensor
    values: NDArray[Any]

    def to_json(self) -> dict[str, Any]:
        return {
            "name": self.name,
            "dtype": self.tensor.dtype.name,
            "shape": self.tensor.shape,
            "slice_shape": self.values.shape,
            "values": _json_values(self.values),
        }

    def lines(self) -> list[str]:
        title = f"{self.name}: {shape_text(self.tensor.shape)}, {self.tensor.dtype.name}"
        return [title, *np.array2string(self.values, max_line_width=120, floatmode="unique").splitlines()]


def look_up(checkpoint: Checkpoint, key: str, slice_text: str = "") -> Values:
    """Returns the values of a slice.

    `key` is a name as `inspect` lists it, or a key of the weights. A quantized weight is decoded.
    """
    name, tensor = _find(checkpoint, key)
    return Values(name, tensor, read_values(tensor, parse_slice(slice_text, tensor.shape)))


def read_values(tensor: Tensor, selection: Selection) -> NDArray[Any]:
    if tensor.is_absent:
        tensor.data.read(0, 0)  # which says why the file does not hold them
    if not can_decode(tensor.dtype):
        raise Refusal.of("bad-request", f"Values of type {tensor.dtype.name} cannot be decoded")
    count = math.prod(shape_of_slice(selection))
    if count > MOST_VALUES:
        detail = f"The limit is {MOST_VALUES:,} at a time, and the tensor is {shape_text(tensor.shape)}."
        hint = "Choose fewer with --slice, as in --slice 0:8,0:8"
        raise BadRequest.of("bad-request", f"{count:,} values are too many to list", detail, hint=hint)
    return read_slice(tensor, selection)


def _find(checkpoint: Checkpoint, key: str) -> tuple[str, Tensor]:
    tensors = checkpoint.tensors | list_weights(checkpoint).tensors
    if key in tensors:
        return key, tensors[key]
    endings = [name for name in tensors if name.endswith((f"/{key}", f".{key}"))]
    whole_keys = [name for name in endings if name.endswith(f"/{key}")]
    matches = whole_keys or endings
    if len(matches) == 1:
        return matches[0], tensors[matches[0]]
    if matches:
        raise BadRequest.of("bad-request", f"Several tensors are named {key}", f"Choose one: {short_list(matches)}.")
    similar = difflib.get_close_matches(key, list(tensors)[:5000])
    detail = f"The nearest names: {', '.join(similar)}." if similar else ""
    raise BadRequest.of("bad-request", f"No tensor is named {key}", detail)


def _json_values(values: NDArray[Any]) -> Any:
    """Spells out what is not finite, since strict JSON has no NaN. A complex value becomes a pair."""
    if values.dtype.kind == "c":
        values = np.stack([values.real, values.imag], axis=-1)
    cells = values.astype(object)
    cells[np.isnan(values)] = "NaN"
    cells[np.isposinf(values)] = "Infinity"
    cells[np.isneginf(values)] = "-Infinity"
    return cells.tolist()
