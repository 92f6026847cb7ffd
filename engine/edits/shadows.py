"""Gives names to a list of averaged parameters that was saved by itself."""

from collections.abc import Sequence
from dataclasses import replace

from ..base.edit import Effect
from ..base.frozen import frozen
from ..core.checkpoint import Checkpoint
from ..core.lineage import Move, Step
from ..core.tree import StateDict, at
from ..groups.ema import shadow_lists
from .groups import GroupEdit


@frozen()
class NameShadows(GroupEdit):
    op = "name-shadows"
    effect = Effect.COMPUTES
    keys: Sequence[str]

    def apply(self, checkpoint: Checkpoint) -> Checkpoint:
        lists = [routes for _, routes in shadow_lists(checkpoint) if len(routes) == len(set(self.keys))]
        if len(lists) != 1 or len(lists[0]) != len(self.keys):
            raise self.misfit(f"It does not hold one list of {len(self.keys)} averaged parameters")
        sources = dict(zip(self.keys, lists[0], strict=True))
        state = StateDict((key, at(checkpoint.tree, route)) for key, route in sources.items())
        moves = [Move((route,), (key,), values_kept=True) for key, route in sources.items()]
        step = Step(moves, drops_the_rest="It is not among the averaged parameters")
        return replace(checkpoint.edited(state, step), focus=None)
