"""Describes the modules of a pickled model, as `print(model)` would list them."""

from collections.abc import Mapping
from typing import Any

from ..base.frozen import frozen


@frozen()
class Module:
    model: str  # where in the file its model lies; empty if the model is the whole file
    path: str  # dotted, within that model; empty for the model itself
    kind: str  # its class, as the pickle names it
    settings: Mapping[str, Any]  # its public attributes that are numbers, text, or short lists of those

    @property
    def name(self) -> str:
        """Returns the text that its tensors' names start with."""
        return "/".join(part for part in (self.model, self.path) if part)

    @property
    def signature(self) -> str:
        """Returns the class with its settings, as in Linear(in_features=4, out_features=2)."""
        settings = ", ".join(f"{name}={value!r}" for name, value in self.settings.items())
        return f"{self.kind.rpartition('.')[2]}({settings})"

    def to_json(self) -> dict[str, Any]:
        return {"name": self.name, "class": self.kind, "settings": dict(self.settings)}
