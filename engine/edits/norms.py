"""Defines the edits that fold a BatchNorm into the layer before it, and that give a folded layer its norm back."""

from dataclasses import replace

from ..base.edit import Effect
from ..base.frozen import frozen
from ..core.lineage import Move
from ..core.names import COUNTER, child
from ..groups.folded_norm import NORM_TENSORS, folded, passing_norm
from .base import KeyEdit, State
from .rounding import rounded


@frozen()
class FoldNorm(KeyEdit):
    op = "fold-norm"
    effect = Effect.CONVERTS
    layer: str
    norm: str
    eps: float = 1e-5
    axis: int = 0  # The layer's weight has its outputs along this axis.

    def change(self, state: State) -> list[Move]:
        weight_key, bias_key = child(self.layer, "weight"), child(self.layer, "bias")
        weight = self.tensor(state, weight_key)
        bias = self.tensor(state, bias_key) if bias_key in state else None
        names = [name for name in NORM_TENSORS if child(self.norm, name) in state or name.startswith("running")]
        norm = {name: self.tensor(state, child(self.norm, name)) for name in names}
        vectors = [*norm.values(), *filter(None, [bias])]
        if not weight.count or any(vector.shape != weight.shape[self.axis : self.axis + 1] for vector in vectors):
            raise self.misfit(f"{self.norm} does not have one channel for each output of {self.layer}")
        sources = [key for key in (weight_key, bias_key, *(child(self.norm, name) for name in names)) if key in state]
        checksums = tuple(checksum for key in sources for checksum in state[key].checksums)
        for name in names:
            del state[child(self.norm, name)]
        for key, made in zip((weight_key, bias_key), folded(weight, bias, norm, self.eps, self.axis), strict=True):
            state[key] = replace(rounded(key, made, weight.dtype), checksums=checksums, device=weight.device)
        moves = [Move(tuple(sources), (weight_key, bias_key))]
        if state.pop(child(self.norm, COUNTER), None):
            moves.append(Move((child(self.norm, COUNTER),), (), reason="Its BatchNorm was folded"))
        return moves


@frozen()
class UnfoldNorm(KeyEdit):
    """Moves the layer's bias into a BatchNorm that changes nothing else."""

    op = "unfold-norm"
    effect = Effect.CONVERTS
    layer: str
    norm: str

    def change(self, state: State) -> list[Move]:
        bias_key = child(self.layer, "bias")
        made = {child(self.norm, name): part for name, part in passing_norm(self.tensor(state, bias_key)).items()}
        del state[bias_key]
        for key, tensor in made.items():
            self.put(state, key, tensor)
        return [Move((bias_key,), tuple(made))]
