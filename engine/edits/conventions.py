"""Defines the edits that carry weights from one framework's conventions to another's."""

from dataclasses import replace

from ..base.edit import Effect
from ..base.frameworks import TORCH
from ..base.frozen import frozen
from ..base.lazy_numpy import np
from ..core.checkpoint import Checkpoint
from ..core.lineage import Move
from .base import CheckedEdit, KeyEdit, State


@frozen()
class AdoptTorchLayout(CheckedEdit):
    """Records that the matrices now lie as PyTorch's do, which a square one cannot show by itself."""

    op = "adopt-torch-layout"
    effect = Effect.CONVERTS

    def apply(self, checkpoint: Checkpoint) -> Checkpoint:
        return replace(checkpoint, framework=TORCH)


@frozen()
class Offset(KeyEdit):
    """Adds a number to every value, for a norm that one side stores as its gain and the other as the gain less one."""

    op = "offset"
    effect = Effect.CONVERTS
    key: str
    amount: float

    def change(self, state: State) -> list[Move]:
        tensor = self.tensor(state, self.key)
        if tensor.dtype.kind != "float":
            raise self.misfit(f"{self.key} holds {tensor.dtype.name}")
        state[self.key] = tensor.mapped(lambda values: values.astype(np.float64) + self.amount, tensor.dtype)
        return [Move((self.key,), (self.key,))]
