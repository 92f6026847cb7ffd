"""A float tensor in another width."""

from functools import partial

from ..base.findings import Refusal
from ..base.lazy_numpy import Array, np
from ..core.dtypes import DTYPES, DType
from ..core.tensor import Tensor, encode

FLOATS = [name for name, dtype in DTYPES.items() if dtype.kind == "float" and name != "float8_e8m0fnu"]


def rounded(key: str, tensor: Tensor, dtype: DType) -> Tensor:
    """Reading it refuses a value that is too large for the type."""
    return tensor if tensor.dtype == dtype else tensor.mapped(partial(_round, key, dtype), dtype)


def overflowing(values: Array, result: Array) -> int:
    """Counts values that the cast lost: finite ones made infinite or NaN, and infinities that the type lacks."""
    became_non_finite = np.isfinite(values) & ~np.isfinite(result)
    became_nan = np.isinf(values) & np.isnan(result)
    return int(np.count_nonzero(became_non_finite | became_nan))


def _round(key: str, dtype: DType, values: Array) -> Array:
    result = encode(values, dtype)
    if not np.isfinite(result).all() and overflowing(values, result):
        raise Refusal.of("cast-overflow", f"{key} holds values too large for {dtype.name}", keys=[key])
    return result
