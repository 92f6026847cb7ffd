"""Respells a target as one file spells it, and takes all that `from_pretrained` forgives as right."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from ..core.architecture import Architecture, Slot
from ..core.checkpoint import Checkpoint
from ..core.configs import config_size, with_changes
from ..core.names import WRAPPERS, is_regenerated, leaf, parent, without
from ..core.package import SPARE_KEY, TRANSFORMERS, LoadOutcome, Pretrained
from ..core.shape import Shape
from ..groups.discovery import groups_of, loads_quantized

Shapes = Mapping[str, Shape | None]
OLD_SPELLINGS = {
    "LayerNorm.gamma": "LayerNorm.weight",
    "LayerNorm.beta": "LayerNorm.bias",
    ".weight_g": ".parametrizations.weight.original0",
    ".weight_v": ".parametrizations.weight.original1",
}
_OUTSIDE_A_LAYER = ("scale", "scales", "zero_point")
_IN_A_BLOCK = re.compile(r"(^|\.)\d+\.")


def as_loaded(target: Architecture, checkpoint: Checkpoint) -> Architecture:
    """Returns the target as its library would load this checkpoint. Any other kind of target stays as it is."""
    loaded = spelled_as(target, checkpoint.weights.shapes, checkpoint.config_changes)
    if loaded is target or not loads_quantized(target):
        return loaded
    # Pieces are taken as they are stored only if the weight that they stand for has the model's shape.
    slots = dict(loaded.slots)
    for group in groups_of(checkpoint):
        slot, weight = target.slots.get(group.key), group.weights.get(group.key)
        if group.is_quantized and slot and weight and slot.shape not in (None, weight.shape):
            for key in group.pieces:
                slots.pop(key, None)
            slots[group.key] = slot
        elif group.is_quantized and (slot or not group.weights):  # Some pieces lie outside their layer.
            outside = (key for key in group.pieces if key not in slots and leaf(key).endswith(_OUTSIDE_A_LAYER))
            slots |= {key: Slot(checkpoint.weights.shapes[key]) for key in outside}
    return replace(loaded, slots=slots)


def reconfigured(target: Architecture, checkpoint: Checkpoint) -> Architecture:
    """Returns a folder's own model as the edits have changed its config. Any other target stays as it is."""
    rules, changes = target.pretrained, checkpoint.config_changes
    if not rules or not rules.is_own or not target.build or not changes:
        return target
    slots = _resized(dict(target.slots), bare_shapes(checkpoint.weights.shapes, target), rules, changes)
    config = with_changes(target.build["config"], changes)
    return replace(target, slots=slots, build={**target.build, "config": config})


def bare_shapes(shapes: Shapes, target: Architecture) -> dict[str, Shape | None]:
    """Returns the shapes without wrappers' names, which are a fault of their own and are judged apart."""
    return {key if key in target.slots else without(key, WRAPPERS): shape for key, shape in shapes.items()}


def spelled_as(target: Architecture, shapes: Shapes, config_changes: Mapping[str, Any] | None = None) -> Architecture:
    rules = target.pretrained
    if not rules or rules.package or rules.outcome:
        return target
    changes = config_changes or {}
    config = {**rules.config, **changes}
    shapes = bare_shapes(shapes, target)
    slots = _converted(dict(target.slots), shapes, rules)
    spelling = _spelling(slots, shapes, rules)
    slots = {spelling.get(key, key): slot for key, slot in slots.items()}
    ties = [[spelling.get(key, key) for key in tie] for tie in target.ties]
    if config.get("quantization_config") or config.get("compression_config"):
        slots = _with_pieces(slots, shapes)
    if rules.is_own:
        slots = _resized(slots, shapes, rules, changes)
    made_anew: list[str] = []
    if rules.library is TRANSFORMERS:
        own_names = {stored: own for own, stored in spelling.items()}
        for key in _forgiven_if_absent(slots, shapes, ties, rules):
            del slots[key]
        made_anew = [key for key in slots if key not in shapes and SPARE_KEY.search(own_names.get(key, key))]
        for key in made_anew:
            del slots[key]
    else:
        slots = {key: slot for key, slot in slots.items() if key in shapes or leaf(key) != "num_batches_tracked"}
    ignored, unused = _extra_keys(slots, shapes, rules)
    slots |= {key: Slot(shapes[key]) for key in (*ignored, *unused)}
    held = (tuple(key for key in tie if key in slots) for tie in ties)
    is_untied = config.get("tie_word_embeddings") is False
    return replace(
        target,
        slots=slots,
        ties=() if is_untied else tuple(tie for tie in held if len(tie) > 1),
        pretrained=replace(rules, outcome=LoadOutcome(tuple(unused), tuple(made_anew))),
    )


def modern(key: str) -> str:
    for old, new in OLD_SPELLINGS.items():
        if key.endswith(old):
            return key.removesuffix(old) + new
    return key


def prefix_variants(key: str, prefix: str) -> list[str]:
    if not prefix:
        return [key]
    return [key, key.removeprefix(f"{prefix}."), f"{prefix}.{key}"]


def _converted(slots: dict[str, Slot], shapes: Shapes, rules: Pretrained) -> dict[str, Slot]:
    for conversion in rules.conversions:
        if any(name in shapes for key in conversion.stored for name in prefix_variants(key, rules.prefix)):
            for key in conversion.loaded:
                slots.pop(key, None)
            slots |= {key: Slot(shape) for key, shape in conversion.stored.items()}
    return slots


def _spelling(slots: Mapping[str, Slot], shapes: Shapes, rules: Pretrained) -> dict[str, str]:
    """Returns the file's name for each key of the model that it names otherwise."""
    spelling: dict[str, str] = {}
    for key in shapes:
        if key in slots:
            continue
        renamed = rules.renamed.get(key) or (modern(key) if rules.library is TRANSFORMERS else key)
        for name in (*prefix_variants(renamed, rules.prefix), *prefix_variants(key, rules.prefix)):
            if name in slots and name not in shapes:
                spelling.setdefault(name, key)
                break
    return spelling


def _matches(patterns: Iterable[str], key: str) -> bool:
    return any(re.search(pattern, key) for pattern in patterns)


def _forgiven_if_absent(
    slots: Mapping[str, Slot], shapes: Shapes, ties: list[list[str]], rules: Pretrained
) -> list[str]:
    tied = {key for tie in ties if any(name in shapes for name in tie) for key in tie}
    absent = [key for key in slots if key not in shapes]
    return [key for key in absent if key in tied or is_regenerated(key, None) or _matches(rules.optional, key)]


def _extra_keys(slots: Mapping[str, Slot], shapes: Shapes, rules: Pretrained) -> tuple[list[str], list[str]]:
    """Returns the keys that the library passes over in silence, and those that it warns of and that do no harm."""
    if not rules.library.ignores_extra_keys:
        return [], []
    extra = [key for key in shapes if key not in slots]
    ignored = {key for key in extra if is_regenerated(key, shapes[key]) or _matches(rules.ignored, key)}
    if any(key not in shapes for key in slots):  # then the others may be the missing ones, under other names
        return sorted(ignored), []
    layers = {parent(key) for key in slots} - {""}
    # A block too many, or a bias that the config turns off, would be lost from a model that was trained with it.
    unused = [key for key in extra if key not in ignored and not _IN_A_BLOCK.search(key) and not _is_in(key, layers)]
    return sorted(ignored), unused


def _is_in(key: str, layers: set[str]) -> bool:
    return parent(key) in layers or parent(parent(key)) in layers


def _with_pieces(slots: dict[str, Slot], shapes: Shapes) -> dict[str, Slot]:
    """Takes each layer that has further pieces as it is stored, since a quantizer replaces layers with its own."""
    layers = {parent(key) for key, slot in slots.items() if len(slot.shape or ()) > 1}
    owners: dict[str, str] = {}
    for key in shapes:
        layer = parent(key)
        while layer and layer not in layers:
            layer = parent(layer)
        owners[key] = layer
    quantized = {layer for key, layer in owners.items() if layer and key not in slots and "lora_" not in key}
    kept = {key: slot for key, slot in slots.items() if parent(key) not in quantized}
    return kept | {key: Slot(shapes[key]) for key, layer in owners.items() if layer in quantized}


def _resized(slots: dict[str, Slot], shapes: Shapes, rules: Pretrained, changes: Mapping[str, Any]) -> dict[str, Slot]:
    """Resizes the slots as the edits have changed the folder's own config."""
    growths = set()
    for name, value in changes.items():
        old = config_size(rules.config, name)
        if old is not None and isinstance(value, int):
            growths.add(value - old)
    for key, slot in slots.items():
        if growths and growth(slot.shape, shapes.get(key)) in growths:
            slots[key] = slot._replace(shape=shapes[key])
    return slots


def growth(old: Shape | None, new: Shape | None) -> int | None:
    """Returns by how much one axis has grown, if the shapes differ in nothing else."""
    if old is None or new is None or len(old) != len(new):
        return None
    changes = [after - before for before, after in zip(old, new, strict=True) if before != after]
    return changes[0] if len(changes) == 1 else None
