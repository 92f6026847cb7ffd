"""Lets separate projections stand in for a fused one, so that the matcher can pair the two forms."""

from collections import Counter, defaultdict
from functools import lru_cache

from ..core.names import child, leaf, parent
from ..core.shape import Shape
from .layers import PART_BIASES, Layer
from .words import gated_roles, segment_words

# The word for a fused projection, the name that stands for it, and each way in which it comes apart.
FUSIONS = (
    ("fused", "qkv", (("query", "key", "value"), ("query", "kv"))),
    ("kv", "kv", (("key", "value"),)),
    ("gateup", "gate_up", (("gate", "up"),)),
)
_MEMBERS = frozenset({"query", "key", "value", "kv", "fused", "gate", "up", "gateup"})


def with_fused(ours: list[Layer], theirs: list[Layer]) -> tuple[list[Layer], list[Layer]]:
    """Both sides, with their projections joined where the other side has some fused, and not the same ones."""
    our_counts = Counter(map(projection, ours))
    their_counts = Counter(map(projection, theirs))
    for word, name, ways in FUSIONS:
        in_ours = our_counts[word]
        in_theirs = their_counts[word]
        if in_theirs and in_theirs != in_ours:
            ours = _with_joined(ours, name, ways)
        if in_ours and in_ours != in_theirs:
            theirs = _with_joined(theirs, name, ways)
    return ours, theirs


def projection(layer: Layer) -> str:
    """Which of the projections that can be fused it is, if its name tells."""
    member = _member(leaf(layer.path))
    return "" if member and layer.is_norm else member


@lru_cache(1 << 12)
def _member(name: str) -> str:
    found = segment_words(name)
    members = found & _MEMBERS
    return min(members) if len(members) == 1 and "norm" not in found else ""


def _with_joined(layers: list[Layer], name: str, ways: tuple[tuple[str, ...], ...]) -> list[Layer]:
    gated = gated_roles({layer.path: layer for layer in layers})
    families: dict[str, dict[str, list[Layer]]] = defaultdict(lambda: defaultdict(list))
    for layer in layers:
        families[parent(layer.path)][gated.get(layer.path) or projection(layer)].append(layer)
    joined = []
    for path, family in families.items():
        members = next((way for way in ways if all(len(family[member]) == 1 for member in way)), ())
        whole = _joined(child(path, name), {member: family[member][0] for member in members})
        if whole:
            joined.append(whole)
    used = {part for layer in joined for part in layer.parts}
    return sorted([*(layer for layer in layers if layer not in used), *joined], key=lambda layer: layer.position)


def _joined(path: str, members: dict[str, Layer]) -> Layer | None:
    parts = tuple(members.values())
    if not parts:
        return None
    whole = Layer(path, min(part.position for part in parts), parts=parts)
    for role in parts[0].shapes:
        if all(role in part.shapes for part in parts):
            each = [part.shapes[role] for part in parts]
            if len({shape[1:] for shape in each if shape}) > 1:
                return None
            whole.shapes[role] = _stacked(each)
    for member, part in members.items():
        for role in part.shapes.keys() - whole.shapes.keys():
            if role != "bias" or member not in PART_BIASES:
                return None
            whole.keys[PART_BIASES[member]] = part.keys[role]
            whole.shapes[PART_BIASES[member]] = part.shapes[role]
    return whole


def _stacked(shapes: list[Shape | None]) -> Shape | None:
    known = [shape for shape in shapes if shape]
    return (sum(shape[0] for shape in known), *known[0][1:]) if len(known) == len(shapes) else None
