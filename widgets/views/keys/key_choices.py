"""Turns what the user does by hand with the selected keys into renames."""

from collections.abc import Sequence
from typing import NamedTuple

from ....engine.base.progress import cancellable
from ....engine.base.wording import shape_text
from ....engine.core.names import natural_order, parent
from ....engine.matching.layers import role_of
from .key_rows import Keys

MOST_CHOICES = 200


class Choice(NamedTuple):
    text: str
    names: dict[str, str]


def paired(ours: Sequence[str], theirs: Sequence[str]) -> dict[str, str]:
    """Pairs weights with weights and biases with biases, each in the order of their indices."""

    def in_order(keys: Sequence[str]) -> list[str]:
        return sorted(keys, key=lambda key: (role_of(key), natural_order(key)))

    return dict(zip(in_order(ours), in_order(theirs), strict=True))


def renamed(keys: Sequence[str], old: str, new: str) -> dict[str, str]:
    """Returns each key's new name. `old` is either the one key, or the layer that holds all the keys."""
    return {key: (new + key.removeprefix(old)).lstrip(".") for key in keys}


def layers_for(keys: Keys, ours: Sequence[str]) -> list[Choice]:
    """Returns the model's layers that these keys could belong to. Free layers of the same shapes come first."""
    if not keys.target:
        return []
    slots = keys.target.slots
    layers: dict[str, dict[str, str]] = {}
    for key in cancellable(slots):
        layers.setdefault(parent(key) or key, {})[role_of(key)] = key
    ranked = []
    for layer, by_role in cancellable(layers.items()):
        names = {key: by_role[role_of(key)] for key in ours if role_of(key) in by_role}
        if not names or all(old == new for old, new in names.items()):
            continue
        shapes = [(keys.shapes[old] or (), slots[new].shape) for old, new in names.items()]
        if any(theirs is not None and len(theirs) != len(shape) for shape, theirs in shapes):
            continue
        differs = len(names) < len(ours) or any(theirs not in (None, shape) for shape, theirs in shapes)
        # A key that already has the wanted name gets the old name in exchange.
        exchange = {new: old for old, new in names.items() if new in keys.shapes and new not in names}
        largest = max((theirs for _, theirs in shapes), key=lambda shape: len(shape or ()))
        notes = [shape_text(largest)]
        if differs:
            notes.append("other shape")
        if exchange:
            notes.append("swaps the two")
        ranked.append(((differs, bool(exchange)), Choice(f"{layer}   ({', '.join(notes)})", names | exchange)))
    ranked.sort(key=lambda item: item[0])
    return [choice for _, choice in ranked[:MOST_CHOICES]]
