"""Lets separate projections stand in for a fused one, so that the matcher can pair the two forms."""

from collections import Counter, defaultdict
from functools import lru_cache

from ..core.names import child, leaf, natural_order, parent
from ..core.shape import Shape
from .layers import PART_BIASES, Layer
from .words import gated_roles, segment_words

# Each row has the word for a fused projection, the name that stands for it, and the ways in which it comes apart.
FUSIONS = (
    ("fused", "qkv", (("query", "key", "value"), ("query", "kv"))),
    ("kv", "kv", (("key", "value"),)),
    ("gateup", "gate_up", (("gate", "up"),)),
)
_MEMBERS = frozenset({"query", "key", "value", "kv", "fused", "gate", "up", "gateup"})


def with_fused(file_layers: list[Layer], model_layers: list[Layer]) -> tuple[list[Layer], list[Layer]]:
    """Returns both sides' layers, with projections joined wherever only the other side has them fused."""
    file_heads, model_heads = _joined_heads(file_layers), _joined_heads(model_layers)
    if not (file_heads and model_heads):
        file_layers, model_layers = _replaced(file_layers, file_heads), _replaced(model_layers, model_heads)
    file_counts = Counter(map(projection, file_layers))
    model_counts = Counter(map(projection, model_layers))
    for word, name, ways in FUSIONS:
        in_file = file_counts[word]
        in_model = model_counts[word]
        if in_model and in_model != in_file:
            file_layers = _with_joined(file_layers, name, ways)
        if in_file and in_file != in_model:
            model_layers = _with_joined(model_layers, name, ways)
    return file_layers, model_layers


def projection(layer: Layer) -> str:
    """Returns which of the projections that can be fused this layer is, if its name tells."""
    member = named_projection(leaf(layer.path))
    return "" if member and layer.is_norm else member


@lru_cache(1 << 12)
def named_projection(name: str) -> str:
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
    return _replaced(layers, joined)


def _joined_heads(layers: list[Layer]) -> list[Layer]:
    """Returns one layer for each projection that is kept as a list with a small layer for every attention head."""
    lists: dict[str, dict[str, list[Layer]]] = defaultdict(lambda: defaultdict(list))
    for layer in layers:
        head = parent(layer.path)
        if leaf(head).isdigit() and projection(layer) in ("query", "key", "value"):
            lists[parent(head)][leaf(layer.path)].append(layer)
    joined = []
    for path, projections in lists.items():
        if len(projections) == 3 and all(map(_make_a_square, projections.values())):
            for name, parts in projections.items():
                parts.sort(key=lambda part: natural_order(part.path))
                joined.append(_joined(child(parent(path), name), {part.path: part for part in parts}))
    return [layer for layer in joined if layer]


def _make_a_square(parts: list[Layer]) -> bool:
    """Returns whether the layers stack to one square matrix, as heads do and the layers of a list of blocks do not."""
    shape = parts[0].weight_shape
    are_alike = all(part.shapes == parts[0].shapes for part in parts)
    return are_alike and len(parts) > 1 and len(shape) == 2 and len(parts) * shape[0] == shape[1]


def _replaced(layers: list[Layer], joined: list[Layer]) -> list[Layer]:
    """Returns the layers, with the joined ones in place of their parts."""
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
            if role != "bias" or member not in PART_BIASES or part.parts:
                return None
            whole.keys[PART_BIASES[member]] = part.keys[role]
            whole.shapes[PART_BIASES[member]] = part.shapes[role]
    return whole


def _stacked(shapes: list[Shape | None]) -> Shape | None:
    known = [shape for shape in shapes if shape]
    return (sum(shape[0] for shape in known), *known[0][1:]) if len(known) == len(shapes) else None
