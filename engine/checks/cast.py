"""What a cast would do to the values."""

import math
from collections.abc import Iterator

import numpy as np

from ..base.findings import Finding, Fix
from ..base.progress import report
from ..base.wording import counted, short_list
from ..core.dtypes import DTYPES
from ..core.tensor import encode
from ..edits.cast import Cast, is_castable, overflowing
from .context import CheckContext

CODES = {
    "cast": "The change that `--dtype` asks for, with its error and the values that it flushes to zero.",
    "cast-overflow": "`--dtype` would turn finite values into infinity or NaN. Choose a wider type.",
}


def check(context: CheckContext) -> Iterator[Finding]:
    if not context.options.dtype:
        return
    dtype = DTYPES[context.options.dtype]
    tensors = [
        item for s in context.checkpoint.weight_sets for item in s.tensors.items() if is_castable(item[1], dtype)
    ]
    total, done = sum(tensor.count for _, tensor in tensors), 0
    overflows: dict[str, None] = {}
    flushed, largest, error, norm = 0, 0.0, 0.0, 0.0
    for key, tensor in tensors:
        for values in tensor.runs():
            report(f"Trying {dtype.name}", done := done + len(values), total)
            values = values.astype(np.promote_types(values.dtype, np.float32), copy=False)
            rounded = encode(values, dtype).astype(values.dtype)
            if not (finite := np.isfinite(rounded)).all():
                overflows |= {key: None} if overflowing(values, rounded) else {}
                values, rounded = values[finite], rounded[finite]
            difference = (values - rounded).astype(np.float64)
            flushed += int(np.count_nonzero(values) - np.count_nonzero(rounded))
            largest = max(largest, float(np.abs(difference).max(initial=0)))
            error += float(np.square(difference).sum())
            norm += float(np.square(values, dtype=np.float64).sum())
    if overflows:
        detail = f"{short_list(overflows)} would hold infinity or NaN. bfloat16 has the range of float32."
        yield Finding("cast-overflow", "error", f"Some values are too large for {dtype.name}", detail, (*overflows,))
    elif tensors:
        detail = (
            f"The largest error is {largest:.3g}, the relative error {math.sqrt(error / norm) if norm else 0:.3g}, "
            f"and {counted(flushed, 'value')} would be flushed to zero. Integers stay as they are."
        )
        fix = Fix("Cast", (Cast(dtype.name),), "review", "lossy" if error else "lossless", (detail,))
        title = f"Cast {counted(len(tensors), 'tensor')} to {dtype.name}"
        yield Finding(
            "cast",
            "warning" if flushed else "info",
            title,
            detail,
            tuple(key for key, _ in tensors),
            fix,
            is_requested=True,
            is_caveat=True,
        )
