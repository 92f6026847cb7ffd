"""Defines what every edit is. The edits themselves are in `engine.edits`."""

from abc import ABC, abstractmethod
from enum import Enum, auto
from typing import Any, ClassVar


class Effect(Enum):
    """What an edit does to the model that a checkpoint holds. The effect decides how an export is proved."""

    KEEPS = auto()  # Every layer keeps its values, as when a device tag or a config changes.
    CHOOSES = auto()  # The edit chooses one of the file's sets of weights.
    CHANGES_PREFIX = auto()  # The edit adds or removes a wrapper's name, which cannot mix layers up.
    COMPUTES = auto()  # The edit computes the weights that stored pieces stand for, as a merge does.
    ROUNDS = auto()  # The edit rounds the values to another dtype.
    CONVERTS = auto()  # The edit may give a layer the wrong values, so the source model runs beside the export.
    ADAPTS = auto()  # The edit derives values for another model from the stored ones or from that model's own.
    DISCARDS = auto()  # The edit leaves tensors out.
    INVENTS = auto()  # The edit makes up values that were never trained.


class Edit(ABC):
    """An edit is a frozen dataclass of JSON values. `op` and the field names are part of the recipe format."""

    op: ClassVar[str]

    @property
    @abstractmethod
    def effect(self) -> Effect:
        """Says what the edit does to the model. There is no default, so that a new edit cannot escape its proof."""

    @abstractmethod
    def apply(self, checkpoint: Any) -> Any:
        """Returns the edited Checkpoint. That type belongs to the layer above, so it cannot be named here."""

    def without_rounding(self) -> "Edit":
        """Returns the edit with float32 in place of any narrower dtype that it would round to."""
        return self
