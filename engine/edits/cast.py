"""Changing the width of floats."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..base.findings import Refusal
from ..core.architecture import Architecture
from ..core.blobs import Blob
from ..core.checkpoint import Checkpoint
from ..core.dtypes import DTYPES, DType
from ..core.tensor import Tensor, can_decode, encode
from ..core.tree import at, like, replaced
from .base import CheckedEdit

FLOATS = [name for name, dtype in DTYPES.items() if dtype.kind == "float" and name != "float8_e8m0fnu"]


def overflowing(values: NDArray[Any], rounded: NDArray[Any]) -> int:
    """Counts values that the cast lost: finite ones made infinite or NaN, and infinities that the type lacks."""
    return int(np.count_nonzero((np.isfinite(values) & ~np.isfinite(rounded)) | (np.isinf(values) & np.isnan(rounded))))


def is_castable(tensor: Tensor, dtype: DType) -> bool:
    """GGUF's quantized blocks stand for floats, so a cast is how they are unpacked."""
    is_float = tensor.dtype.kind == "float" or (tensor.dtype.kind == "packed" and can_decode(tensor.dtype))
    return is_float and tensor.dtype != dtype and not tensor.is_absent


@dataclass(frozen=True)
class Cast(CheckedEdit):
    """Casts the floats among the weights; integers, optimizer state and other records stay as they are."""

    op = "cast"
    dtype: str
    keys: Sequence[str] | None = None

    def apply(self, checkpoint: Checkpoint) -> Checkpoint:
        if self.dtype not in FLOATS:
            raise self.misfit(f"{self.dtype} is not one of {', '.join(FLOATS)}")
        dtype, tree = DTYPES[self.dtype], checkpoint.tree
        done: dict[Blob, Blob] = {}  # tied tensors stay tied
        for weights in checkpoint.weight_sets:
            state = like(at(tree, weights.route), at(tree, weights.route).items())
            for key in weights.tensors if self.keys is None else weights.tensors.keys() & set(self.keys):
                if is_castable(state[key], dtype):
                    cast = state[key].mapped(partial(_rounded, key, dtype), dtype)
                    state[key] = replace(cast, data=done.setdefault(state[key].data, cast.data))
            tree = replaced(tree, weights.route, state)
        return replace(checkpoint, tree=tree)


def casts_for(checkpoint: Checkpoint, target: Architecture) -> list[Cast]:
    """Those that give the weights' floats the widths that the model has."""
    keys: dict[str, list[str]] = {}
    for key, tensor in checkpoint.weights.tensors.items():
        wanted = target.slots[key].dtype if key in target.slots else None
        if wanted in FLOATS and tensor.dtype.kind == "float" and tensor.dtype.name != wanted:
            keys.setdefault(wanted, []).append(key)
    return [Cast(dtype, group) for dtype, group in keys.items()]


def _rounded(key: str, dtype: DType, values: NDArray[Any]) -> NDArray[Any]:
    rounded = encode(values, dtype)
    if overflowing(values, rounded):
        raise Refusal.of("cast-overflow", f"{key} holds values too large for {dtype.name}", keys=[key])
    return rounded
