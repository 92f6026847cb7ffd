"""Turns pickled NumPy arrays into tensor references, and NumPy scalars into numbers."""

import re
from typing import Any

from ...core.blobs import Blob, Memory
from ...core.dtypes import DTYPES
from ...core.tensor import Tensor
from ..arrays import array_value
from .machine import Call, Name


def is_numpy(name: Name) -> bool:
    return name.module.partition(".")[0] == "numpy" and name.name in ("_reconstruct", "_frombuffer", "scalar")


def dtype_code(dtype: Any) -> Any:
    """Returns a code such as "<f4", or the name of one of ml_dtypes' types."""
    code = dtype.args[0]
    if isinstance(code, Name):
        return code.name if code.name in DTYPES else str(code)
    if not isinstance(code, str) or not re.fullmatch(r"[a-zA-Z]\d{0,9}", code):
        raise ValueError("an array of an unknown type")
    if code[0] == "V" and dtype.state[3]:  # records, whose fields only NumPy's own unpickling would restore
        return _record_type(dtype.state)
    order = ">" if isinstance(dtype.state, tuple) and dtype.state[1] == ">" else "<"
    return order + code


def _record_type(state: tuple[Any, ...]) -> dict[str, Any]:
    fields = [(name, field) for name, field in state[4].pairs if isinstance(name, str)]
    if any(field[0].args[0][0] == "V" for _, field in fields):  # nested: each stays a run of bytes
        formats = [field[0].args[0] for _, field in fields]
    else:
        formats = [dtype_code(field[0]) for _, field in fields]
    offsets = [field[1] for _, field in fields]
    return {"names": [name for name, _ in fields], "formats": formats, "offsets": offsets, "itemsize": state[5]}


def joblib_value(call: Call, convert: Any) -> Any:
    (values,) = call.args
    if not isinstance(values, Blob):  # an array of objects is a pickle of its own
        return convert(values)
    fields = {key: value for key, value in call.state.pairs if isinstance(key, str)}
    return array_value(dtype_code(fields["dtype"]), fields["shape"], values, fields["order"] == "F")


def numpy_value(call: Call, convert: Any, as_blob: Any) -> Any:
    if call.function.name == "scalar":
        code = dtype_code(call.args[0])
        if isinstance(code, str) and code[1:2] == "O":
            return convert(call.args[1])
        value = array_value(code, (), as_blob(call.args[1]) if len(call.args) > 1 else Memory(b""))
        return value.values()[0].item() if isinstance(value, Tensor) and not value.is_absent else value
    order = None
    if call.function.name == "_frombuffer":
        data, dtype, shape, layout, *rest = call.args
        fortran = layout == "F"
        if layout == "K" and rest:
            order = rest[0]
    else:
        # A masked array's state goes on with its mask, and a very old one has no version.
        shape, dtype, fortran, data = call.state[1:5] if len(call.state) > 4 else call.state
    if isinstance(data, list):
        return convert(data)
    blob: Blob = as_blob(data)
    return array_value(dtype_code(dtype), tuple(shape), blob, bool(fortran), order)
