"""Holds what a check is given: the checkpoint, the target, and the options."""

from collections.abc import Collection, Mapping
from dataclasses import field, fields
from functools import cached_property
from typing import Literal

from ..base.frameworks import Framework
from ..base.frozen import frozen
from ..core.architecture import Architecture
from ..core.checkpoint import Checkpoint
from ..matching.fit import Fit, compare
from ..targets.identify import Candidate

Growth = Literal["random", "copy", "interpolate"]


@frozen()
class Choices:
    """What the user chose. Each field has the name of its command-line option and of its keyword in the API."""

    quick: bool = False  # Only the index is read, and no value.
    deep: bool = False  # The values are also searched for outliers.
    accept: Collection[str] = ()
    weights_only: bool = False  # A bare state dict is to be written.
    keep_objects: bool = False  # Only the plan reads this, to choose its task.
    keep_tied: Collection[str] = ()
    extend_positions: int | None = None
    new_positions: Growth = "random"
    dtype: str | None = None
    strength: float | None = None  # This scales an adapter that is merged. None stands for 1.
    lora_alpha: float | None = None  # This serves the layers of an adapter whose files state no alpha.

    def given(self) -> list[str]:
        """Returns the names of the choices that differ from their defaults."""
        values = {one.name: (getattr(self, one.name), one.default) for one in fields(Choices)}
        return [name for name, (value, default) in values.items() if value not in (default, [], set())]


@frozen()
class Options(Choices):
    """The user's choices, together with what a task has derived from them."""

    framework: Framework | None = None  # The export is for this framework, if its format has one.
    as_folder: bool | None = None  # A folder is to be written. None means that no export is planned yet.
    writes_model: bool = False  # The export holds the model's settings, as code or as a program does.
    loads_strictly: bool = False  # The export is for a strict `load_state_dict`, and not for `from_pretrained`.
    export_measures_cast: bool = False  # The export will read every value, so a check need not read them too.
    dequantize: bool = False  # Quantized weights become floats whatever the target. A dtype implies it.
    only_faithful: bool = False  # No review fix that loses or makes up a weight may be accepted.
    source_eps: Mapping[str, float] = field(default_factory=dict)  # The source model's BatchNorm layers have these.


@frozen()
class CheckContext:
    checkpoint: Checkpoint  # It is as the fixes of earlier checks would leave it.
    target: Architecture | None
    options: Options
    candidates: list[Candidate]
    share: float | None = None  # This part of the model loads before any fix that cuts or makes up values.

    @cached_property
    def fit(self) -> Fit:
        """Compares the keys and shapes with the target's. The result is empty without a target."""
        return compare(self.checkpoint.weights.shapes, self.target) if self.target else Fit([], [], [], [], 0)
