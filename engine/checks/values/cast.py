"""What a cast would do to the values: the one that is asked for, and the one that a loader would make."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from ...base.findings import Finding, Fix, Topic
from ...base.progress import report
from ...base.wording import counted, short_list
from ...core.architecture import Slot
from ...core.dtypes import DTYPES, DType
from ...core.names import is_regenerated, leaf
from ...core.tensor import Tensor, encode
from ...edits.cast import Cast, castable
from ...edits.rounding import FLOATS, overflowing
from ...groups.discovery import groups_of
from ..check import Check, Stage
from ..context import CheckContext

CODES = {
    "cast": "The change that `--dtype` asks for, with its error and the values that it flushes to zero.",
    "cast-overflow": "`--dtype` would turn finite values into infinity or NaN. Choose a wider type.",
}


@dataclass
class Trial:
    """What rounding did to the values so far."""

    overflows: dict[str, None] = field(default_factory=dict)
    flushed: int = 0
    largest_error: float = 0.0
    squared_error: float = 0.0
    squared_norm: float = 0.0


def check(context: CheckContext) -> Iterator[Finding]:
    yield from _integers_for_floats(context)
    if not context.options.dtype:
        return
    checkpoint, dtype = context.checkpoint, DTYPES[context.options.dtype]
    tensors = [item for weights in checkpoint.weight_sets for item in castable(checkpoint, weights, dtype).items()]
    trial = _try_cast(tensors, dtype)
    if trial.overflows:
        title = f"Some values are too large for {dtype.name}"
        detail = f"{short_list(trial.overflows)} would hold infinity or NaN. bfloat16 has the range of float32."
        yield Finding("cast-overflow", "error", title, detail, tuple(trial.overflows))
    elif tensors:
        relative = math.sqrt(trial.squared_error / trial.squared_norm) if trial.squared_norm else 0
        detail = (
            f"The largest error is {trial.largest_error:.3g}, the relative error {relative:.3g}, "
            f"and {counted(trial.flushed, 'value')} would be flushed to zero. Integers stay as they are."
        )
        yield Finding(
            "cast",
            "warning" if trial.flushed else "info",
            f"Cast {counted(len(tensors), 'tensor')} to {dtype.name}",
            detail,
            tuple(key for key, _ in tensors),
            Fix("Cast", (Cast(dtype.name),), "review", "lossy" if trial.squared_error else "lossless", (detail,)),
            is_requested=True,
            is_caveat=True,
        )


def _try_cast(tensors: Sequence[tuple[str, Tensor]], dtype: DType) -> Trial:
    trial = Trial()
    total = sum(tensor.count for _, tensor in tensors)
    done = 0
    for key, tensor in tensors:
        for values in tensor.runs():
            done += len(values)
            report(f"Trying {dtype.name}", done, total)
            values = values.astype(np.promote_types(values.dtype, np.float32), copy=False)
            result = encode(values, dtype).astype(values.dtype)
            finite = np.isfinite(result)
            if not finite.all():
                if overflowing(values, result):
                    trial.overflows[key] = None
                values, result = values[finite], result[finite]
            difference = (values - result).astype(np.float64)
            trial.flushed += int(np.count_nonzero(values) - np.count_nonzero(result))
            trial.largest_error = max(trial.largest_error, float(np.abs(difference).max(initial=0)))
            trial.squared_error += float(np.square(difference).sum())
            trial.squared_norm += float(np.square(values, dtype=np.float64).sum())
    return trial


def _integers_for_floats(context: CheckContext) -> Iterator[Finding]:
    """These have no name that gives them away, so they show only once the keys are the model's."""
    if not context.target:
        return
    slots, tensors = context.target.slots, context.checkpoint.weights.tensors
    keys = [key for key, tensor in tensors.items() if key in slots and _would_become_float(key, tensor, slots[key])]
    if keys:
        explained = {key for group in groups_of(context.checkpoint) if len(group.pieces) > 1 for key in group.pieces}
        keys = [key for key in keys if key not in explained]
    if keys:
        detail = (
            f"{short_list(keys)}: {tensors[keys[0]].dtype.name} in the file, with no scale, and floats in the model. "
            "A loader would copy the integers as they are. Find the file with the scales, or the float model."
        )
        title = "Quantized weights have no scale"
        yield Finding("quantized", "error", title, detail, tuple(keys), topic=Topic.VALUES)


def _would_become_float(key: str, tensor: Tensor, slot: Slot) -> bool:
    if slot.dtype not in FLOATS or slot.buffer or tensor.dtype.kind != "int":
        return False
    if "mask" in leaf(key) or is_regenerated(key, tensor.shape):
        return False
    return leaf(key) == "weight" or (tensor.dtype.size < 8 and tensor.count > 1)


CHECK = Check(
    "cast",
    check,
    Stage.MISFITS,
    CODES,
    applies=lambda context: bool(context.target or context.options.dtype),
    after=("missing_keys",),
)
