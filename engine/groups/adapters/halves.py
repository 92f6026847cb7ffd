"""Between float32 and the 16-bit floats. NumPy's own casts would take most of a merge's time."""

from functools import cache

import numpy as np

from ...base.lazy_numpy import Array
from ...core.dtypes import DType

HALVES = ("float16", "bfloat16")
# The least magnitude that rounds to infinity.
LIMITS = {"float16": 65520.0, "bfloat16": 3.3961e38}
_EXPONENT = 0x7F800000
_LEAST_NORMAL_HALF = np.uint32(0x38800000)  # 2 ** -14, as a float32
_SPARE_BITS = 13  # that float32's fraction has over float16's


def widened(bits: Array, dtype: DType) -> Array:
    if dtype.name == "bfloat16":
        wide: Array = np.left_shift(bits, 16, dtype=np.uint32)
        return wide.view(np.float32)
    return _every_float16().take(bits, mode="wrap")


def narrowed(values: Array, dtype: DType) -> Array:
    """The bits of finite float32 values below the limit, rounded to the nearest and a tie to the even."""
    bits = values.view(np.uint32)
    result: Array = bits >> 16
    if dtype.name == "bfloat16":
        result &= 1
        result += 0x7FFF
        result += bits
        result >>= 16
        return result
    result &= 0x8000
    # Adding 2 ** 13 times its own power of two makes the processor round a value to float16's last place.
    power = np.maximum(bits & _EXPONENT, _LEAST_NORMAL_HALF)
    addend = power + (_SPARE_BITS << 23)
    total = np.abs(values)
    total += addend.view(np.float32)
    result += total.view(np.uint32) - addend
    power -= _LEAST_NORMAL_HALF
    result += power >> _SPARE_BITS
    return result


@cache
def _every_float16() -> Array:
    return np.arange(1 << 16, dtype=np.uint16).view(np.float16).astype(np.float32)
