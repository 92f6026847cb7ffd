"""Compares a set of weights with a target, key by key."""

import math

from ..base.frozen import frozen
from ..core.architecture import Architecture
from .layers import Shapes


@frozen()
class Fit:
    missing: list[str]
    unexpected: list[str]
    mismatched: list[str]
    loaded: list[str]
    share: float  # The file holds this share of the model's parameters.


def compare(shapes: Shapes, target: Architecture) -> Fit:
    missing = []
    mismatched = []
    loaded = []
    for key, slot in target.slots.items():
        if key not in shapes:
            missing.append(key)
        elif slot.shape is None or shapes[key] == slot.shape:
            loaded.append(key)
        else:
            mismatched.append(key)
    # A tied parameter counts once, under whichever name it loads.
    owner = {key: tie[0] for tie in target.ties for key in tie}
    known = all(slot.shape is not None for slot in target.slots.values())
    sizes = {owner.get(k, k): math.prod(slot.shape or ()) if known else 1 for k, slot in target.slots.items()}
    share = sum(sizes[key] for key in {owner.get(key, key) for key in loaded}) / max(sum(sizes.values()), 1)
    return Fit(missing, [key for key in shapes if key not in target.slots], mismatched, loaded, share)
