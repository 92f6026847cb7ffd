"""Tests a tensor's bytes, a chunk at a time, for the few signs of damage that every diagnosis and export looks for.

The tests are about as fast as the bytes can be read, and they only raise a suspicion. The rare tensor that fails one is
then measured in full and judged by `value_faults`, which knows a mask from a diverged weight.
"""

import re
from functools import cache
from typing import Any

from ..base.lazy_numpy import np
from ..core.dtypes import DType
from ..core.tensor import can_decode, decode

SAMPLE_STEP = 1024  # The search for a stretch of zeros looks at one value in this many bytes.
_ZERO_SAMPLES = bytes(8)  # A stretch of 16 KiB covers this many samples, even when two chunks share it.
_EXPONENTS = {"float16": 0x7C00, "bfloat16": 0x7F80, "float32": 0x7F800000}
_FEW_BYTES = 1 << 12  # Calling NumPy costs more than looking at this many bytes.
# In none of the three types can a value whose last byte is one of these have a full exponent.
_ORDINARY_TOP_BYTES = bytes(byte for byte in range(256) if byte & 0x7C != 0x7C)
_VARIANCE = re.compile(r"(^|[./])(running_var|moving_variance|_variance)(:0)?$")  # torch, Keras and MindSpore, Paddle


def is_variance(name: str) -> bool:
    return "_var" in name and bool(_VARIANCE.search(name))


def is_suspect(chunk: bytes, dtype: DType, *, holds_variances: bool) -> bool:
    """Returns whether the chunk holds a NaN, an infinity, the edge of a stretch of zeros, or a negative variance."""
    if has_non_finite(chunk, dtype):
        return True
    if dtype.kind != "float":
        return False
    if holds_variances and (decode(chunk, dtype) < 0).any():
        return True
    # The last byte of a float holds its exponent, so it is zero only if the value is as good as zero.
    samples = bytes(chunk[dtype.size - 1 :: SAMPLE_STEP])
    return _ZERO_SAMPLES in samples and any(samples)


def has_non_finite(chunk: bytes, dtype: DType) -> bool:
    """Returns whether any value in the chunk is NaN or infinite. The chunk holds whole values."""
    if dtype.name in _EXPONENTS:
        if len(chunk) <= _FEW_BYTES and not chunk[dtype.size - 1 :: dtype.size].translate(None, _ORDINARY_TOP_BYTES):
            return False
        return _has_full_exponent(np.frombuffer(chunk, f"i{dtype.size}"), _EXPONENTS[dtype.name])
    if dtype.kind == "float" and dtype.size == 1:
        return any(pattern in chunk for pattern in _non_finite_bytes(dtype))
    if dtype.kind == "packed" and can_decode(dtype) and (columns := _scale_columns(dtype)):
        blocks = np.frombuffer(chunk, np.int16).reshape(-1, dtype.size // 2)
        return _has_full_exponent(blocks[:, columns], _EXPONENTS["float16"])
    if dtype.kind in ("float", "complex", "packed") and can_decode(dtype):
        with np.errstate(all="ignore"):
            return not np.isfinite(decode(chunk, dtype)).all()
    return False


def _has_full_exponent(signed: Any, exponent: int) -> bool:
    """Tests floats that are viewed as signed integers. NaN and infinity have every bit of the exponent set.

    They are then the largest signed integers if they are positive, and the largest unsigned ones if they are negative.
    Two maxima need no temporary array, and for 16-bit floats they are many times as fast as NumPy's `isfinite`.
    """
    # Most weights are below 2, and so lack the exponent's top bit. One pass shows that, in place of two.
    if (np.bitwise_or.reduce(signed, axis=None) & exponent) != exponent:
        return False
    sign = 1 << 8 * signed.itemsize - 1
    unsigned = signed.view(f"u{signed.itemsize}")
    return bool(signed.max() >= exponent or unsigned.max() >= sign | exponent)


@cache
def _non_finite_bytes(dtype: DType) -> list[int]:
    values = decode(bytes(range(256)), dtype)
    return [int(pattern) for pattern in np.flatnonzero(~np.isfinite(values))]


@cache
def _scale_columns(dtype: DType) -> list[int]:
    """Returns which 16-bit words of a GGUF block are float16 scales, since only those can make a value non-finite.

    The gguf library tells: a word is a scale if a NaN in its place spoils the block. Reading these few words is far
    faster than unpacking the blocks, which remains the way for a type that has no such word.
    """
    if dtype.size % 2:
        return []
    blocks = np.eye(dtype.size // 2, dtype=np.uint16) * np.uint16(0x7E00)
    with np.errstate(all="ignore"):
        values = decode(blocks.tobytes(), dtype).reshape(len(blocks), -1)
    return [int(column) for column in np.flatnonzero(np.isnan(values).any(axis=1))]
