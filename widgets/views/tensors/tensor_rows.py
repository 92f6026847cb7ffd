"""Builds the rows of the Tensors page: a tree of modules, or a flat list when it is sorted."""

import fnmatch
import math
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import field
from itertools import chain
from typing import Any, NamedTuple

from ....engine.base.frozen import frozen
from ....engine.base.progress import cancellable
from ....engine.core.names import natural_order
from ....engine.core.tensor import Tensor
from ....engine.core.tree import walk
from ....engine.stats.listing import Listing
from ....engine.stats.summary import Summary
from ...common.tree import Node, folded

COLUMNS = (
    "Name",
    "Shape",
    "Values",
    "Max |x|",
    "Std",
    "Mean",
    "Min",
    "Max",
    "Norm",
    "Zeros",
    "NaN",
    "Inf",
    "Type",
    "Size",
)
FIGURE_COLUMNS = {  # Each of these columns shows, or is sorted by, a field of the summary.
    "Values": "std",
    "Max |x|": "largest",
    **{title: title.lower() for title in ("Std", "Mean", "Min", "Max", "Norm", "NaN", "Inf")},
}
EVERY = "All tensors"
WITH_A_PROBLEM = "With a problem"
NON_FINITE = "NaN or infinity"
ALL_ZEROS = "All zeros"
CHANGED = "Changed"
FILTERS = (EVERY, WITH_A_PROBLEM, NON_FINITE, ALL_ZEROS, CHANGED)
DEEPEST = 30  # The tree has at most so many levels.
_SEGMENT = re.compile(r"[^./]*[./]?")


@frozen()
class Tensors:
    tensors: Mapping[str, Tensor] = field(default_factory=dict)
    summaries: dict[str, Summary] = field(default_factory=dict)  # It fills up as the scan goes on.
    # It has the file's own version of each tensor that a fix changed.
    before: Mapping[str, Tensor] = field(default_factory=dict)
    flagged: set[str] = field(default_factory=set)  # An error about values names these.
    warned: set[str] = field(default_factory=set)  # A warning names these.
    listing: Listing = field(default_factory=Listing)

    def problem_of(self, name: str) -> str:
        """Returns the severity of a tensor's problem, or an empty text if it has none."""
        if name in self.flagged or self.tensors[name].is_absent:
            return "error"
        if name in self.warned:
            return "warning"
        summary = self.summaries.get(name)
        return "error" if summary and summary.nan else ""

    def type_of(self, name: str) -> str:
        group = self.listing.groups.get(name)
        return group.scheme if group else self.tensors[name].dtype.name

    def size_of(self, name: str) -> int:
        """Returns the bytes that a tensor takes in the file."""
        group = self.listing.groups.get(name)
        if group and not group.problem and self.listing.keys[name] == group.key:
            return sum(piece.data.size for _, piece in walk(dict(group.pieces)))
        return self.tensors[name].data.size


class Total(NamedTuple):
    tensors: int
    size: int


@frozen()
class Query:
    text: str = ""
    only: str = EVERY
    sort: str | None = None
    descending: bool = False


def tensor_nodes(source: Tensors, query: Query) -> tuple[Sequence[Node], list[str]]:
    """Returns the rows and the names that they show. A leaf's value is its full name, and a module's its total."""
    wanted = _matcher(query.text.strip().casefold())
    names = [
        name for name in cancellable(source.tensors) if wanted(name.casefold()) and _passes(source, name, query.only)
    ]
    if query.sort:
        keys = {name: _sort_key(source, name, query.sort) for name in cancellable(names)}
        known = [name for name in names if keys[name] is not None]
        unknown = [name for name in names if keys[name] is None]
        known.sort(key=keys.__getitem__, reverse=query.descending)
        return folded([Node(name, name) for name in cancellable(known + unknown)]), names
    trie: dict[str, Any] = {}
    for name in cancellable(names):
        path = _SEGMENT.findall(name)[:-2][:DEEPEST]
        branch = trie
        for segment in path:
            branch = branch.setdefault(segment, {})
        branch[name[sum(map(len, path)) :] + "\0"] = name  # The mark keeps it apart from a module of that name.
    return _branch(trie, source)[0], names


def first_to_show(source: Tensors, names: Sequence[str]) -> str:
    """Returns a tensor with a problem, or else a matrix, from among the first few thousand."""
    first = names[:3000]
    with_problem = (name for name in first if source.problem_of(name))
    matrices = (name for name in first if len(source.tensors[name].shape) > 1)
    return next(chain(with_problem, matrices, first))


def rows_to(nodes: Sequence[Node], name: str, by_label: bool = False) -> list[int]:
    """Returns the row numbers that lead to a tensor, or none if it is not shown."""
    for number, node in enumerate(nodes):
        if (node.label if by_label else node.value) == name:
            return [number]
        if node.children and (inner := rows_to(node.children, name, by_label)):
            return [number, *inner]
    return []


def _branch(trie: dict[str, Any], source: Tensors) -> tuple[Sequence[Node], Total]:
    nodes = []
    count = 0
    size = 0
    for text, inner in cancellable(trie.items()):
        while isinstance(inner, dict) and len(inner) == 1:  # A module with one child shares that child's row.
            more, inner = next(iter(inner.items()))
            text += more
        if isinstance(inner, dict):
            children, total = _branch(inner, source)
            nodes.append(Node(text[:-1], total, children))
        else:
            total = Total(1, source.size_of(inner))
            nodes.append(Node(text[:-1] or "(tensor)", inner))
        count += total.tensors
        size += total.size
    return folded(nodes), Total(count, size)


def _matcher(text: str) -> Callable[[str], object]:
    if "*" in text or "?" in text:
        return re.compile(fnmatch.translate(f"*{text}*")).match
    return lambda name: text in name


def _passes(source: Tensors, name: str, only: str) -> bool:
    if only == EVERY:
        return True
    if only == CHANGED:
        return name in source.before
    if only == WITH_A_PROBLEM:
        return bool(source.problem_of(name))
    summary = source.summaries.get(name)
    if not summary:
        return False
    if only == ALL_ZEROS:
        return summary.zeros == source.tensors[name].count
    return bool(summary.nan or summary.inf)


def _sort_key(source: Tensors, name: str, column: str) -> Any:
    """Returns the value to sort a tensor by, or None where it is not known yet."""
    tensor = source.tensors[name]
    summary = source.summaries.get(name)
    if column == "Name":
        return natural_order(name)
    if column == "Shape":
        return tensor.count
    if column == "Type":
        return source.type_of(name)
    if column == "Size":
        return source.size_of(name)
    if not summary:
        return None
    if column == "Zeros":
        return summary.zeros / max(tensor.count, 1)
    if column == "Max |x|" and (summary.nan or summary.inf):
        return math.inf
    value = getattr(summary, FIGURE_COLUMNS[column])
    return None if value is None or math.isnan(value) else value
