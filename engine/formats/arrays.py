"""Reads arrays as NumPy describes them, which pickles, .npy, HDF5 and Flax all do."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from ..base import limits
from ..base.lazy_numpy import np
from ..core.blobs import Absent, Blob
from ..core.dtypes import DTYPES
from ..core.shape import Shape
from ..core.strides import column_major, row_major, view
from ..core.tensor import Tensor, byte_count, byte_swapped
from .unknown_types import of_unknown_type

TRAINING_STATE = ("optimizer", "optimizer_weights", "opt_state")


def array_value(code: Any, shape: Shape, data: Blob, fortran: bool = False, axes: Sequence[int] | None = None) -> Any:
    """Returns the array as a tensor. Text, dates and records, which no tensor can hold, become plain values.

    With `axes`, the bytes are row-major in `shape`, and the array is their transpose by those axes.
    """
    native = None
    if not (isinstance(code, str) and code in DTYPES):
        try:
            native = np.dtype(code)
        except TypeError:
            return of_unknown_type(str(code), shape)
    if native is not None and native.kind == "V" and not native.names:  # how NumPy saves bfloat16 and its like
        return of_unknown_type(f"{native.itemsize} bytes of no stated type", shape)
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
    size = byte_count(dtype, shape)
    strides = column_major(shape) if fortran else row_major(shape)
    if axes is not None:
        shape = tuple(shape[axis] for axis in axes)
        strides = tuple(strides[axis] for axis in axes)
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
