"""Edits of the checkpoint as a whole."""

from dataclasses import dataclass, replace
from typing import Any

from ..base.wording import short_list
from ..core.blobs import Absent
from ..core.checkpoint import Checkpoint
from ..core.tensor import Tensor
from ..core.tree import StateDict, at, flattened, map_tensors, route_name
from .base import CheckedEdit
from .keys import Rename


@dataclass(frozen=True)
class Retag(CheckedEdit):
    op = "retag"

    def apply(self, checkpoint: Checkpoint) -> Checkpoint:
        def on_cpu(tree: Any) -> Any:
            return map_tensors(tree, lambda tensor: replace(tensor, device="cpu"))

        return replace(checkpoint, tree=on_cpu(checkpoint.tree), left_behind=on_cpu(checkpoint.left_behind))


@dataclass(frozen=True)
class Resolve(CheckedEdit):
    """Accepts what the reader made of a fault: plain data for objects, the whole tensors of a cut file."""

    op = "resolve"
    code: str

    def apply(self, checkpoint: Checkpoint) -> Checkpoint:
        def unless_lost(tensor: Tensor) -> Tensor | None:
            return None if isinstance(tensor.data, Absent) and tensor.data.code == self.code else tensor

        lost = any(unless_lost(tensor) is None for tensor in checkpoint.tensors.values())
        tree = map_tensors(checkpoint.tree, unless_lost) if lost else checkpoint.tree
        return replace(checkpoint, tree=tree, findings=tuple(f for f in checkpoint.findings if f.code != self.code))


@dataclass(frozen=True)
class Focus(CheckedEdit):
    """Points the following edits at one of several sets of weights."""

    op = "focus"
    name: str | None  # None: the likeliest

    def apply(self, checkpoint: Checkpoint) -> Checkpoint:
        if self.name is not None and all(weights.name != self.name for weights in checkpoint.weight_sets):
            raise self.misfit(f"It has no weights under {self.name}")
        return replace(checkpoint, focus=self.name)


@dataclass(frozen=True)
class Extract(CheckedEdit):
    """Keeps one bare state dict: a set of weights, all the sets under one entry, or the keys under one prefix."""

    op = "extract"
    name: str | None = None  # None: the weights in focus

    def apply(self, checkpoint: Checkpoint) -> Checkpoint:
        return replace(checkpoint, tree=self._state(checkpoint), left_behind=None, focus=None)

    def _state(self, checkpoint: Checkpoint) -> StateDict:
        if not checkpoint.weight_sets and self.name is None:  # a lone tensor, or a list of them
            return StateDict({name or "tensor": tensor for name, tensor in flattened(checkpoint.tree).items()})
        name = checkpoint.weights.name if self.name is None else self.name.rstrip(".")
        for weights in checkpoint.weight_sets:
            if name in (weights.name, weights.name.replace("/", ".")):
                return _bare(checkpoint, weights.route, weights.entries)
        for weights in checkpoint.weight_sets:
            for depth in range(len(weights.route)):
                if route_name(weights.route[:depth]) == name:
                    return self._joined(checkpoint, weights.route[:depth])
        weights = checkpoint.weights
        prefix = name.removeprefix(f"{weights.name}/") + "."
        state = _bare(checkpoint, weights.route, {k: v for k, v in weights.entries.items() if k.startswith(prefix)})
        if not state:
            known = short_list([weights.name or "the top level" for weights in checkpoint.weight_sets], 8)
            raise self.misfit(f"It has no weights named {name}. Its weights are at: {known or 'none'}")
        Rename({key: key.removeprefix(prefix) for key in state}).change(state)
        return state

    def _joined(self, checkpoint: Checkpoint, route: tuple[Any, ...]) -> StateDict:
        state = StateDict()
        for weights in checkpoint.weight_sets:
            if weights.route[: len(route)] == route:
                for key, value in weights.entries.items():
                    name = ".".join(map(str, (*weights.route[len(route) :], key)))
                    if name in state:
                        raise self.misfit(f"Two tensors would both be named {name}")
                    state[name] = value
        return state


def _bare(checkpoint: Checkpoint, route: tuple[Any, ...], entries: dict[str, Any]) -> StateDict:
    state = StateDict(entries)
    state.metadata = getattr(at(checkpoint.tree, route), "metadata", None)
    return state


@dataclass(frozen=True)
class Configure(CheckedEdit):
    """Keeps the model's config.json in step with a resized tensor."""

    op = "configure"
    key: str
    value: int

    def apply(self, checkpoint: Checkpoint) -> Checkpoint:
        return replace(checkpoint, config_changes={**checkpoint.config_changes, self.key: self.value})
