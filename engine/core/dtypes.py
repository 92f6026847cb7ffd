"""Lists the element types under torch's names, with the name that each format gives them."""

from functools import cache
from typing import Any, Literal

from ..base.frozen import frozen
from ..base.lazy_numpy import np


@frozen(slots=True, eq=False)
class DType:
    """There is one object for each type, so comparing two is as fast as it can be."""

    name: str
    size: int  # bytes for each block of `block` values
    kind: Literal["float", "int", "bool", "complex", "quantized", "packed"]
    safetensors: str = ""
    mindspore: str = ""
    storage: str = ""  # torch's typed storage class, without "Storage"
    block: int = 1

    @property
    def in_numpy(self) -> bool:
        return self.name in _NUMPY_NAMES

    @property
    def numpy(self) -> "np.dtype[Any]":
        """Returns the NumPy type of the stored numbers. Packed types have none."""
        if self.in_numpy or self.kind == "quantized":
            return np.dtype(self.name.removeprefix("q"))
        import ml_dtypes  # slow to import

        extended: np.dtype[Any] = np.dtype(getattr(ml_dtypes, self.name))
        return extended


@cache
def packed_type(name: str, size: int = 1, block: int = 1) -> DType:
    """Returns the type for a name that only one format has."""
    return DType(name, size, "packed", block=block)


_NUMPY_NAMES = {"bool", "complex64", "complex128", "float16", "float32", "float64"} | {
    f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)
}
_ALL = (
    DType("float64", 8, "float", "F64", "Float64", "Double"),
    DType("float32", 4, "float", "F32", "Float32", "Float"),
    DType("float16", 2, "float", "F16", "Float16", "Half"),
    DType("bfloat16", 2, "float", "BF16", "BFloat16", "BFloat16"),
    DType("float8_e4m3fn", 1, "float", "F8_E4M3"),
    DType("float8_e5m2", 1, "float", "F8_E5M2"),
    DType("float8_e4m3fnuz", 1, "float", "F8_E4M3FNUZ"),
    DType("float8_e5m2fnuz", 1, "float", "F8_E5M2FNUZ"),
    DType("float8_e8m0fnu", 1, "float", "F8_E8M0"),
    DType("int64", 8, "int", "I64", "Int64", "Long"),
    DType("int32", 4, "int", "I32", "Int32", "Int"),
    DType("int16", 2, "int", "I16", "Int16", "Short"),
    DType("int8", 1, "int", "I8", "Int8", "Char"),
    DType("uint64", 8, "int", "U64", "UInt64"),
    DType("uint32", 4, "int", "U32", "UInt32"),
    DType("uint16", 2, "int", "U16", "UInt16"),
    DType("uint8", 1, "int", "U8", "UInt8", "Byte"),
    DType("bool", 1, "bool", "BOOL", "Bool", "Bool"),
    DType("complex128", 16, "complex", storage="ComplexDouble"),
    DType("complex64", 8, "complex", "C64", storage="ComplexFloat"),
    DType("complex32", 4, "packed"),
    DType("bcomplex32", 4, "packed"),
    DType("bits16", 2, "packed"),
    *(DType(f"bits{layout}", 1, "packed") for layout in ("8", "1x8", "2x4", "4x2")),
    DType("qint8", 1, "quantized", storage="QInt8"),
    DType("quint8", 1, "quantized", storage="QUInt8"),
    DType("qint32", 4, "quantized", storage="QInt32"),
    DType("quint4x2", 1, "packed", storage="QUInt4x2", block=2),
    DType("quint2x4", 1, "packed", storage="QUInt2x4", block=4),
    DType("float4_e2m1fn_x2", 1, "packed", "F4"),
    DType("float6_e2m3fn", 3, "packed", "F6_E2M3", block=4),
    DType("float6_e3m2fn", 3, "packed", "F6_E3M2", block=4),
    DType("int4", 1, "packed", mindspore="Int4"),
)
DTYPES = {dtype.name: dtype for dtype in _ALL}
# Those whose values are not decoded here, and that torch saves as bare bytes under the dtype's name.
UNTYPED_IN_TORCH = {name for name in DTYPES if name.startswith("bits")} | {
    "complex32",
    "bcomplex32",
    "float4_e2m1fn_x2",
}
BY_SAFETENSORS = {dtype.safetensors: dtype for dtype in _ALL if dtype.safetensors}
BY_STORAGE = {dtype.storage: dtype for dtype in _ALL if dtype.storage}
# MindSpore saves these two, but cannot load them again.
BY_MINDSPORE = {dtype.mindspore: dtype for dtype in _ALL if dtype.mindspore} | {
    "Complex64": DTYPES["complex64"],
    "Float8E4M3FN": DTYPES["float8_e4m3fn"],
}
