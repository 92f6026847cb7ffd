"""Follows where tensors went. Each edit reports its moves, and following them leads from the source to the export."""

from collections.abc import Collection, Iterable, Iterator
from typing import Any, NamedTuple

from ..base.frozen import frozen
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


class Renames:
    """Gives a move for each old name and its new one. Most repairs never trace them, so they are made on demand."""

    def __init__(self, old: Collection[Name], new: Collection[Name]) -> None:
        self.old = old
        self.new = new

    def __iter__(self) -> Iterator[Move]:
        return (Move((old,), (new,), values_kept=True) for old, new in zip(self.old, self.new, strict=True))


class Step(NamedTuple):
    """The moves of one edit, which all happen at once."""

    moves: Iterable[Move]  # They are gone through more than once.
    home: Route = ()  # the dict that the names lie in
    drops_the_rest: str = ""  # why, if all that it does not move is lost


class Origin(NamedTuple):
    sources: tuple[Route, ...]
    values_kept: bool


@frozen()
class Lineage:
    origins: dict[Route, Origin]  # for each place that holds something of the source
    losses: dict[Route, str]  # why a source lost a place; it may still have another


def trace(sources: Iterable[Route], steps: Iterable[Step]) -> Lineage:
    tracer = _Tracer()
    for route in cancellable(sources):
        tracer.put(route, Origin((route,), True))
    for step in steps:
        tracer.take(step)
    origins: dict[Route, Origin] = {}
    _collect(tracer.top, (), origins)
    return Lineage(origins, tracer.losses)


# A node is a tensor's origin, a dict of nodes, or None for nothing. A quantized tensor has children too, so its own
# origin is then kept in that dict under this key.
_Node = Origin | dict[Any, Any] | None
_OWN = object()


class _Tracer:
    """Mirrors the checkpoint's tree, with origins in place of tensors."""

    def __init__(self) -> None:
        self.top: dict[Any, Any] = {}  # The tree is this dict's one entry, so that it can be replaced like any other.
        self.losses: dict[Route, str] = {}

    def put(self, route: Route, node: _Node) -> _Node:
        """Puts the node there, and returns the one that was there."""
        siblings, key = self.top, _OWN
        for next_key in route:
            inner = siblings.get(key)
            if type(inner) is not dict:
                inner = siblings[key] = {_OWN: inner}
            siblings, key = inner, next_key
        before: _Node = siblings.get(key)
        siblings[key] = node
        return before

    def take(self, step: Step) -> None:
        lifted: dict[Name, _Node] = {}
        for move in cancellable(step.moves):
            for name in move.old:
                if name not in lifted:
                    lifted[name] = self.put(_route(step, name), None)
        if step.drops_the_rest:
            self._lose(self.put((), None), step.drops_the_rest)
        for move in cancellable(step.moves):
            if move.values_kept and len(move.old) == 1:
                node = lifted[move.old[0]]
            else:
                sources = tuple(dict.fromkeys(source for name in move.old for source in _sources(lifted[name])))
                node = Origin(sources, False) if sources else None
            if not move.new:
                self._lose(node, move.reason or "Dropped")
            for name in move.new:
                if replaced := self.put(_route(step, name), node):
                    self._lose(replaced, move.reason or "Replaced")

    def _lose(self, node: _Node, reason: str) -> None:
        self.losses.update(dict.fromkeys(_sources(node), reason))


def _route(step: Step, name: Name) -> Route:
    return (*step.home, name) if isinstance(name, str) else (*step.home, *name)


def _sources(node: _Node) -> list[Route]:
    origins: dict[Route, Origin] = {}
    _collect({_OWN: node}, (), origins)
    return [source for origin in origins.values() for source in origin.sources]


def _collect(nodes: dict[Any, Any], route: Route, origins: dict[Route, Origin]) -> None:
    for key, node in cancellable(nodes.items()):
        if node:
            place = route if key is _OWN else (*route, key)
            if type(node) is dict:
                _collect(node, place, origins)
            else:
                origins[place] = node
