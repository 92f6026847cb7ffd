"""A file linked to a model: what is known of both while their layouts are compared, and what is left open."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from ..core.architecture import Architecture
from ..core.names import leaf
from ..core.shape import Shape
from .conventions import Conventions, Rotary
from .layers import Shapes
from .links import Link
from .readings import Reading
from .words import is_table


@dataclass
class Linked:
    links: Sequence[Link]
    target: Architecture
    shapes: Shapes  # by the names that the matcher saw
    readings: Mapping[str, Reading]  # by those names too
    file: Conventions
    model: Conventions
    configs: Sequence[Mapping[str, Any]]  # that may tell the size of a head
    inputs_first: bool  # the file's matrices are (in, out), and `shapes` has them turned
    rearranged: frozenset[str]  # keys whose values an earlier edit has moved
    assumed_rotary: Rotary | None = None  # for a side that does not tell its own
    doubts: dict[str, list[str]] = field(default_factory=lambda: defaultdict(list))  # with the model's keys
    open_links: list[Link] = field(default_factory=list)  # that need a fact which nothing tells
    lacks_rotary: bool = False

    def old_key(self, name: str) -> str:
        return self.readings[name].key if name in self.readings else name

    def shapes_of(self, link: Link) -> tuple[Shape, Shape]:
        return self.shapes[link.old[0]] or (), self.target.slots[link.new[0]].shape or ()

    @cached_property
    def is_turned(self) -> bool | None:
        """Whether the file's matrices lie the other way round than the model's, if they agree on it."""
        plain = [link for link in self.links if link.is_one_to_one and self.is_linear(link)]
        return are_turned([self.shapes_of(link) for link in plain if not any(map(is_bare, link.old + link.new))])

    def is_linear(self, link: Link) -> bool:
        return link.role == "weight" and not is_table(link.match.ours.path) and not is_table(link.match.theirs.path)

    def output_axis(self, link: Link) -> int:
        """Fusing and splitting keep the way in which the file's matrices lie, and the next check turns them all."""
        ours, theirs = link.match.ours, link.match.theirs
        if len(ours.shapes[link.role] or ()) != 2:
            return 0
        if self.inputs_first:
            return 1
        if not ours.parts and not theirs.parts:
            return int(ours.weight_shape[0] < ours.weight_shape[1])
        is_crosswise = ours.weight_shape != theirs.weight_shape == ours.weight_shape[::-1]
        if not ours.parts:
            return int(is_crosswise)
        # Square parts do not show which way they lie, so the file's other matrices tell.
        return 0 if self.is_turned is None or theirs.parts else int(self.is_turned != is_crosswise)


def is_bare(key: str) -> bool:
    return not leaf(key).endswith(("weight", "w_0")) and not is_table(key)


def are_turned(shapes: list[tuple[Shape, Shape]]) -> bool | None:
    """Whether the matrices that are not square are turned; None if there are none, or if they disagree."""
    votes = {old != new for old, new in shapes if len(old) == 2 and old[0] != old[1] and old in (new, new[::-1])}
    return votes.pop() if len(votes) == 1 else None
