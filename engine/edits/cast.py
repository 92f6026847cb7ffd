"""Changes the width of floats."""

from collections.abc import Sequence
from dataclasses import replace

from ..base.edit import Effect
from ..base.frozen import frozen
from ..core.architecture import Architecture
from ..core.blobs import Blob
from ..core.checkpoint import Checkpoint
from ..core.dtypes import DTYPES, DType
from ..core.tensor import Tensor
from ..core.tree import at, like, replaced
from ..core.weights import WeightSet
from ..groups.discovery import groups_of
from .base import CheckedEdit
from .groups import dequantize
from .rounding import FLOATS as FLOATS
from .rounding import rounded


@frozen()
class Cast(CheckedEdit):
    """Casts the floats among the weights; integers, optimizer state and other records stay as they are.

    A cast of everything dequantizes first. A cast of some `keys` passes over a quantized weight's pieces.
    """

    op = "cast"
    effect = Effect.ROUNDS
    dtype: str
    keys: Sequence[str] | None = None

    def without_rounding(self) -> "Cast":
        return replace(self, dtype="float32")

    def apply(self, checkpoint: Checkpoint) -> Checkpoint:
        if self.dtype not in FLOATS:
            raise self.misfit(f"{self.dtype} is not one of {', '.join(FLOATS)}")
        if self.keys is None:
            checkpoint = dequantize(checkpoint, checkpoint.weight_sets, self.dtype)
        dtype = DTYPES[self.dtype]
        wanted = set(self.keys or ())
        tree = checkpoint.tree
        done: dict[Blob, Blob] = {}  # tied tensors stay tied
        for weights in checkpoint.weight_sets:
            state = at(tree, weights.route)
            state = like(state, state.items())
            for key, tensor in castable(checkpoint, weights, dtype).items():
                if self.keys is None or key in wanted:
                    cast = rounded(key, tensor, dtype)
                    state[key] = replace(cast, data=done.setdefault(tensor.data, cast.data))
            tree = replaced(tree, weights.route, state)
        return replace(checkpoint, tree=tree)


def castable(checkpoint: Checkpoint, weights: WeightSet, dtype: DType | None = None) -> dict[str, Tensor]:
    """Returns the floats of another type than `dtype`. A quantization's scales and tables are not among them."""
    pieces = {key for group in groups_of(checkpoint, weights) if group.is_quantized for key in group.pieces}
    return {
        key: tensor
        for key, tensor in weights.tensors.items()
        if tensor.dtype.kind == "float" and tensor.dtype != dtype and not tensor.is_absent and key not in pieces
    }


def casts_for(checkpoint: Checkpoint, target: Architecture) -> list[Cast]:
    """Returns the casts that give the weights' floats the widths that the model has."""
    keys: dict[str, list[str]] = {}
    for key, tensor in castable(checkpoint, checkpoint.weights).items():
        wanted = target.slots[key].dtype if key in target.slots else None
        if wanted in FLOATS and tensor.dtype.name != wanted:
            keys.setdefault(wanted, []).append(key)
    return [Cast(dtype, group) for dtype, group in keys.items()]
