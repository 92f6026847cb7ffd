"""Holds what is known of a file and a model while their layouts are compared, and what is left open."""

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
    shapes: Shapes  # These and the readings are by the names that the matcher saw.
    readings: Mapping[str, Reading]
    file: Conventions
    model: Conventions
    configs: Sequence[Mapping[str, Any]]  # These may tell the size of a head.
    inputs_first: bool  # The file's matrices are (in, out), and `shapes` has them transposed.
    rearranged: frozenset[str]  # An earlier edit has moved the values of these keys.
    assumed_rotary: Rotary | None = None  # This order is taken for a side that does not tell its own.
    open_links: list[Link] = field(default_factory=list)  # These need a fact that nothing tells.
    lacks_rotary: bool = False

    def old_key(self, name: str) -> str:
        return self.readings[name].key if name in self.readings else name

    def shapes_of(self, link: Link) -> tuple[Shape, Shape]:
        return self.shapes[link.old[0]] or (), self.target.slots[link.new[0]].shape or ()

    @cached_property
    def is_transposed(self) -> bool | None:
        """Returns whether the file's matrices are the transposes of the model's, or None if they do not agree on it."""
        plain = [link for link in self.links if link.is_one_to_one and self.is_linear(link)]
        plain = [link for link in plain if not any(map(is_bare, link.old + link.new)) and not is_wrapped(link)]
        return are_transposed([self.shapes_of(link) for link in plain])

    def is_linear(self, link: Link) -> bool:
        return (
            link.role == "weight"
            and not link.match.file_layer.is_norm
            and not is_table(link.match.file_layer.path)
            and not is_table(link.match.model_layer.path)
        )

    def output_axis(self, link: Link) -> int:
        """Returns the axis along which the link's tensors are fused or split.

        Fusing and splitting keep the file's orientation, and the next check transposes all matrices together.
        """
        file_layer, model_layer = link.match.file_layer, link.match.model_layer
        if len(file_layer.shapes[link.role] or ()) != 2:
            return 0
        if self.inputs_first:
            return 1
        if not file_layer.parts and not model_layer.parts:
            return int(file_layer.weight_shape[0] < file_layer.weight_shape[1])
        is_crosswise = file_layer.weight_shape != model_layer.weight_shape == file_layer.weight_shape[::-1]
        if not file_layer.parts:
            return int(is_crosswise)
        # Square parts do not show which way they lie, so the file's other matrices tell.
        return 0 if self.is_transposed is None or model_layer.parts else int(self.is_transposed != is_crosswise)


def is_bare(key: str) -> bool:
    return not leaf(key).endswith(("weight", "w_0")) and not is_table(key)


def is_wrapped(link: Link) -> bool:
    """Returns whether one side keeps the weight in a linear layer beside the bias, and the other has it bare."""
    return link.match.file_layer.wraps_linear != link.match.model_layer.wraps_linear


def are_transposed(shapes: list[tuple[Shape, Shape]]) -> bool | None:
    """Returns whether the matrices that are not square are transposed, or None if there are none or they disagree."""
    votes = {old != new for old, new in shapes if len(old) == 2 and old[0] != old[1] and old in (new, new[::-1])}
    return votes.pop() if len(votes) == 1 else None
