"""Converts between float32, float16 and bfloat16, widens float8, and measures what the rounding changed."""

import math
from functools import cache
from typing import Any

from ...base.frozen import frozen
from ...base.lazy_numpy import Array, np
from ..dtypes import DType
from . import compiling
from .vectors import Kernel, Loop, Vector, padded, room_for

_STORED_AS = {"float32": "float", "float16": "half", "bfloat16": "i16"}
_FLOAT8 = ("float8_e4m3fn", "float8_e5m2")
_LARGEST_E4M3 = 448.0


@frozen()
class Rounding:
    """What a cast did to the values that are finite after it."""

    largest_error: float = 0.0
    squared_error: float = 0.0
    squared_norm: float = 0.0
    flushed: int = 0  # This many values became zero.
    overflows: int = 0  # This many finite values became infinite or NaN, or infinities became NaN.

    def __add__(self, other: "Rounding") -> "Rounding":
        return Rounding(
            max(self.largest_error, other.largest_error),
            self.squared_error + other.squared_error,
            self.squared_norm + other.squared_norm,
            self.flushed + other.flushed,
            self.overflows + other.overflows,
        )


def has_loops_for(*dtypes: DType) -> bool:
    return all(dtype.name in _STORED_AS for dtype in dtypes) and compiling.can_compile()


def cast(data: Any, source: DType, target: DType) -> tuple[bytes, Rounding]:
    """Returns the bytes of the same values in another float type, rounded as torch rounds them."""
    if has_loops_for(source, target):
        count = memoryview(data).nbytes // source.size
        result = room_for(count, target.size)
        totals = _cast_kernel(source.name, target.name).run(count, padded(data, source.size), result)
        largest_error, squared_error, squared_norm, flushed = totals
        if math.isfinite(squared_error):  # A NaN or an infinity on either side would have spoiled this sum.
            return result[:count].tobytes(), Rounding(largest_error, squared_error, squared_norm, int(flushed))
    return plain_cast(data, source, target)


def widen(data: bytes, dtype: DType) -> Array:
    """Returns floats of 8 or 16 bits as float32."""
    if dtype.name not in (*_STORED_AS, *_FLOAT8) or not compiling.can_compile():
        return np.frombuffer(data, dtype.numpy).astype(np.float32)
    count = len(data) // dtype.size
    result = room_for(count, 4)
    _widening_kernel(dtype.name).run(count, padded(data, dtype.size), result)
    return result[:count].view(np.float32)


def plain_cast(data: Any, source: DType, target: DType) -> tuple[bytes, Rounding]:
    with np.errstate(all="ignore"):
        values = np.frombuffer(data, source.numpy).astype(np.float64 if source.size > 4 else np.float32)
        # Torch, too, rounds to a narrow type by way of float32.
        stored = (values.astype(np.float32, copy=False) if target.size < 4 else values).astype(target.numpy)
        result = stored.astype(values.dtype)
        is_finite = np.isfinite(result)
        overflows = (np.isfinite(values) & ~is_finite) | (np.isinf(values) & np.isnan(result))
        values, result = values[is_finite].astype(np.float64), result[is_finite]
        error = np.abs(values - result)
        return stored.tobytes(), Rounding(
            largest_error=float(error.max(initial=0)),
            squared_error=float(np.square(error).sum()),
            squared_norm=float(np.square(values).sum()),
            flushed=int(np.count_nonzero(values) - np.count_nonzero(result)),
            overflows=int(np.count_nonzero(overflows)),
        )


@cache
def _cast_kernel(source: str, target: str) -> Kernel:
    loop = Loop()
    values = load_floats(loop, 0, source)
    stored = narrowed(values, target)
    loop.store(1, stored)
    result = _widened(stored)
    error = abs(values - result).as_double()
    wide = values.as_double()
    loop.largest(error)
    loop.total(error * error)
    loop.total(wide * wide)
    loop.how_often(result.equals(0) & values.differs_from(0))
    return loop.compile()


@cache
def _widening_kernel(dtype: str) -> Kernel:
    loop = Loop()
    loop.store(1, load_floats(loop, 0, dtype))
    return loop.compile()


def load_floats(loop: Loop, array: int, dtype: str) -> Vector:
    """Loads the values of an array as float32."""
    if dtype in _STORED_AS:
        return _widened(loop.load(array, _STORED_AS[dtype]))
    bits = loop.load(array, "i8").to("zext", "i16")
    if dtype == "float8_e5m2":  # This type is the upper half of a float16.
        return _widened((bits << 8).to("bitcast", "half"))
    # With one more bit of exponent, e4m3 is a float16 that is 256 times too small. Its last pattern stands for NaN.
    half = ((bits & 0x80) << 8) | ((bits & 0x7F) << 7)
    values = _widened(half.to("bitcast", "half")) * 256.0
    return abs(values).exceeds(_LARGEST_E4M3).choose(values * math.nan, values)


def narrowed(values: Vector, dtype: str) -> Vector:
    """Rounds finite float32 values to the nearest of the type, and a tie to the even one."""
    if dtype == "float32":
        return values
    if dtype == "float16":
        return values.to("fptrunc", "half")
    # A bfloat16 is the upper half of a float32. The sum carries into that half exactly when it must round up.
    bits = values.to("bitcast", "i32")
    is_odd = (bits >> 16) & 1
    return ((bits + 0x7FFF + is_odd) >> 16).to("trunc", "i16")


def _widened(stored: Vector) -> Vector:
    if stored.kind == "i16":
        return (stored.to("zext", "i32") << 16).to("bitcast", "float")
    return stored.to("fpext", "float") if stored.kind == "half" else stored
