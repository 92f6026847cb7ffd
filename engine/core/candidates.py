"""Describes a model that may fit a checkpoint: its arguments, where each value came from, and what is only a guess."""

from collections.abc import Mapping
from enum import Enum
from pathlib import Path
from typing import Any

from ..base.frozen import frozen


class Source(Enum):
    """The places that an argument's value can come from. Each value is the label that a user reads."""

    USER = "Given by you"
    STORED = "Stored in the checkpoint"
    FILE = "A settings file"
    CALL = "A call in the code"
    OPTION = "An option's default"
    DEFAULT = "The class's default"
    SHAPES = "The weights' shapes"
    UNKNOWN = "Nothing records it"


@frozen()
class Argument:
    """One value that a model is built with. A field of a settings object has a dotted name, such as config.heads."""

    name: str
    value: Any  # A class or a function is given as its source text, such as "nn.GELU".
    source: Source
    detail: str = ""  # This says where exactly, as in "train.py line 41" or "head.weight is 38 × 384".
    file: Path | None = None
    line: int = 0
    is_guess: bool = False  # The weights cannot show it, nothing records it, and it changes the outputs.
    choices: tuple[Any, ...] = ()  # These values of a guess all load without an error. `value` is among them.

    @property
    def origin(self) -> str:
        return f"{self.source.value}: {self.detail}" if self.detail else self.source.value


@frozen()
class Candidate:
    """A model of the catalogue, or of the user's code, that the weights may belong to."""

    arch: str  # This is a target as --arch takes it.
    args: Mapping[str, Any]  # These are all that the file shows.
    changed: Mapping[str, Any]  # These must be given, because they differ from the defaults or had to be assumed.
    rank: int = 1
    arguments: tuple[Argument, ...] = ()
    fits: bool = True  # Every name and shape agrees. Before any code has run, only the names are known.
    share: float = 1.0  # This part of the checkpoint's keys matches.
    verdict: str = ""  # One sentence says how well it fits, or what it lacks.

    @property
    def label(self) -> str:
        return " ".join([self.arch, *(f"{name}={value}" for name, value in self.changed.items())])

    @property
    def guesses(self) -> list[Argument]:
        return [argument for argument in self.arguments if argument.is_guess]

    def to_json(self) -> dict[str, Any]:
        return {
            "arch": self.arch,
            "args": dict(self.args),
            "rank": self.rank,
            "sources": {argument.name: argument.origin for argument in self.arguments},
            "guessed": [argument.name for argument in self.guesses],
            "choices": {argument.name: list(argument.choices) for argument in self.guesses},
            "fits": self.fits,
            "verdict": self.verdict,
        }


@frozen()
class FoundModel:
    """What a search of the user's code learned, beside the layout of the model that it built."""

    built: Candidate
    candidates: tuple[Candidate, ...] = ()  # The best comes first. It is not `built` if the user named other values.
    rivals: tuple[str, ...] = ()  # These models fit equally well, and compute something else.
    contradictions: tuple[str, ...] = ()  # Each sentence names a stored setting that the built model does not have.
    unregistered: tuple[str, ...] = ()  # These attributes keep layers in a plain list or dict.
    files: tuple[Path, ...] = ()  # An edit to any of these may change the model.
