"""Groups keys into layers, and gives each tensor of a layer a role that is the same in every library."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field

from ..base.progress import cancellable
from ..core.architecture import Shape
from ..core.names import child, is_regenerated

Shapes = Mapping[str, Shape | None]

_ROLES = {
    **{role: role for role in ("weight", "bias", "running_mean", "running_var", "weight_g", "weight_v")},
    **dict.fromkeys(("gamma", "scale", "kernel", "w", "embedding_table", "embedding", "embeddings"), "weight"),
    **dict.fromkeys(("beta", "b"), "bias"),
    **dict.fromkeys(("moving_mean", "mean"), "running_mean"),
    **dict.fromkeys(("moving_variance", "variance"), "running_var"),
}
_RECURRENT = re.compile(r"(weight|bias)_(ih|hh|hr)(_l\d+)?(_reverse)?")
_WEIGHT_NORM = re.compile(r"parametrizations\.weight\.original([01])$")
_PROJECTION = re.compile(r"(in_proj|[qkv]_proj)_(weight|bias)$")


@dataclass(eq=False, slots=True)
class Layer:
    path: str
    position: int
    keys: dict[str, str] = field(default_factory=dict)  # by role
    shapes: dict[str, Shape | None] = field(default_factory=dict)
    counters: dict[str, str] = field(default_factory=dict)  # buffers that follow the layer and do not identify it
    parts: tuple["Layer", ...] = ()  # the separate projections that this layer stands for


def layers_of(shapes: Shapes) -> dict[str, Layer]:
    layers: dict[str, Layer] = {}
    for position, (key, shape) in enumerate(cancellable(shapes.items())):
        path, name = _split(key)
        role = _ROLES.get(name) or (name if _RECURRENT.fullmatch(name) else None)
        if role and role != name and (child(path, role) in shapes or _is_stray(path, name, shapes)):
            role = None
        counter = is_regenerated(key, shape)
        if not counter and (role is None or (path in layers and role in layers[path].keys)):
            path, role = child(path, name), "weight"  # a loose parameter is a layer by itself
        layer = layers.get(path) or layers.setdefault(path, Layer(path, position))
        if counter or role is None:
            layer.counters[name] = key
        else:
            layer.keys[role], layer.shapes[role] = key, shape
    return {path: layer for path, layer in layers.items() if layer.keys}


def role_of(key: str) -> str:
    return _ROLES.get(name := _split(key)[1], name)


def _split(key: str) -> tuple[str, str]:
    key = key.replace("/", ".").removesuffix(":0")
    if key.endswith(("original0", "original1")):
        key = _WEIGHT_NORM.sub(lambda match: "weight_" + "gv"[int(match[1])], key)
    elif "_proj_" in key:  # nn.MultiheadAttention keeps its projections as loose parameters
        key = _PROJECTION.sub(r"\1.\2", key)
    path, _, name = key.rpartition(".")
    return path, name


def _is_stray(path: str, name: str, shapes: Shapes) -> bool:
    """A model's own "mean" is no BatchNorm statistic."""
    return name in ("mean", "variance") and not all(child(path, n) in shapes for n in ("mean", "variance", "gamma"))
