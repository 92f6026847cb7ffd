"""The rows of the Tensors view: a tree of modules, or a flat list when it is sorted."""

import fnmatch
import math
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ...engine.base.progress import cancellable
from ...engine.core.names import natural_order
from ...engine.core.tensor import Tensor
from ...engine.stats.summary import Summary
from ..common.tree import Node, folded

COLUMNS = ("Name", "Shape", "Type", "Size", "Histogram", "NaN", "Inf", "Zeros", "Min", "Max", "Mean", "Std", "Norm")
FILTERS = ("All tensors", "With a problem", "NaN or infinity", "All zeros", "Changed by a fix")
_SEGMENT = re.compile(r"[^./]*[./]?")


@dataclass(frozen=True)
class Tensors:
    tensors: Mapping[str, Tensor] = field(default_factory=dict)
    summaries: dict[str, Summary] = field(default_factory=dict)  # fills up as the scan goes on
    before: Mapping[str, Tensor] = field(default_factory=dict)  # as in the file, for those that a fix changed
    flagged: set[str] = field(default_factory=set)  # those that a finding about values names


class Total(NamedTuple):
    tensors: int
    size: int


@dataclass(frozen=True)
class Query:
    text: str = ""
    only: str = FILTERS[0]
    sort: str | None = None
    descending: bool = False


def tensor_nodes(source: Tensors, query: Query) -> tuple[Sequence[Node], list[str]]:
    """The rows, and the names that they show. A leaf's value is its full name, and a module's its total."""
    wanted = _matcher(query.text.strip().casefold())
    names = [
        name for name in cancellable(source.tensors) if wanted(name.casefold()) and _passes(source, name, query.only)
    ]
    if query.sort:
        keys = {name: _sort_key(source, name, query.sort) for name in cancellable(names)}
        known = sorted(
            (name for name in names if keys[name] is not None), key=keys.__getitem__, reverse=query.descending
        )
        return folded([Node(name, name) for name in (*known, *(n for n in names if keys[n] is None))]), names
    trie: dict[str, Any] = {}
    for name in cancellable(names):
        path = _SEGMENT.findall(name)[:-2][:30]
        branch = trie
        for segment in path:
            branch = branch.setdefault(segment, {})
        branch[name[sum(map(len, path)) :] + "\0"] = name  # the mark keeps it apart from a module of that name
    return _branch(trie, source.tensors)[0], names


def rows_to(nodes: Sequence[Node], name: str) -> list[int]:
    """The row numbers that lead to a tensor; empty if it is not shown."""
    for number, node in enumerate(nodes):
        if node.value == name:
            return [number]
        if inner := node.children and rows_to(node.children, name):
            return [number, *inner]
    return []


def _branch(trie: dict[str, Any], tensors: Mapping[str, Tensor]) -> tuple[Sequence[Node], Total]:
    nodes, count, size = [], 0, 0
    for text, inner in cancellable(trie.items()):
        while isinstance(inner, dict) and len(inner) == 1:  # a module with one child shares its row
            ((more, inner),) = inner.items()
            text += more
        if isinstance(inner, dict):
            children, total = _branch(inner, tensors)
            nodes.append(Node(text[:-1], total, children))
        else:
            total = Total(1, tensors[inner].data.size)
            nodes.append(Node(text[:-1] or "(tensor)", inner))
        count, size = count + total.tensors, size + total.size
    return folded(nodes), Total(count, size)


def _matcher(text: str) -> Callable[[str], object]:
    if "*" in text or "?" in text:
        return re.compile(fnmatch.translate(f"*{text}*")).match
    return lambda name: text in name


def _passes(source: Tensors, name: str, only: str) -> bool:
    if only in (FILTERS[0], FILTERS[4]):
        return only == FILTERS[0] or name in source.before
    tensor, summary = source.tensors[name], source.summaries.get(name)
    if only == FILTERS[3]:
        return bool(summary and summary.zeros == tensor.count)
    odd = bool(summary and (summary.nan or summary.inf))
    return odd or (only == FILTERS[1] and (tensor.is_absent or name in source.flagged))


def _sort_key(source: Tensors, name: str, column: str) -> Any:
    tensor, summary = source.tensors[name], source.summaries.get(name)
    if column == "Name":
        return natural_order(name)
    if column in ("Shape", "Type", "Size"):
        return {"Shape": tensor.count, "Type": tensor.dtype.name, "Size": tensor.data.size}[column]
    if column == "Zeros":
        return summary and summary.zeros / max(tensor.count, 1)
    value = getattr(summary, "std" if column == "Histogram" else column.lower(), None)
    return None if value is None or math.isnan(value) else value
