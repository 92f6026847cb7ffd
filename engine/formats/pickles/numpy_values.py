"""Turns pickled NumPy arrays into tensor references, and NumPy scalars into numbers."""

import re
from typing import Any

from ...core.blobs import Blob, Memory
from ...core.dtypes import DTYPES
from ..arrays import array_value
from .machine import Call, Name


def is_numpy(name: Name) -> bool:
    return name.module.partition(".")[0] == "numpy" and name.name in ("_reconstruct", "_frombuffer", "scalar")


def dtype_code(dtype: Any) -> str:
    """A code such as "<f4", or the name of one of ml_dtypes' types."""
    code = dtype.args[0]
    if isinstance(code, Name) and code.name in DTYPES:
        return code.name
    if not isinstance(code, str) or not re.fullmatch(r"[a-zA-Z]\d{0,9}", code):
        raise ValueError("an array of an unknown type")
    order = ">" if isinstance(dtype.state, tuple) and dtype.state[1] == ">" else "<"
    return order + code


def numpy_value(call: Call, convert: Any, as_blob: Any) -> Any:
    if call.function.name == "scalar":
        code = dtype_code(call.args[0])
        if code[1] == "O":
            return convert(call.args[1])
        value = array_value(code, (), as_blob(call.args[1]) if len(call.args) > 1 else Memory(b""))
        return value.values()[0].item() if hasattr(value, "values") else value
    order = None
    if call.function.name == "_frombuffer":
        data, dtype, shape, layout, *rest = call.args
        fortran, order = layout == "F", rest[0] if layout == "K" and rest else None
    else:
        # A masked array's state goes on with its mask, and a very old one has no version.
        shape, dtype, fortran, data = call.state[1:5] if len(call.state) > 4 else call.state
    if isinstance(data, list):
        return convert(data)
    blob: Blob = as_blob(data)
    return array_value(dtype_code(dtype), tuple(shape), blob, bool(fortran), order)
