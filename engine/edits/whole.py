"""Edits of the checkpoint as a whole."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from ..base.edit import Effect
from ..base.frozen import frozen
from ..base.wording import short_list
from ..core.blobs import Absent
from ..core.checkpoint import Checkpoint
from ..core.lineage import Move, Renames, Step
from ..core.tensor import Tensor
from ..core.tree import Route, StateDict, at, map_tensors, route_name, walk
from ..groups.ema import nameless_average
from ..groups.integrity import lost_with
from .base import CheckedEdit
from .keys import Rename

Versions = dict[str, Any] | None


@frozen()
class Retag(CheckedEdit):
    op = "retag"
    effect = Effect.KEEPS

    def apply(self, checkpoint: Checkpoint) -> Checkpoint:
        def on_cpu(tree: Any) -> Any:
            return map_tensors(tree, Tensor.on_cpu)

        return replace(checkpoint, tree=on_cpu(checkpoint.tree), left_behind=on_cpu(checkpoint.left_behind))


@frozen()
class Resolve(CheckedEdit):
    """Accepts a fault as it is: objects become plain data, a cut file keeps its whole tensors, and a NaN stays."""

    op = "resolve"
    effect = Effect.KEEPS
    code: str

    def apply(self, checkpoint: Checkpoint) -> Checkpoint:
        def unless_lost(tensor: Tensor) -> Tensor | None:
            return None if isinstance(tensor.data, Absent) and tensor.data.code == self.code else tensor

        findings = tuple(finding for finding in checkpoint.findings if finding.code != self.code)
        resolved = replace(checkpoint, findings=findings, resolved=checkpoint.resolved | {self.code})
        if all(unless_lost(tensor) for tensor in checkpoint.tensors.values()):
            return resolved
        broken = lost_with(checkpoint, lambda tensor: unless_lost(tensor) is None)
        tree = map_tensors(checkpoint.tree, lambda tensor: None if tensor in broken else unless_lost(tensor))
        # A sparse or quantized tensor goes as a whole when one of its parts is lost.
        whole = {route for route, _ in walk(tree)}
        lost = tuple(route for route, _ in walk(checkpoint.tree) if route not in whole)
        return resolved.edited(tree, Step([Move(lost, (), reason=f"The file does not hold its values ({self.code})")]))


@frozen()
class Decline(CheckedEdit):
    """The safe fix for this finding is not wanted, and so is applied only if it is accepted."""

    op = "decline"
    effect = Effect.KEEPS
    code: str

    def apply(self, checkpoint: Checkpoint) -> Checkpoint:
        return replace(checkpoint, declined=checkpoint.declined | {self.code})


@frozen()
class Focus(CheckedEdit):
    """Points the following edits at one of several sets of weights."""

    op = "focus"
    effect = Effect.CHOOSES
    name: str | None  # None: the likeliest

    def apply(self, checkpoint: Checkpoint) -> Checkpoint:
        if self.name is not None and all(weights.name != self.name for weights in checkpoint.weight_sets):
            raise self.misfit(f"It has no weights under {self.name}")
        return replace(checkpoint, focus=self.name)


@frozen()
class Extract(CheckedEdit):
    """Keeps one bare state dict: a set of weights, all the sets under one entry, or the keys under one prefix."""

    op = "extract"
    effect = Effect.CHOOSES
    name: str | None = None  # None: the weights in focus

    def apply(self, checkpoint: Checkpoint) -> Checkpoint:
        sources, metadata = self._choose(checkpoint)
        state = StateDict((key, at(checkpoint.tree, route)) for key, route in sources.items())
        state.metadata = metadata
        step = Step(Renames(sources.values(), sources), drops_the_rest="It is not among the weights that were kept")
        return replace(checkpoint.edited(state, step), left_behind=None, focus=None)

    def _choose(self, checkpoint: Checkpoint) -> tuple[dict[str, Route], Versions]:
        """Returns where each key of the new dict comes from, and the versions of its modules."""
        if not checkpoint.weight_sets and self.name is None:  # a lone tensor, or a list of them
            routes = _outermost(checkpoint.tree)
            return self._named((_dotted(route) or "tensor", route) for route in routes), None
        name = checkpoint.weights.name if self.name is None else self.name.rstrip(".")
        if self.name and (average := nameless_average(checkpoint, name)):
            if average.problem:
                raise self.misfit(average.problem)
            return average.sources, None
        for weights in checkpoint.weight_sets:
            if name in (weights.name, weights.name.replace("/", ".")):
                return {key: (*weights.route, key) for key in weights.entries}, _versions(checkpoint, weights.route)
        for weights in checkpoint.weight_sets:
            for depth in range(len(weights.route)):
                if route_name(weights.route[:depth]) == name:
                    return self._joined(checkpoint, weights.route[:depth]), None
        return self._under_prefix(checkpoint, name)

    def _joined(self, checkpoint: Checkpoint, home: Route) -> dict[str, Route]:
        sets = [weights for weights in checkpoint.weight_sets if weights.route[: len(home)] == home]
        routes = [(*weights.route, key) for weights in sets for key in weights.entries]
        return self._named((_dotted(route[len(home) :]), route) for route in routes)

    def _under_prefix(self, checkpoint: Checkpoint, name: str) -> tuple[dict[str, Route], Versions]:
        weights = checkpoint.weights
        prefix = name.removeprefix(f"{weights.name}/") + "."
        routes = StateDict((key, (*weights.route, key)) for key in weights.entries if key.startswith(prefix))
        if not routes:
            known = short_list([weights.name or "the top level" for weights in checkpoint.weight_sets], 8)
            raise self.misfit(f"It has no weights named {name}. Its weights are at: {known or 'none'}")
        routes.metadata = _versions(checkpoint, weights.route)
        Rename({key: key.removeprefix(prefix) for key in routes}).change(routes)
        return routes, routes.metadata

    def _named(self, pairs: Iterable[tuple[str, Route]]) -> dict[str, Route]:
        routes: dict[str, Route] = {}
        for name, route in pairs:
            if name in routes:
                raise self.misfit(f"Two tensors would both be named {name}")
            routes[name] = route
        return routes


def _dotted(route: Route) -> str:
    return ".".join(map(str, route))


def _versions(checkpoint: Checkpoint, route: Route) -> Versions:
    return getattr(at(checkpoint.tree, route), "metadata", None)


def _outermost(tree: Any) -> list[Route]:
    """Returns the routes of the tensors, counting a sparse or quantized one as a whole."""
    routes: dict[Route, None] = {}
    for route, _ in walk(tree):
        value, depth = tree, 0
        while isinstance(value, dict | list | tuple):
            value = value[route[depth]]
            depth += 1
        routes[route[:depth]] = None
    return list(routes)


@frozen()
class Configure(CheckedEdit):
    """Keeps the model's config.json in step with a resized tensor."""

    op = "configure"
    effect = Effect.KEEPS
    key: str
    value: int

    def apply(self, checkpoint: Checkpoint) -> Checkpoint:
        return replace(checkpoint, config_changes={**checkpoint.config_changes, self.key: self.value})
