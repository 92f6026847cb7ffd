"""Finds the weight groups of a state dict, and gives the state dict that a plain model would have."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import cache, partial
from typing import Any
from weakref import WeakKeyDictionary

from ..core.architecture import Architecture, Slot
from ..core.blobs import Absent
from ..core.checkpoint import Checkpoint
from ..core.dtypes import DTYPES
from ..core.model_facts import ModelFacts
from ..core.names import child, parent
from ..core.tensor import Tensor, byte_count
from ..core.tree import Route, at
from ..core.weights import WeightSet
from . import (
    activations,
    awq,
    bitsandbytes,
    compressed_tensors,
    fp4,
    gguf_blocks,
    gptq,
    parametrizations,
    pruning,
    scaled,
    spectral_norm,
    torch_ao,
    unknown,
    weight_norm,
)
from .group import StateIndex, WeightGroup
from .rows import transposed

# To add a scheme, write its module and list it here. An earlier one has the first claim on a tensor.
SCHEMES = (
    *(bitsandbytes, gguf_blocks, torch_ao, awq, gptq, compressed_tensors, fp4, scaled, unknown, activations),
    *(weight_norm, spectral_norm, pruning, parametrizations),
)
# How a plain weight becomes the pieces of a scheme. Quantizing is not offered.
REVERSIBLE = {module.SCHEME: module.pieces_for for module in (weight_norm, spectral_norm, pruning)}
SETTINGS_KEYS = ("quantization_config", "compression_config")
# Several checks ask, and both kinds of key are immutable.
_OF_CHECKPOINTS: WeakKeyDictionary[Checkpoint, dict[Route, list[WeightGroup]]] = WeakKeyDictionary()
_OF_TARGETS: WeakKeyDictionary[Architecture, list[WeightGroup]] = WeakKeyDictionary()


def find_groups(state: Mapping[Any, Any], config: Mapping[str, Any] | None = None) -> list[WeightGroup]:
    """Returns the groups of a state dict. `config` is the model's config.json, which some schemes need."""
    settings = quantization_settings(config)
    if not settings and all(map(_is_ordinary, state.items())):
        return []
    index = StateIndex(state, settings)
    groups: list[WeightGroup] = []
    claimed: set[str] = set()
    for scheme in SCHEMES:
        for group in scheme.find(index):
            is_also_whole = group.key in state and group.key not in group.pieces
            if claimed.isdisjoint(group.pieces) and not is_also_whole:
                claimed.update(group.pieces)
                groups.append(group)
    return groups


def _is_ordinary(entry: tuple[Any, Any]) -> bool:
    """Returns whether it is a weight or a bias in wide floats. No scheme is made of those alone."""
    key, value = entry
    is_wide = isinstance(value, Tensor) and value.dtype.kind == "float" and value.dtype.size > 1
    return is_wide and isinstance(key, str) and key.endswith((".weight", ".bias"))


def groups_of(checkpoint: Checkpoint, weights: WeightSet | None = None) -> list[WeightGroup]:
    """Returns the groups of one set of weights, by default of the set in focus."""
    weights = weights or checkpoint.weights
    found = _OF_CHECKPOINTS.setdefault(checkpoint, {})
    if weights.entries and weights.route not in found:
        groups = find_groups(at(checkpoint.tree, weights.route), checkpoint.config)
        found[weights.route] = _in_models_layout(groups, checkpoint)
    return found.get(weights.route, [])


def groups_of_target(target: Architecture) -> list[WeightGroup]:
    if target not in _OF_TARGETS:
        _OF_TARGETS[target] = groups_in_slots(target.slots)
    return _OF_TARGETS[target]


def groups_in_slots(slots: Mapping[str, Slot]) -> list[WeightGroup]:
    """Returns the groups that a model expects. They have names and shapes, and no values."""
    state = {}
    for key, slot in slots.items():
        dtype, shape = DTYPES.get(slot.dtype or "", DTYPES["float32"]), slot.shape or ()
        state[key] = Tensor(dtype, shape, Absent(byte_count(dtype, shape)))
    return find_groups(state)


def quantization_settings(config: Mapping[str, Any] | None) -> Mapping[str, Any]:
    for holder in (config, (config or {}).get("text_config")):
        for key in SETTINGS_KEYS:
            settings = holder.get(key) if isinstance(holder, Mapping) else None
            if isinstance(settings, Mapping):
                return settings
    return {}


def loads_quantized(target: Architecture) -> bool:
    """Returns whether the model comes from a config that tells its loader to expect quantized weights."""
    return bool(target.pretrained and quantization_settings(target.pretrained.config))


def with_weights(state: Mapping[Any, Any], groups: Iterable[WeightGroup]) -> dict[Any, Any]:
    """Returns the state dict with each group's weights in place of its pieces. A group with a `problem` stays."""
    owners = {key: group for group in groups if not group.problem for key in group.pieces}
    plain: dict[Any, Any] = {}
    for key, value in state.items():
        if key in owners:
            plain.update(owners[key].weights)
        else:
            plain[key] = value
    return plain


def may_be_conv1d(group: WeightGroup, checkpoint: Checkpoint) -> bool:
    """Returns whether the group may stand for transformers' Conv1D, which always has a bias.

    That layer keeps a row for each input, and a quantizer that replaces it stores a row for each output.
    """
    return group.replaces_conv1d and child(parent(group.key), "bias") in checkpoint.weights.entries


def own_facts(checkpoint: Checkpoint) -> ModelFacts | None:
    """Returns what the library knows of the model that the checkpoint's config names. It may start a process."""
    return checkpoint.ask_library(checkpoint, None) if checkpoint.ask_library and checkpoint.config else None


def _in_models_layout(groups: list[WeightGroup], checkpoint: Checkpoint) -> list[WeightGroup]:
    """Makes each group that stands for a Conv1D give that layer's layout. The library is asked when one is read."""
    doubtful = {group for group in groups if may_be_conv1d(group, checkpoint)}
    if not doubtful:
        return groups
    # The copy keeps the cache of groups from holding on to its own key.
    facts = cache(partial(own_facts, replace(checkpoint)))
    return [replace(group, decode=partial(_decoded, group, facts)) if group in doubtful else group for group in groups]


def _decoded(group: WeightGroup, facts: Callable[[], ModelFacts | None]) -> dict[str, Tensor]:
    weights, model = group.decode(), facts()
    if model and model.layer_type(group.key) == "Conv1D":
        return weights | {group.key: transposed(weights[group.key])}
    return weights
