"""Chooses the values that a new tensor starts with, by the type of its layer."""

import math
import re
from collections.abc import Mapping
from typing import Any

from ..base.edit import Edit
from ..core.architecture import Architecture
from ..core.dtypes import DTYPES
from ..core.names import COUNTER, child, is_regenerated, leaf, parent
from ..edits.fill import Initialise, Rule, Supply

_ZEROS = ("bias", "beta", "running_mean", "moving_mean")
_ONES = ("running_var", "moving_variance")


def spread(*configs: Mapping[str, Any] | None) -> float | None:
    """Returns the standard deviation that a transformers config gives new weights."""
    values = (config.get(key) for config in configs if config for key in ("initializer_range", "init_std"))
    return next((float(value) for value in values if isinstance(value, int | float)), None)


def regenerated(key: str, target: Architecture, replaces: bool) -> Edit | None:
    """Returns the edit that makes a buffer which is the same in every copy of the model."""
    slot = target.slots[key]
    if slot.shape is None or not is_regenerated(key, slot.shape):
        return None
    if leaf(key) in (COUNTER, "position_ids", "token_type_ids"):
        rule: Rule = "range" if leaf(key) == "position_ids" else "constant"
        return Initialise(key, slot.shape, slot.dtype or "int64", rule, 0, learned=False, replaces=replaces)
    return Supply(key, slot.shape, slot.dtype or "", target.buffers[key], False) if key in target.buffers else None


def initialised(key: str, target: Architecture, replaces: bool) -> Edit | None:
    """Returns the edit that makes a tensor up, or None for an index, a mask or a tensor of unknown shape."""
    slot = target.slots[key]
    name = leaf(key)
    shape = slot.shape
    dtype = slot.dtype or "float32"
    if edit := regenerated(key, target, replaces):
        return edit
    if shape is None or dtype not in DTYPES:
        return None
    if key in target.buffers:
        return Supply(key, shape, dtype, target.buffers[key])
    if DTYPES[dtype].kind != "float" or (slot.buffer and name not in _ZEROS + _ONES):
        return None
    std = spread(target.config)
    rule: tuple[Rule, float]
    if name in _ZEROS or name.startswith("bias_") or name.endswith("_bias"):
        rule = "constant", 0
    elif slot.layer == "PReLU":
        rule = "constant", 0.25
    elif name in _ONES or (name in ("weight", "gamma") and (len(shape) == 1 or "Norm" in slot.layer)):
        rule = "constant", 1
    elif slot.layer == "Embedding" or (re.search("embed", child(leaf(parent(key)), name)) and len(shape) == 2):
        rule = "normal", std or 0.02
    elif "weight" in name and len(shape) > 1 and not std:
        rule = "uniform", 1 / math.sqrt(max(math.prod(shape[1:]), 1))  # torch's default
    else:
        rule = "normal", std or 0.02
    return Initialise(key, shape, dtype, rule[0], rule[1], replaces=replaces)
