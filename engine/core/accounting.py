"""Makes sure that each tensor of the source is in the export, or is named as left out."""

from itertools import islice
from typing import Any

from ..base import limits
from ..base.findings import Refusal
from ..base.wording import short_list
from .checkpoint import Checkpoint
from .lineage import LeftOut, trace
from .tree import BRANCHES, Route, children, walk

CODES = {
    "unaccounted": "A tensor would be missing from the export with no edit to explain it, so nothing was written.",
}
IN_NO_STATE_DICT = "It is in no state dict"


def left_out_of(edited: Checkpoint) -> tuple[LeftOut, ...]:
    """Returns all that the source has and the edited checkpoint lacks. Refuses if an edit lost a tensor silently."""
    source = edited.original or edited
    if _keeps_every_tensor(source, edited):
        return edited.left_out
    routes = [route for route, _ in walk(source.tree)]
    names = list(source.tensors)  # in the order of the walk, and then those left behind
    aliases = _aliases(source.tree, routes) if edited.steps else {}
    lineage = trace([*routes, *aliases], edited.steps)
    written = {route for route, _ in walk(edited.tree)}
    carried: set[Route] = set()
    for place, origin in lineage.origins.items():
        if place in written or _holds(edited.tree, place):
            carried.update(aliases.get(route, route) for route in origin.sources)
    absent = {route: name for route, name in zip(routes, names, strict=False) if route not in carried}
    if unexplained := [name for route, name in absent.items() if route not in lineage.losses]:
        detail = f"{short_list(unexplained)}. This is a fault of Checkpoint Doctor's; the source is as it was."
        raise Refusal.of("unaccounted", "Some tensors would be lost for no known reason", detail, unexplained)
    return (
        *(LeftOut(name, lineage.losses[route]) for route, name in absent.items()),
        *(LeftOut(name, IN_NO_STATE_DICT) for name in names[len(routes) :]),
        *edited.left_out,
    )


def _aliases(tree: Any, routes: list[Route]) -> dict[Route, Route]:
    """Maps the routes through a second name of a shared container to those that the walk gives for its tensors."""
    first: dict[int, Route] = {}
    homes: dict[Route, list[Route]] = {}  # These are the further names of each shared container.
    stack: list[tuple[Route, Any]] = [((), tree)]
    while stack:
        route, value = stack.pop()
        if first.setdefault(id(value), route) != route:
            homes.setdefault(first[id(value)], []).append(route)
        else:
            stack += reversed([((*route, key), inner) for key, inner in children(value) if isinstance(inner, BRANCHES)])
    if not homes:
        return {}
    aliases = (
        ((*home, *route[depth:]), route)
        for route in routes
        for depth in range(1, len(route))
        for home in homes.get(route[:depth], ())
    )
    return dict(islice(aliases, limits.TENSORS))


def _keeps_every_tensor(source: Checkpoint, edited: Checkpoint) -> bool:
    """Says whether the same bytes stand in the same order, as after most repairs. Then nothing needs to be traced."""
    before, after = source.tensors.values(), edited.tensors.values()
    if len(before) != len(after) or any(walk(source.left_behind)):
        return False
    return all(old.data is new.data for old, new in zip(before, after, strict=True))


def _holds(tree: Any, route: Route) -> bool:
    """Returns whether a tensor lies at the route. The walk omits it if it has seen its container under another name."""
    for key in route:
        tree = (tree if isinstance(tree, dict) else dict(children(tree))).get(key)
    return any(walk(tree))
