"""What a check is given."""

from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from ..base.findings import BadRequest, Refusal
from ..base.frameworks import Framework
from ..core.architecture import Architecture
from ..core.checkpoint import Checkpoint
from ..matching.fit import Fit, compare
from ..targets.identify import Candidate

Growth = Literal["random", "copy", "interpolate"]


@dataclass(frozen=True)
class Options:
    deep: bool = False
    accept: Collection[str] = ()
    weights_only: bool = False  # a bare state dict is to be written
    framework: Framework | None = None  # that of the export, if its format has one
    as_folder: bool | None = None  # whether a folder is to be written; None if nothing is, or it is not known yet
    keep_objects: bool = False
    keep_tied: Collection[str] = ()
    extend_positions: int | None = None
    new_positions: Growth = "random"
    dtype: str | None = None
    strength: float | None = None  # of an adapter that is merged; None is 1
    lora_alpha: float | None = None  # for the layers of an adapter whose files state none
    dequantize: bool = False  # whatever the target; a dtype implies it
    only_faithful: bool = False  # accept no review fix that loses or makes up a weight


@dataclass(frozen=True)
class CheckContext:
    checkpoint: Checkpoint  # as the fixes of earlier checks would leave it
    target: Architecture | None
    options: Options
    candidates: list[Candidate]

    @cached_property
    def fit(self) -> Fit:
        """Empty without a target."""
        return compare(self.checkpoint.weights.shapes, self.target) if self.target else Fit([], [], [], [], 0)


def only_device_tags() -> Refusal:
    title = "Keeping the objects changes device tags alone"
    return BadRequest.of("bad-request", title, hint="With --keep-objects, leave out the other options.")
