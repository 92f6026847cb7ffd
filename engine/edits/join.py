"""Joins the parts of a model that were saved in several files of one archive."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from ..base.edit import Effect
from ..base.frozen import frozen
from ..core.checkpoint import Checkpoint
from ..core.lineage import Move, Step
from ..core.tree import StateDict, at
from .base import CheckedEdit


@frozen()
class JoinParts(CheckedEdit):
    """Keeps one bare state dict with the keys of all the named sets of weights, as they are."""

    op = "join-parts"
    effect = Effect.COMPUTES
    names: Sequence[str]

    def apply(self, checkpoint: Checkpoint) -> Checkpoint:
        sets = {weights.name: weights for weights in checkpoint.weight_sets}
        state = StateDict()
        versions: dict[str, Any] = {}
        moves = []
        for name in self.names:
            if name not in sets:
                raise self.misfit(f"It has no weights under {name}")
            versions |= getattr(at(checkpoint.tree, sets[name].route), "metadata", None) or {}
            for key, value in sets[name].entries.items():
                if key in state:
                    raise self.misfit(f"Two tensors would both be named {key}")
                state[key] = value
                moves.append(Move(((*sets[name].route, key),), (key,), values_kept=True))
        state.metadata = versions or None
        step = Step(moves, drops_the_rest="It is not among the weights that were joined")
        return replace(checkpoint.edited(state, step), left_behind=None, focus=None)
