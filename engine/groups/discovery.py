"""Finds the weight groups of a state dict, and gives the state dict that a plain model would have."""

from collections.abc import Iterable, Mapping
from typing import Any

from ..core.checkpoint import Checkpoint
from ..core.tree import at
from ..core.weights import WeightSet
from . import bitsandbytes, gguf_blocks
from .group import StateIndex, WeightGroup

# To add a scheme, write its module and list it here. An earlier one has the first claim on a tensor.
SCHEMES = (bitsandbytes, gguf_blocks)


def find_groups(state: Mapping[Any, Any], config: Mapping[str, Any] | None = None) -> list[WeightGroup]:
    """`config` is the model's config.json. It says how some schemes are decoded."""
    index = StateIndex(state, quantization_settings(config))
    groups: list[WeightGroup] = []
    claimed: set[str] = set()
    for scheme in SCHEMES:
        for group in scheme.find(index):
            if claimed.isdisjoint(group.pieces):
                claimed.update(group.pieces)
                groups.append(group)
    return groups


def groups_of(checkpoint: Checkpoint, weights: WeightSet | None = None) -> list[WeightGroup]:
    """Those of one set of weights; by default, of the set in focus."""
    weights = weights or checkpoint.weights
    return find_groups(at(checkpoint.tree, weights.route), checkpoint.config) if weights.entries else []


def quantization_settings(config: Mapping[str, Any] | None) -> Mapping[str, Any]:
    for holder in (config, (config or {}).get("text_config")):
        if isinstance(holder, Mapping):
            settings = holder.get("quantization_config") or holder.get("compression_config")
            if isinstance(settings, Mapping):
                return settings
    return {}


def with_weights(state: Mapping[Any, Any], groups: Iterable[WeightGroup]) -> dict[Any, Any]:
    """The state dict with each group's weights where its first piece was. A group that has a `problem` stays."""
    owners = {key: group for group in groups if not group.problem for key in group.pieces}
    plain: dict[Any, Any] = {}
    for key, value in state.items():
        plain.update(owners[key].weights if key in owners else {key: value})
    return plain
