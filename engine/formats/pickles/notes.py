"""Collects what turning a pickle into plain data took, and what it could not carry."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ...core.tensor import Tensor
from .machine import Name


class PickledModule(NamedTuple):
    kind: str
    attributes: dict[Any, Any]
    children: dict[Any, Any]  # their state dicts
    state: dict[Any, Any]  # held, so that its id is not used again


class Loader(NamedTuple):
    """A library's own way to load the file, which plain data would break."""

    call: str
    needs: str
    is_essential: bool = True  # false if the user can pass those objects to it again


@dataclass
class Notes:
    """Shared by a pickle and all those nested in it."""

    names: set[Name] = field(default_factory=set)
    opcodes: set[int] = field(default_factory=set)
    dangerous: set[str] = field(default_factory=set)
    modules: dict[int, PickledModule] = field(default_factory=dict)  # by the id of the state dict that each became
    tensors: dict[int, Tensor] = field(default_factory=dict)  # all that the pickle rebuilt, by the id of their data
    pieces: set[int] = field(default_factory=set)  # the ids of the data that is one rank's part of a tensor
    is_one_rank: bool = False
    opaque: dict[int, str] = field(default_factory=dict)  # classes of weights that only their own code can use
    loader: Loader | None = None
    left_behind: dict[str, Any] = field(default_factory=dict)
    cycles: int = 0
    entries: int = 0
    depth: int = 0

    def leave(self, owner: str, value: Any) -> None:
        """Sets a value aside. Its tensors are shown, and not exported."""
        self.left_behind[f"({owner} {len(self.left_behind)})"] = value
