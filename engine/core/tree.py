"""Handles the contents of a checkpoint: dicts, lists and tuples of plain values and tensors, which may be shared."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import Any

from ..base.frozen import frozen
from ..base.progress import allow_cancel, cancellable
from .shape import Shape
from .tensor import Tensor

Route = tuple[Any, ...]


class StateDict(dict[Any, Any]):
    """torch's OrderedDict, with the module versions that it carries as `_metadata`."""

    metadata: dict[str, Any] | None = None


class Size(tuple[int, ...]):
    """A torch.Size."""


@frozen()
class Symbol:
    """A dtype or quantization scheme, as an attribute of torch."""

    name: str

    def __repr__(self) -> str:
        return f"torch.{self.name}"


@frozen()
class Device:
    """A torch.device held as a value. It does not stop a file from loading."""

    name: str


@frozen(eq=False)
class Compound:
    """A sparse or nested tensor: several plain ones that only torch's format can keep together."""

    layout: str
    shape: Shape
    parts: dict[str, Tensor]
    coalesced: bool | None = None


BRANCHES = (dict, list, tuple)
_CONTAINERS = (*BRANCHES, Compound, Tensor)


def children(value: Any) -> Iterable[tuple[Any, Any]]:
    if isinstance(value, dict):
        return value.items()
    if isinstance(value, list | tuple):
        return enumerate(value)
    if isinstance(value, Compound):
        return value.parts.items()
    if isinstance(value, Tensor) and len(value.quantization) > 3:
        return zip(("scales", "zero_points"), value.quantization[1:3], strict=True)
    return ()


def route_name(route: Route) -> str:
    try:
        return "/".join(route)  # three times as fast, and most keys are text
    except TypeError:
        return "/".join(map(str, route))


def walk(tree: Any) -> Iterator[tuple[Route, Tensor]]:
    """Yields every tensor with its route, in order. A shared container is entered once."""
    if isinstance(tree, Tensor):
        yield (), tree
    seen = {id(tree)}
    stack: list[tuple[Route, Iterator[tuple[Any, Any]]]] = [((), cancellable(children(tree)))]
    while stack:
        route, remaining = stack[-1]
        for key, value in remaining:
            if isinstance(value, Tensor):
                yield (*route, key), value
                if not value.quantization:
                    continue
            if isinstance(value, _CONTAINERS) and id(value) not in seen:
                seen.add(id(value))
                stack.append(((*route, key), cancellable(children(value))))
                break
        else:
            stack.pop()


def tensors_in(tree: Any) -> list[Tensor]:
    """Returns the tensors that `walk` gives, in no order and without their routes, which is faster."""
    tensors: list[Tensor] = []
    seen = set()
    stack = [tree]
    while stack:
        value = stack.pop()
        if isinstance(value, Tensor):
            tensors.append(value)
            if not value.quantization:
                continue
        if isinstance(value, _CONTAINERS) and id(value) not in seen:
            allow_cancel()
            seen.add(id(value))
            held = value.values() if isinstance(value, dict) else [inner for _, inner in children(value)]
            tensors += [inner for inner in held if type(inner) is Tensor and not inner.quantization]
            stack += [inner for inner in held if type(inner) is not Tensor or inner.quantization]
    return tensors


def map_tensors(tree: Any, change: Callable[[Tensor], Tensor | None]) -> Any:
    """Returns a copy with each tensor changed. A tensor changed to None leaves its dict, and is None in a list."""
    done: dict[int, Any] = {}

    def visit(value: Any) -> Any:
        if not isinstance(value, _CONTAINERS):
            return value
        key = id(value)
        if key not in done:
            if not len(done) % 256:
                allow_cancel()
            if isinstance(value, Tensor) and not value.quantization:
                done[key] = change(value)
            else:
                done[key] = rebuild(value)
        return done[key]

    def rebuild(value: Any) -> Any:
        if isinstance(value, Tensor):
            inner = tuple(map(visit, value.quantization))
            if any(item is None for item in inner):
                return None
            return change(replace(value, quantization=inner))
        if isinstance(value, Compound):
            parts = rebuild(value.parts)
            return replace(value, parts=parts) if len(parts) == len(value.parts) else None
        if isinstance(value, dict):
            changed = {key: visit(inner) for key, inner in value.items()}
            return like(value, [(key, new) for key, new in changed.items() if new is not None or value[key] is None])
        return type(value)(map(visit, value))

    try:
        return visit(tree)
    finally:
        done.clear()  # the two functions form a cycle, which would keep it


def like(original: dict[Any, Any], items: Iterable[tuple[Any, Any]]) -> Any:
    """Returns a dict of the same kind, with other items."""
    copy = type(original)(dict(items))
    if isinstance(copy, StateDict) and isinstance(original, StateDict):
        copy.metadata = original.metadata
    return copy


def at(tree: Any, route: Route) -> Any:
    for key in route:
        tree = tree[key]
    return tree


def replaced(tree: Any, route: Route, value: Any) -> Any:
    if not route:
        return value
    items = [(k, replaced(v, route[1:], value) if k == route[0] else v) for k, v in children(tree)]
    return like(tree, items) if isinstance(tree, dict) else type(tree)(child for _, child in items)


def flattened(tree: Any, separator: str = ".") -> dict[str, Tensor]:
    flat = {}
    for route, tensor in walk(tree):
        name = separator.join(map(str, route))
        if name in flat:
            raise ValueError(f"two tensors would both be named {name}")
        flat[name] = tensor
    return flat


def shape_of(value: Any) -> Shape | None:
    return value.shape if isinstance(value, (Tensor, Compound)) else None
