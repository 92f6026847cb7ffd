"""Where tensors went. Each edit reports its moves, and following them leads from the source to the export."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ..base.progress import cancellable
from .tree import Route

Name = str | Route  # a key of the step's home, or a route from there


class LeftOut(NamedTuple):
    """Something of the source that the export does not have."""

    name: str  # as `inspect` names it, or a file's path
    reason: str


class Move(NamedTuple):
    """The old names become the new ones. With no new name it is a drop; with no old one, values are made up.

    A name stands for all the tensors under it. Whatever a new name held before is lost, unless it moves too.
    """

    old: tuple[Name, ...]
    new: tuple[Name, ...]
    values_kept: bool = False  # it is the very same tensor, with each value in its old place
    reason: str = ""  # why something is lost, if anything is


class Step(NamedTuple):
    """The moves of one edit, which all happen at once."""

    moves: Sequence[Move]
    home: Route = ()  # the dict that the names lie in
    drops_the_rest: str = ""  # why, if all that it does not move is lost


class Origin(NamedTuple):
    sources: tuple[Route, ...]
    values_kept: bool


@dataclass(frozen=True)
class Lineage:
    origins: dict[Route, Origin]  # for each place that holds something of the source
    losses: dict[Route, str]  # why a source lost a place; it may still have another


def trace(sources: Iterable[Route], steps: Iterable[Step]) -> Lineage:
    tracer = _Tracer()
    for route in cancellable(sources):
        tracer.node_at(route).origin = Origin((route,), True)
    for step in steps:
        tracer.take(step)
    return Lineage(dict(tracer.root.origins(())), tracer.losses)


@dataclass(slots=True)
class _Node:
    origin: Origin | None = None
    children: dict[Any, "_Node"] = field(default_factory=dict)

    def origins(self, route: Route) -> Iterator[tuple[Route, Origin]]:
        if self.origin:
            yield route, self.origin
        for key, child in cancellable(self.children.items()):
            yield from child.origins((*route, key))

    def sources(self) -> list[Route]:
        return [source for _, origin in self.origins(()) for source in origin.sources]


class _Tracer:
    """Mirrors the checkpoint's tree, with origins in place of tensors."""

    def __init__(self) -> None:
        self.root = _Node()
        self.losses: dict[Route, str] = {}

    def node_at(self, route: Route) -> _Node:
        node = self.root
        for key in route:
            if key not in node.children:
                node.children[key] = _Node()
            node = node.children[key]
        return node

    def take(self, step: Step) -> None:
        lifted: dict[Name, _Node] = {}
        for move in cancellable(step.moves):
            for name in move.old:
                if name not in lifted:
                    lifted[name] = self._swap(_route(step, name), _Node())
        if step.drops_the_rest:
            self._lose(self._swap((), _Node()), step.drops_the_rest)
        for move in cancellable(step.moves):
            node = _moved([lifted[name] for name in move.old], move.values_kept)
            if not move.new:
                self._lose(node, move.reason or "Dropped")
            for name in move.new:
                self._lose(self._swap(_route(step, name), node), move.reason or "Replaced")

    def _swap(self, route: Route, node: _Node) -> _Node:
        """Puts the node there, and gives the one that was there."""
        if not route:
            before, self.root = self.root, node
            return before
        siblings = self.node_at(route[:-1]).children
        before = siblings.get(route[-1]) or _Node()
        siblings[route[-1]] = node
        return before

    def _lose(self, node: _Node, reason: str) -> None:
        if node.origin or node.children:
            self.losses.update(dict.fromkeys(node.sources(), reason))


def _route(step: Step, name: Name) -> Route:
    return (*step.home, name) if isinstance(name, str) else (*step.home, *name)


def _moved(nodes: list[_Node], values_kept: bool) -> _Node:
    if values_kept and len(nodes) == 1:
        return nodes[0]
    sources = tuple(dict.fromkeys(source for node in nodes for source in node.sources()))
    return _Node(Origin(sources, False) if sources else None)
