"""Edits of the keys of a state dict, and how a list of edits is applied."""

from abc import abstractmethod
from collections.abc import Iterable, Sequence
from itertools import groupby
from typing import Any

from ..base.edit import Edit
from ..base.findings import Refusal
from ..base.progress import cancellable
from ..core.checkpoint import Checkpoint
from ..core.lineage import Move, Step
from ..core.tensor import Tensor
from ..core.tree import at, like, replaced
from ..groups.integrity import require_whole

CODES = {
    "edit-misfit": "A step of a recipe, or `--weights NAME`, does not fit this file.",
}
State = dict[Any, Any]


class CheckedEdit(Edit):
    """An edit that can tell when it does not fit a checkpoint."""

    def misfit(self, reason: str) -> Refusal:
        return Refusal.of("edit-misfit", f'The step "{self.op}" does not fit this file', f"{reason}.")


class KeyEdit(CheckedEdit):
    """Changes the weights in focus, and their twins."""

    @abstractmethod
    def change(self, state: State) -> Iterable[Move]:
        """Changes the dict in place, and says where its tensors went."""

    def apply(self, checkpoint: Checkpoint) -> Checkpoint:
        return _apply_together(checkpoint, [self])

    def existing(self, state: State, key: str) -> Any:
        if key not in state:
            raise self.misfit(f"It has no {key}")
        return state[key]

    def tensor(self, state: State, key: str) -> Tensor:
        value = self.existing(state, key)
        if not isinstance(value, Tensor) or value.is_absent or value.dtype.kind in ("packed", "quantized"):
            raise self.misfit(f"{key} is not a plain tensor")
        return value

    def put(self, state: State, key: Any, value: Any) -> None:
        if key in state:
            raise self.misfit(f"Two tensors would both be named {key}")
        state[key] = value


def apply_edits(checkpoint: Checkpoint, edits: Iterable[Edit]) -> Checkpoint:
    for on_keys, group in groupby(edits, lambda edit: isinstance(edit, KeyEdit)):
        if on_keys:
            checkpoint = _apply_together(checkpoint, [edit for edit in group if isinstance(edit, KeyEdit)])
        else:
            for edit in group:
                checkpoint = edit.apply(checkpoint)
    return checkpoint


def _apply_together(checkpoint: Checkpoint, edits: list[KeyEdit]) -> Checkpoint:
    """Applies many edits to one copy of the dict, so that an edit for each of many keys takes linear time."""
    if not checkpoint.same_layout_sets:
        raise edits[0].misfit("It holds no weights")
    tree = checkpoint.tree
    steps = []
    for weights in checkpoint.same_layout_sets:
        before = at(tree, weights.route)
        state = like(before, before.items())
        taken = [Step(edit.change(state), weights.route) for edit in cancellable(edits)]
        require_whole(before, state, taken)
        steps += taken
        tree = replaced(tree, weights.route, state)
    return checkpoint.edited(tree, *steps)


def replay(checkpoint: Checkpoint, edits: Sequence[Edit]) -> Checkpoint:
    """Applies a recipe's edits. It may have been edited by hand, so a value that makes no sense is a misfit too."""
    try:
        return apply_edits(checkpoint, edits)
    except (ValueError, KeyError, IndexError, EOFError) as error:
        raise Refusal.of("edit-misfit", "A step of the recipe does not fit this file", f"{error!r}.") from error
