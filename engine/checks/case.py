"""What a check is given."""

from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from ..architecture import Architecture
from ..architectures.identify import Candidate
from ..checkpoint import Checkpoint
from ..matching.fit import Fit, compare

Growth = Literal["random", "copy", "interpolate"]


@dataclass(frozen=True)
class Options:
    deep: bool = False
    accept: Collection[str] = ()
    one_set: bool = False  # a bare state dict is to be written
    framework: str | None = None  # that of the export, if its format has one
    keep_objects: bool = False
    keep_tied: Collection[str] = ()
    extend_positions: int | None = None
    new_positions: Growth = "random"
    dtype: str | None = None


@dataclass(frozen=True)
class Case:
    checkpoint: Checkpoint  # as the fixes of earlier checks would leave it
    target: Architecture | None
    options: Options
    candidates: list[Candidate]

    @cached_property
    def fit(self) -> Fit:
        """Empty without a target."""
        return compare(self.checkpoint.weights.shapes, self.target) if self.target else Fit([], [], [], [], 0)
