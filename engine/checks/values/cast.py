"""Reports what a cast does to the values: the cast that is asked for, and the one that a loader would make."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

from ...base.findings import Finding, Fix, Topic
from ...base.progress import report
from ...base.wording import counted, short_list
from ...core.architecture import Slot
from ...core.dtypes import DTYPES, DType
from ...core.kernels.floats import Rounding
from ...core.names import is_regenerated, leaf
from ...core.tensor import Tensor
from ...edits.cast import Cast, castable
from ...edits.rounding import FLOATS, Rounded
from ...groups.discovery import groups_of
from ..check import Check, Stage
from ..context import CheckContext
from .float32_layers import kept_in_float32

CODES = {
    "cast": "The change that `--dtype` asks for, with its error and the values that it flushes to zero.",
    "cast-overflow": "`--dtype` would turn finite values into infinity or NaN. Choose a wider type.",
}


def check(context: CheckContext) -> Iterator[Finding]:
    yield from _integers_for_floats(context)
    if not context.options.dtype:
        return
    checkpoint, dtype = context.checkpoint, DTYPES[context.options.dtype]
    tensors = [item for weights in checkpoint.weight_sets for item in castable(checkpoint, weights, dtype).items()]
    spared = kept_in_float32(context, dtype) if tensors else None
    if spared:
        yield spared
        exempt = set(spared.keys)
        tensors = [(key, tensor) for key, tensor in tensors if key not in exempt]
    if not tensors:
        return
    if context.options.export_measures_cast:
        finding = _cast_finding([key for key, _ in tensors], dtype, None)
    else:
        finding = measured_cast([Rounded(key, tensor, dtype) for key, tensor in tensors], dtype)
    if spared and spared.keys and finding.fix:
        finding = replace(finding, fix=replace(finding.fix, edits=(Cast(dtype.name, finding.keys),)))
    yield finding


def measured_cast(casts: Sequence[Rounded], dtype: DType) -> Finding:
    """Returns the finding for a cast of these tensors. It reads the values that nothing has read yet."""
    size = sum(cast.size for cast in casts)
    done = 0
    total = Rounding()
    for cast in casts:
        report(f"Trying {dtype.name}", done, size)
        total += cast.rounding()
        done += cast.size
    if overflows := tuple(dict.fromkeys(cast.key for cast in casts if cast.rounding().overflows)):
        title = f"Some values are too large for {dtype.name}"
        detail = f"{short_list(overflows)} would hold infinity or NaN. bfloat16 has the range of float32."
        return Finding("cast-overflow", "error", title, detail, overflows)
    return _cast_finding([cast.key for cast in casts], dtype, total)


def _cast_finding(keys: Sequence[str], dtype: DType, rounding: Rounding | None) -> Finding:
    detail = "Integers stay as they are."
    if rounding:
        relative = math.sqrt(rounding.squared_error / rounding.squared_norm) if rounding.squared_norm else 0
        detail = (
            f"The largest error is {rounding.largest_error:.3g}, the relative error is {relative:.3g}, "
            f"and {counted(rounding.flushed, 'value')} would be flushed to zero. {detail}"
        )
    is_lossless = rounding and not rounding.squared_error
    return Finding(
        "cast",
        "warning" if rounding and rounding.flushed else "info",
        f"Cast {counted(len(keys), 'tensor')} to {dtype.name}",
        detail,
        tuple(keys),
        Fix("Cast", (Cast(dtype.name),), "review", "lossless" if is_lossless else "lossy", (detail,)),
        is_requested=True,
        is_caveat=True,
    )


def _integers_for_floats(context: CheckContext) -> Iterator[Finding]:
    """Finds integers where the model has floats. No name gives them away, so the keys must be the model's by now."""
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
