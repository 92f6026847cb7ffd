"""Lets separate projections stand in for a fused one, so that the matcher can pair the two forms."""

from collections.abc import Collection

from ..core.architecture import Shape
from ..core.names import child, leaf, parent
from .layers import Layer
from .words import segment_words

# GPT-NeoX's query_key_value is not here: it interleaves heads, and a checkpoint does not record how many.
FUSIONS = {"fused": ("query", "key", "value"), "kv": ("key", "value"), "gateup": ("gate", "up")}
_NAMES = {"fused": "qkv", "kv": "kv", "gateup": "gate_up"}


def with_fused(layers: list[Layer], others: Collection[Layer]) -> list[Layer]:
    """`layers`, with each set of projections joined where `others` has them joined and this side does not."""
    for fused, members in FUSIONS.items():
        if not _has(others, fused) or _has(layers, fused):
            continue
        families: dict[str, dict[str, list[Layer]]] = {}
        for layer in layers:
            if len(found := segment_words(leaf(layer.path)).intersection(members)) == 1:
                if "norm" not in segment_words(leaf(layer.path)):
                    families.setdefault(parent(layer.path), {}).setdefault(min(found), []).append(layer)
        joined = [
            whole
            for path, family in families.items()
            if all(len(family.get(member, ())) == 1 for member in members)
            and (whole := _joined(child(path, _NAMES[fused]), tuple(family[member][0] for member in members)))
        ]
        used = {part for layer in joined for part in layer.parts}
        layers = sorted([*(layer for layer in layers if layer not in used), *joined], key=lambda layer: layer.position)
    return layers


def _has(layers: Collection[Layer], word: str) -> bool:
    return any(word in segment_words(leaf(layer.path)) for layer in layers)


def _joined(path: str, parts: tuple[Layer, ...]) -> Layer | None:
    if any(part.shapes.keys() != parts[0].shapes.keys() for part in parts):
        return None
    shapes: dict[str, Shape | None] = {}
    for role in parts[0].shapes:
        each = [shape for part in parts if (shape := part.shapes[role])]
        if len({shape[1:] for shape in each}) > 1:
            return None
        shapes[role] = (sum(shape[0] for shape in each), *each[0][1:]) if len(each) == len(parts) else None
    return Layer(path, min(part.position for part in parts), dict(parts[0].keys), shapes, parts=parts)
