"""Finds the names for running averages of the weights that were saved without the weights' names."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from ..base.frozen import frozen
from ..core.checkpoint import Checkpoint
from ..core.names import is_regenerated, leaf, parent
from ..core.shape import Shape
from ..core.tensor import Tensor
from ..core.tree import BRANCHES, Route, at, route_name
from ..core.weights import WeightSet, is_average

SHADOW = "shadow_params"  # diffusers' EMAModel and torch-ema
STATISTICS = ("running_mean", "running_var")
BOOKKEEPING = ("decay", "num_updates")  # of latent diffusion's LitEma
DEEPEST = 3


@frozen()
class NamelessAverage:
    name: str  # by which it is chosen
    sources: dict[str, Route]  # for each key of the model; buffers and frozen weights come from the raw weights
    problem: str = ""  # why there are no sources


def nameless_averages(checkpoint: Checkpoint) -> list[NamelessAverage]:
    lists = [_from_list(checkpoint, name, routes) for name, routes in shadow_lists(checkpoint)]
    return [*lists, *_dotless(checkpoint)]


def nameless_average(checkpoint: Checkpoint, name: str) -> NamelessAverage | None:
    """Returns the average that the user means by this name, which may start with that of the weights around it."""
    names = (name, name.removeprefix(f"{checkpoint.weights.name}/"))
    for average in nameless_averages(checkpoint):
        if average.name in names or average.name.replace("/", ".") in names:
            return average
    return None


def shadow_lists(checkpoint: Checkpoint) -> Iterator[tuple[str, list[Route]]]:
    """Yields the lists of tensors that are in the order of model.parameters(), each with its name."""
    level: list[tuple[Route, Any]] = [((), checkpoint.tree)]
    for _ in range(DEEPEST):
        inner = [
            ((*route, key), value)
            for route, holder in level
            if isinstance(holder, dict)
            for key, value in holder.items()
            if isinstance(value, BRANCHES)
        ]
        for route, value in inner:
            if isinstance(value, list | tuple) and value and all(isinstance(item, Tensor) for item in value):
                if route[-1] == SHADOW or is_average(str(route[-1])):
                    home = route[:-1] if route[-1] == SHADOW and len(route) > 1 else route
                    yield route_name(home), [(*route, index) for index in range(len(value))]
        level = list({id(value): (route, value) for route, value in inner if isinstance(value, dict)}.values())


def aligned(parameters: Mapping[str, Shape | None], shapes: Sequence[Shape]) -> list[str] | None:
    """Returns the key of each shape in the list, which may pass over some, or None unless there is just one way."""
    forwards = _first_fit(list(parameters.items()), shapes)
    backwards = _first_fit(list(parameters.items())[::-1], shapes[::-1])
    return forwards if len(forwards) == len(shapes) and forwards == backwards[::-1] else None


def _first_fit(parameters: list[tuple[str, Shape | None]], shapes: Sequence[Shape]) -> list[str]:
    keys: list[str] = []
    for key, shape in parameters:
        if len(keys) < len(shapes) and shape == shapes[len(keys)]:
            keys.append(key)
    return keys


def _from_list(checkpoint: Checkpoint, name: str, routes: list[Route]) -> NamelessAverage:
    shapes = [at(checkpoint.tree, route).shape for route in routes]
    for weights in checkpoint.weight_sets if checkpoint.ordered else []:
        first_names: dict[object, str] = {}  # parameters() gives a tied weight once
        for key, tensor in weights.tensors.items():
            if tensor.dtype.kind == "float" and leaf(key) not in STATISTICS and not is_regenerated(key, tensor.shape):
                first_names.setdefault((tensor.data, tensor.shape), key)
        if keys := aligned({key: weights.shapes[key] for key in first_names.values()}, shapes):
            averaged = dict(zip(keys, routes, strict=True))
            sources = {key: (*weights.route, key) for key in weights.entries}
            for key, tensor in weights.tensors.items():
                sources[key] = averaged.get(first_names.get((tensor.data, tensor.shape), key), sources[key])
            return NamelessAverage(name, sources)
    return NamelessAverage(name, {}, "It is a list without names, and its shapes do not tell which weight each is")


def _dotless(checkpoint: Checkpoint) -> Iterator[NamelessAverage]:
    """Yields the averages of LitEma and its like, which take the dots out of each name to make it a buffer's."""
    for weights in checkpoint.weight_sets:
        holders: dict[str, dict[str, Route]] = {}
        for key in weights.tensors:
            if "ema" in key.lower() and is_average(leaf(parent(key))) and leaf(key) not in BOOKKEEPING:
                holders.setdefault(parent(key), {})[leaf(key)] = (*weights.route, key)
        for holder, shadows in holders.items():
            if sources := _restored(checkpoint, weights, holder, shadows):
                yield NamelessAverage(holder, sources)
        record = at(checkpoint.tree, weights.route[:-1]) if weights.route else None
        siblings = record if isinstance(record, dict) else {}
        for name, value in siblings.items():
            if isinstance(value, dict) and is_average(str(name)) and not any("." in str(key) for key in value):
                home = (*weights.route[:-1], name)
                shadows = {k: (*home, k) for k, v in value.items() if isinstance(v, Tensor) and k not in BOOKKEEPING}
                if sources := _restored(checkpoint, weights, "", shadows):
                    yield NamelessAverage(route_name(home), sources)


def _restored(checkpoint: Checkpoint, weights: WeightSet, holder: str, shadows: dict[str, Route]) -> dict[str, Route]:
    """Returns the weights of the one module whose names, without their dots, are those of the shadows."""
    keys = [key for key in weights.entries if not (holder and key.startswith(f"{holder}."))]
    modules = {".".join([*key.split(".")[:depth], ""]) for key in keys for depth in range(DEEPEST)}
    for prefix in sorted(modules, key=len) if shadows else []:
        names = [key.removeprefix(prefix) for key in keys if key.startswith(prefix)]
        for dot in ("", "_"):
            found = {name: shadows[short] for name in names if (short := name.replace(".", dot)) in shadows}
            is_whole = len(found) == len(shadows) == len(set(found.values())) and any("." in name for name in found)
            if is_whole and all(at(checkpoint.tree, r).shape == weights.shapes[prefix + n] for n, r in found.items()):
                return {name: found.get(name, (*weights.route, prefix + name)) for name in names}
    return {}
