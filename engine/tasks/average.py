"""The mean of several checkpoints' weights, computed run by run as it is written."""

import math
import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..base.findings import BadRequest, Finding, Refusal
from ..base.wording import counted
from ..checks.context import Options
from ..core.architecture import Architecture
from ..core.checkpoint import Checkpoint
from ..core.checksums import Checksum
from ..core.dtypes import DTYPES
from ..core.names import leaf
from ..core.tensor import Tensor, computed
from ..core.tree import like
from ..export.exporting import Destination
from ..probe.client import Probe
from ..targets.resolving import from_checkpoint
from .preparing import about, bare_weights
from .repair import Repair, repair
from .revision import Input

CODES = {
    "integers-differ": "An integer tensor that is no counter differs between the files, and cannot be blended.",
    "batchnorm-statistics": "The mean's BatchNorm statistics need a new pass over data.",
}
_COUNTER = re.compile(r"num_batches_tracked|n_averaged|(^|_)(steps?|count(er)?|iter(ation)?s?|updates|epoch)$")
BATCH_NORM = Finding(
    "batchnorm-statistics",
    "info",
    "BatchNorm statistics need a new pass over data",
    "The mean of running statistics is not the statistic of the mean model. Run torch.optim.swa_utils.update_bn.",
)


def average(
    inputs: Sequence[Input],
    shares: Sequence[float],
    options: Options,
    where: Destination,
    probe: Probe,
    dry_run: bool = False,
) -> Repair:
    """Writes the mean. With no `shares`, all count alike. The first input's target is that of them all."""
    shares = shares or [1.0] * len(inputs)
    if len(shares) != len(inputs):
        title = f"There are {counted(len(inputs), 'file')} and {counted(len(shares), 'share')}"
        raise BadRequest.of("bad-request", title)
    with about(str(inputs[0].path)):
        first = inputs[0].open()
    mean = mean_of(map(_replayed, inputs), shares, first.target, options)
    # The inputs have had their fixes. Only a conversion to the output's framework can be left to accept.
    output = Options(weights_only=True, dtype=options.dtype, accept=set(options.accept) & {"renamed-keys"})
    result = repair(replace(first, source=mean, edits=()), output, where, probe, dry_run=dry_run)
    return replace(result, notices=mean.findings)


def _replayed(given: Input) -> Checkpoint:
    with about(str(given.path)):
        return given.open().replay()


def mean_of(
    checkpoints: Iterable[Checkpoint], shares: Sequence[float], target: Architecture | None, options: Options
) -> Checkpoint:
    """`shares` has one number for each checkpoint."""
    if not all(0 <= share < math.inf for share in shares) or not 0 < sum(shares) < math.inf:
        raise BadRequest.of("bad-request", "Shares must be zero or more, and not all zero")
    first: Checkpoint | None = None
    columns: dict[str, list[Any]] = {}
    names: list[str] = []
    files: list[Path] = []
    checksums: list[Checksum] = []
    for checkpoint in checkpoints:  # one at a time, so that only the tensor references are kept
        bare = bare_weights(checkpoint, target, options)
        first = first or bare
        target = target or replace(from_checkpoint(first), ties=())
        for key, value in bare.tree.items():
            columns.setdefault(key, []).append(value)
        names.append(str(checkpoint.path))
        files += checkpoint.files
        checksums += checkpoint.checksums
    assert first
    weights = [share / sum(shares) for share in shares]
    made: dict[Any, Tensor] = {}
    state = {}
    for key, tensors in columns.items():
        mean = _mean(key, tensors, weights, names)
        state[key] = made.setdefault((mean.shape, *(tensor.data for tensor in tensors)), mean)  # ties stay ties
    notes = (BATCH_NORM,) if any(leaf(key) in ("running_mean", "moving_mean") for key in state) else ()
    tree = like(first.tree, state.items())
    return replace(first, tree=tree, findings=notes, files=tuple(files), checksums=tuple(checksums), metadata={})


def _mean(key: str, tensors: list[Any], weights: list[float], names: list[str]) -> Tensor:
    def stop(index: int, code: str, what: str) -> Refusal:
        return Refusal.of(code, f"{names[index]}: {key} {what}", "Nothing was written.", [key])

    for index, tensor in enumerate(tensors):
        if not isinstance(tensor, Tensor) or tensor.dtype.kind in ("quantized", "packed"):
            raise stop(index, "unsupported-tensor", "is not a plain tensor, and cannot be averaged")
        if tensor.dtype.kind != tensors[0].dtype.kind:
            raise stop(index, "dtype-mismatch", f"is {tensor.dtype.name}, and {tensors[0].dtype.name} in {names[0]}")
    widest = max((tensor.dtype for tensor in tensors), key=lambda dtype: dtype.size)
    if widest.kind == "float" and any(t.dtype.size == widest.size and t.dtype != widest for t in tensors):
        widest = DTYPES["float32"]  # neither of float16 and bfloat16 holds the other
    is_counter = tensors[0].count == 1 and widest.kind == "int" and (_COUNTER.search(leaf(key)) or not tensors[0].shape)

    def blend(start: int, end: int) -> NDArray[Any]:
        base = tensors[0].values(start, end)
        finite = np.isfinite(base)
        total: NDArray[Any] = np.zeros(len(base), np.complex128 if widest.kind == "complex" else np.float64)
        agreed = np.ones(len(base), bool)
        for index, (tensor, weight) in enumerate(zip(tensors, weights, strict=True)):
            values = tensor.values(start, end) if index else base
            same = values == base
            # An infinity that every file has is a mask.
            if not (same | (finite & np.isfinite(values))).all():
                raise stop(index if not np.isfinite(values[~same]).all() else 0, "non-finite", "holds NaN or infinity")
            total += np.where(finite, values, 0).astype(total.dtype) * weight
            agreed &= same
        return np.where(agreed, base, total)

    def agree(start: int, end: int) -> NDArray[Any]:
        base = tensors[0].values(start, end)
        for index, tensor in enumerate(tensors[1:], 1):
            if is_counter:
                base = np.maximum(base, tensor.values(start, end))
            elif not np.array_equal(base, tensor.values(start, end)):
                raise stop(index, "integers-differ", f"holds other integers than in {names[0]}; they cannot be blended")
        return np.asarray(base)

    data = computed(widest, tensors[0].shape, blend if widest.kind in ("float", "complex") else agree)
    return Tensor(widest, tensors[0].shape, data, checksums=tuple(c for t in tensors for c in t.checksums))
