"""Holds what a model's own library knows about it, and which no list of stored tensors shows."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import field
from typing import Any, NamedTuple

from ..base.frozen import frozen
from .names import WRAPPERS, child, parent, without
from .slot import Slot

SettingPath = Sequence[str]  # A setting's place in a config, such as ["text_config", "vocab_size"].


class Rows(NamedTuple):
    """Names consecutive rows of a stored tensor."""

    key: str
    start: int
    length: int


class Size(NamedTuple):
    """Describes a setting that training may change, such as the size of the vocabulary."""

    name: str
    value: int
    paths: Sequence[SettingPath]  # The config states it in each of these places.
    axes: Mapping[str, int]  # Each of these tensors grows with it, along this axis.


class AdapterUse(NamedTuple):
    """Says how an adapter uses its base, which decides the class to build and the facts that are needed."""

    keys: Sequence[str]  # These are the weights that it changes or holds whole, in its own spelling.
    recorded_class: str
    task: str  # This is PEFT's task_type.
    holds_whole_tensors: bool


@frozen(eq=False)
class ModelFacts:
    """Describes the model that a config names. Keys are the model's own, unless a field says otherwise."""

    name: str
    slots: Mapping[str, Slot]
    ties: Sequence[Sequence[str]] = ()
    renamed: Mapping[str, str] = field(default_factory=dict)  # This leads from a stored key to the model's.
    rows: Mapping[str, Sequence[Rows]] = field(default_factory=dict)  # The loader cuts these out of stored tensors.
    rearranged: Sequence[str] = ()  # The loader makes these from stored tensors in some other way.
    untying: Sequence[SettingPath] = ()  # To set these to false removes the ties and changes nothing else.
    sizes: Sequence[Size] = ()
    float32: Mapping[str, Sequence[str]] = field(default_factory=dict)  # For each dtype, patterns of exempt keys.
    lacks_head: bool = False  # The config names a class that the library lacks, so these are its bare model's facts.

    def key_in_model(self, stored: str) -> str:
        """Returns the name that the loader gives to a stored key. One that it does not know keeps its name."""
        for key in (stored, without(stored, WRAPPERS)):
            if key in self.renamed or key in self.slots:
                return self.renamed.get(key, key)
        return stored

    def module_in_model(self, module: str) -> str:
        """Returns today's name for a layer, which an adapter spells as the release that trained it did."""
        return parent(self.key_in_model(child(module, "weight")))

    def layer_type(self, stored: str) -> str:
        slot = self.slots.get(self.key_in_model(stored))
        return slot.layer if slot else ""

    def keeps_in_float32(self, stored: str, dtype: str) -> bool:
        """Returns whether the library leaves this tensor in float32 when it loads the model as `dtype`."""
        key = self.key_in_model(stored)
        return any(re.search(pattern, key) for pattern in self.float32.get(dtype, ()))


# It takes a Checkpoint, which cannot be named here since it holds one of these. It may start a child process, and
# it returns None where neither the library nor the catalogue knows the model.
AskLibrary = Callable[[Any, AdapterUse | None], ModelFacts | None]


def with_setting(config: Mapping[str, Any], path: SettingPath, value: Any) -> dict[str, Any]:
    """Returns a copy of the config in which the setting at `path` has this value."""
    name, *rest = path
    return {**config, name: with_setting(config.get(name) or {}, rest, value) if rest else value}
