"""Drops the optimizer's state, which only a resumed training needs, and keeps all else in its place."""

import re
from dataclasses import replace

from ..base.edit import Effect
from ..base.frozen import frozen
from ..core.checkpoint import Checkpoint
from ..core.lineage import LeftOut, Move, Step
from ..core.tree import like, tensors_in
from ..core.weights import is_moment
from .base import CheckedEdit

REASON = "It is the optimizer's state, which only a resumed training needs"
_OPTIMIZER = re.compile(r"(^|[_.\W])(optim(izer)?s?\d*|opt|opt_state)($|[_.\W])|optimizer", re.I)
# DeepSpeed keeps the optimizer in global_step500/, and names that folder in the file called latest.
_OPTIMIZER_FILE = re.compile(r"optimizer(_\d+)?(\.\w+|/.*)|global_step\d+/.*|latest")


@frozen()
class DropTrainingState(CheckedEdit):
    op = "drop-training-state"
    effect = Effect.KEEPS

    def apply(self, checkpoint: Checkpoint) -> Checkpoint:
        if entries := _optimizer_entries(checkpoint):
            kept = [(key, value) for key, value in checkpoint.tree.items() if key not in entries]
            step = Step([Move(tuple(entries), (), reason=REASON)])
            checkpoint = checkpoint.edited(like(checkpoint.tree, kept), step)
        if checkpoint.package and (files := _optimizer_files(checkpoint)):
            companions = {name: file for name, file in checkpoint.package.companions.items() if name not in files}
            left_out = (*checkpoint.left_out, *(LeftOut(name, REASON) for name in files))
            checkpoint = replace(
                checkpoint, package=replace(checkpoint.package, companions=companions), left_out=left_out
            )
        return checkpoint


def training_state_size(checkpoint: Checkpoint) -> int:
    """Returns the number of bytes that `DropTrainingState` would drop."""
    tensors = tensors_in([checkpoint.tree[key] for key in _optimizer_entries(checkpoint)])
    return sum(tensor.data.size for tensor in tensors) + sum(_optimizer_files(checkpoint).values())


def _optimizer_entries(checkpoint: Checkpoint) -> list[str]:
    """Lists the top-level entries that hold an optimizer's tensors. An entry with a model's weights is never one."""
    if not isinstance(checkpoint.tree, dict):
        return []
    kept = {weights.route[0] for weights in checkpoint.weight_sets if weights.route}
    kept.update(key for weights in checkpoint.weight_sets if not weights.route for key in weights.entries)
    entries = []
    for key, value in checkpoint.tree.items():
        if not isinstance(key, str) or key in kept:
            continue
        has_groups = isinstance(value, dict) and "param_groups" in value
        if (has_groups or is_moment(key) or _OPTIMIZER.search(key)) and tensors_in([value]):
            entries.append(key)
    return entries


def _optimizer_files(checkpoint: Checkpoint) -> dict[str, int]:
    """Returns the size of each file in a model's folder that holds the optimizer's state."""
    companions = checkpoint.package.companions if checkpoint.package else {}
    return {name: companion.blob.size for name, companion in companions.items() if _OPTIMIZER_FILE.fullmatch(name)}
