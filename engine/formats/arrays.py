"""NumPy's idea of an array, which pickles, .npy, HDF5 and Flax all share."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ..base import limits
from ..core.architecture import Shape
from ..core.blobs import Absent, Blob
from ..core.dtypes import DTYPES
from ..core.strides import column_major, row_major, view
from ..core.tensor import Tensor, byte_count, byte_swapped

TRAINING_STATE = ("optimizer", "optimizer_weights", "opt_state")


def array_value(code: Any, shape: Shape, data: Blob, fortran: bool = False, axes: Sequence[int] | None = None) -> Any:
    """A tensor; or, for text, dates and records, which no tensor can hold, plain values.

    With `axes`, the bytes are row-major in `shape`, and the array is their transpose by those axes.
    """
    native = None if isinstance(code, str) and code in DTYPES else np.dtype(code)
    dtype = DTYPES.get(code if native is None else native.name)
    if dtype is None:
        if native is None or native.hasobject:  # NumPy would take the file's bytes for pointers
            raise ValueError("raw bytes in place of objects")
        byte_count(DTYPES["uint8"], shape)
        count = math.prod(size or 1 for size in shape)
        limits.enforce(count * max(native.itemsize, 8), limits.HEADER_BYTES, "bytes in an array that is no tensor")
        whole = data.part(0, math.prod(shape) * native.itemsize)
        values = np.ndarray(shape, native, whole.peek(0, whole.size), order="F" if fortran else "C")
        return (values.astype(str) if native.kind in "Mmfc" else values).tolist()
    size, strides = byte_count(dtype, shape), column_major(shape) if fortran else row_major(shape)
    if axes is not None:
        shape, strides = tuple(shape[axis] for axis in axes), tuple(strides[axis] for axis in axes)
    tensor = Tensor(dtype, shape, view(data, dtype.size, 0, shape, strides) if data.size >= size else Absent(size))
    return byte_swapped(tensor) if native is not None and native.byteorder == ">" else tensor


def with_training_state_apart(values: Mapping[str, Any]) -> dict[str, Any]:
    """Keeps names with slashes flat, so that they form one set of weights, and nests the optimizer's."""
    tree: dict[str, Any] = {}
    for name, value in values.items():
        top, _, rest = name.partition("/")
        if top in TRAINING_STATE and rest and top not in values:
            tree.setdefault(top, {})[rest] = value
        else:
            tree[name] = value
    return tree
