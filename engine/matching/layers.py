"""Groups keys into layers, and gives each tensor of a layer a role that is the same in every library."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from ..base.lazy_pattern import lazy_pattern
from ..base.progress import cancellable
from ..core.names import child, is_regenerated, parent
from ..core.shape import Shape

Shapes = Mapping[str, Shape | None]

_ROLES = {
    **{role: role for role in ("weight", "bias", "running_mean", "running_var", "weight_g", "weight_v")},
    **dict.fromkeys(("gamma", "scale", "kernel", "w", "w_0", "embedding_table", "embedding", "embeddings"), "weight"),
    **dict.fromkeys(("beta", "b", "b_0"), "bias"),
    **dict.fromkeys(("moving_mean", "mean", "_mean"), "running_mean"),
    **dict.fromkeys(("moving_variance", "variance", "_variance"), "running_var"),
}
# BEiT and its heirs fuse the weights of query, key and value, and keep two of the biases apart.
PART_BIASES = {"query": "q_bias", "value": "v_bias"}
_RECURRENT = lazy_pattern(r"((?:weight|bias)_(?:ih|hh|hr))(?:_l(\d+))?(_reverse)?")
_WEIGHT_NORM = lazy_pattern(r"parametrizations\.weight\.original([01])$")
_PROJECTION = lazy_pattern(r"(in_proj|[qkv]_proj)_(weight|bias)$")
DEEPEST = 32  # The matcher looks at this many segments of a path.


@dataclass(eq=False, slots=True)
class Layer:
    path: str
    position: int
    keys: dict[str, str] = field(default_factory=dict)  # These and the shapes are by role.
    shapes: dict[str, Shape | None] = field(default_factory=dict)
    counters: dict[str, str] = field(default_factory=dict)  # These buffers do not identify the layer.
    parts: tuple["Layer", ...] = ()  # This layer stands for these separate projections, fused.
    wraps_linear: bool = False  # Its bias is its own, and its weight is that of a linear layer inside it.

    @property
    def weight_shape(self) -> Shape:
        return self.shapes.get("weight") or ()

    @property
    def is_norm(self) -> bool:
        # Only a LayerNorm over several axes has a bias of its weight's own shape.
        has_bias_for_each_value = bool(self.weight_shape) and self.shapes.get("bias") == self.weight_shape
        return len(self.weight_shape) == 1 or "running_mean" in self.shapes or has_bias_for_each_value


def layers_of(shapes: Shapes) -> dict[str, Layer]:
    layers: dict[str, Layer] = {}
    for position, (key, shape) in enumerate(cancellable(shapes.items())):
        owner, name = _split(key)
        is_counter = is_regenerated(key, shape)
        path, role = _place(owner, name, shapes)
        is_taken = path in layers and role in layers[path].keys
        if not is_counter and (not role or is_taken):
            path = _shortened(child(owner, name))  # A loose parameter is a layer by itself.
            role = "weight"
        if path not in layers:
            layers[path] = Layer(path, position)
        if is_counter:
            layers[path].counters[name] = key
        else:
            layers[path].keys[role] = key
            layers[path].shapes[role] = shape
    return {path: layer for path, layer in layers.items() if layer.keys}


def join_wrapped_linears(layers: dict[str, Layer], others: Mapping[str, Layer]) -> None:
    """Joins a lone bias with the one linear layer beside it, where the other side has both in one layer.

    A graph convolution had a bare `weight` and a `bias`, and now has `lin.weight` and that `bias`.
    """
    whole_layers = {frozenset(other.weight_shape) for other in others.values() if "bias" in other.keys}
    if frozenset() in whole_layers:  # The other side has lone biases too.
        whole_layers.clear()
    inner: dict[str, list[Layer]] = {}
    for path, layer in cancellable(layers.items()):
        is_bias_free_matrix = layer.keys.keys() == {"weight"} and len(layer.weight_shape) == 2
        if is_bias_free_matrix and path not in others:
            inner.setdefault(parent(path), []).append(layer)
    for path, (linear, *rivals) in inner.items():
        outer = layers.get(path)
        if rivals or not outer or outer.keys.keys() != {"bias"}:
            continue
        if frozenset(linear.weight_shape) in whole_layers or (path in others and others[path].weight_shape):
            outer.keys |= linear.keys
            outer.shapes |= linear.shapes
            outer.wraps_linear = True
            del layers[linear.path]


def role_of(key: str) -> str:
    name = _split(key)[1]
    return _ROLES.get(name, name)


def _split(key: str) -> tuple[str, str]:
    key = key.replace("/", ".").removesuffix(":0")
    if key.endswith(("original0", "original1")):
        key = _WEIGHT_NORM.sub(lambda match: "weight_" + "gv"[int(match[1])], key)
    elif "_proj_" in key:  # nn.MultiheadAttention keeps its projections as loose parameters.
        key = _PROJECTION.sub(r"\1.\2", key)
    path, _, name = key.rpartition(".")
    return path, name


def _place(owner: str, name: str, shapes: Shapes) -> tuple[str, str]:
    """Returns the path of a tensor's layer and its role there. A loose parameter has no role."""
    role = _ROLES.get(name, "")
    if role:
        if role != name and (child(owner, role) in shapes or _is_own_statistic(owner, name, shapes)):
            role = ""
    elif recurrent := _RECURRENT.fullmatch(name):
        # Other libraries have a layer for each level and direction of a stack.
        direction = "backward" if recurrent[3] else "forward"
        owner = child(owner, f"{recurrent[2] or 0}.{direction}")
        role = recurrent[1]
    elif name in PART_BIASES.values() and child(owner, "qkv.weight") in shapes:
        owner = child(owner, "qkv")
        role = name
    return _shortened(owner), role


def _is_own_statistic(path: str, name: str, shapes: Shapes) -> bool:
    """Returns whether this "mean" or "variance" is the model's own, and no statistic of a BatchNorm."""
    return name in ("mean", "variance") and not all(child(path, n) in shapes for n in ("mean", "variance", "gamma"))


def _shortened(path: str) -> str:
    """Replaces the middle of a very deep path with one segment, because work is done for each ancestor."""
    if path.count(".") < DEEPEST:
        return path
    from hashlib import blake2s  # It loads OpenSSL, and so deep a name is rare.

    segments = path.split(".")
    half = DEEPEST // 2
    middle = blake2s(".".join(segments[half:-half]).encode(errors="replace")).hexdigest()
    return ".".join([*segments[:half], middle, *segments[-half:]])


def ancestors(path: str) -> list[str]:
    """Returns the containers of a path, from its parent up to the root, which is the empty path."""
    found = []
    while path:
        path = parent(path)
        found.append(path)
    return found
