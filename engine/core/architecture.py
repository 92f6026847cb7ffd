"""Holds what a model expects of a checkpoint, as plain data. Every kind of target becomes this."""

from collections.abc import Mapping
from dataclasses import field
from typing import TYPE_CHECKING, Any

from ..base.frameworks import FRAMEWORKS, TORCH, Framework
from ..base.frozen import frozen
from .candidates import FoundModel
from .package import Pretrained
from .slot import Slot as Slot

if TYPE_CHECKING:
    from .checkpoint import Checkpoint


@frozen(eq=False)
class Architecture:
    name: str
    slots: Mapping[str, Slot]
    framework: Framework = TORCH
    ties: tuple[tuple[str, ...], ...] = ()
    ordered: bool = True  # whether the slots are in the order of the model's definition
    versions: Mapping[str, int] = field(default_factory=dict)  # torch module versions other than 1
    buffers: Mapping[str, str] = field(default_factory=dict)  # base64 of the values that the model gives them
    config: Mapping[str, Any] = field(default_factory=dict)
    build: Mapping[str, Any] | None = None  # how the probe builds the real model
    pretrained: Pretrained | None = None  # how its library loads a folder into it
    borrows_model: bool = False  # Its family uses the model class of another, whose config class would misread it.
    source: "Checkpoint | None" = None  # the checkpoint that it was read from, whose values a merge needs
    order_of_use: tuple[str, ...] = ()  # its layers, as its forward calls them, if that is known
    norm_eps: Mapping[str, float] = field(default_factory=dict)  # the eps of each BatchNorm, if the model was built
    found: FoundModel | None = None  # what the search learned, if the model is from the user's code

    @classmethod
    def from_layout(cls, name: str, layout: Mapping[str, Any], build: Mapping[str, Any] | None) -> "Architecture":
        """Makes an architecture from the probe's description of a model."""
        slots = {
            key: Slot(None if shape is None else tuple(shape), dtype, layer, buffer)
            for key, shape, dtype, layer, buffer in layout["slots"]
        }
        return cls(
            name,
            slots,
            FRAMEWORKS[layout["framework"]],
            ties=tuple(map(tuple, layout.get("ties", ()))),
            versions=layout.get("versions", {}),
            buffers=layout.get("buffers", {}),
            config={**layout.get("attention", {}), **layout.get("config", {})},
            build=build,
            borrows_model=layout.get("borrows_model", False),
            order_of_use=tuple(layout.get("order_of_use", ())),
            norm_eps=layout.get("norm_eps", {}),
        )
