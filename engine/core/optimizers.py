"""Reads the state dicts of torch optimizers. They number their parameters, so each entry's owner is worked out."""

from collections.abc import Iterator, Sequence
from typing import Any

from ..base.frozen import frozen
from .architecture import Architecture
from .names import is_regenerated, leaf
from .shape import Shape
from .tensor import Tensor
from .tree import BRANCHES, Route, children, route_name
from .weights import WeightSet

DEEPEST = 4
_STATISTICS = ("running_mean", "running_var")


@frozen()
class Optimizer:
    route: Route
    state: dict[Any, Any]
    param_groups: list[dict[str, Any]]

    @property
    def name(self) -> str:
        return route_name(self.route)

    @property
    def groups(self) -> list[list[int]]:
        return [list(group["params"]) for group in self.param_groups]

    @property
    def numbers(self) -> list[int]:
        return [number for group in self.groups for number in group]

    def shapes(self, number: int) -> set[Shape]:
        """Returns the shapes of a parameter's moments. There are none before its first step, or under plain SGD."""
        values = self.state.get(number, {}).values()
        return {value.shape for value in values if isinstance(value, Tensor) and value.shape}


def find_optimizers(tree: Any, route: Route = ()) -> Iterator[Optimizer]:
    if _is_optimizer(tree):
        yield Optimizer(route, tree["state"], list(tree["param_groups"]))
    elif len(route) < DEEPEST:
        for key, value in children(tree):
            if isinstance(value, BRANCHES):
                yield from find_optimizers(value, (*route, key))


def _is_optimizer(value: Any) -> bool:
    """Recognises an optimizer's state dict, but not FSDP's, which names its parameters, nor a pickled optimizer."""
    if not isinstance(value, dict):
        return False
    state, groups = value.get("state"), value.get("param_groups")
    if not isinstance(state, dict) or not isinstance(groups, list | tuple):
        return False
    if not all(isinstance(entry, dict) for entry in (*state.values(), *groups)):
        return False
    lists = [group.get("params") for group in groups]
    return all(isinstance(numbers, list) and all(type(n) is int for n in numbers) for numbers in lists)


def parameters_of(weights: WeightSet) -> dict[str, Shape]:
    """Returns the keys that may be parameters. A tied one is listed under its first name alone."""
    parameters: dict[str, Shape] = {}
    seen = set()
    for key, tensor in weights.tensors.items():
        learns = tensor.dtype.kind in ("float", "complex") and not _is_buffer(key, tensor.shape)
        if learns and (tensor.data, tensor.shape) not in seen:
            parameters[key] = tensor.shape
            seen.add((tensor.data, tensor.shape))
    return parameters


def model_parameters(target: Architecture) -> list[str]:
    """Returns the model's parameters in the order of `model.parameters()`."""
    copies = {key for tie in target.ties for key in tie[1:]}
    slots = {key: slot for key, slot in target.slots.items() if key not in copies and not slot.buffer}
    return [key for key, slot in slots.items() if "float" in (slot.dtype or "") and not _is_buffer(key, slot.shape)]


def _is_buffer(key: str, shape: Shape | None) -> bool:
    return leaf(key) in _STATISTICS or is_regenerated(key, shape)


def owners(optimizer: Optimizer, weights: WeightSet) -> dict[int, str] | None:
    """Returns the key of each numbered parameter, or None if the names, or the order and shapes, leave a doubt."""
    numbers = optimizer.numbers
    names = [str(name) for group in optimizer.param_groups for name in group.get("param_names") or ()]
    if len(names) == len(numbers) and all(name in weights.tensors for name in names):
        return dict(zip(numbers, names, strict=True))
    parameters = parameters_of(weights)
    # With no moments to show it, nothing says that several groups keep the model's order.
    has_order = len(optimizer.groups) == 1 or all(map(optimizer.shapes, numbers))
    if has_order and (found := _only_fit(optimizer, numbers, parameters)):
        return found
    found = {}
    for group in optimizer.groups:  # each group lists its own parameters in the model's order
        fit = _only_fit(optimizer, group, parameters)
        if fit is None:
            return None
        found |= fit
    return found if len(set(found.values())) == len(found) else None


def _only_fit(optimizer: Optimizer, numbers: Sequence[int], parameters: dict[str, Shape]) -> dict[int, str] | None:
    """Pairs them in order if there is just one way, which is so when the earliest pairing is also the latest."""
    keys = list(parameters.items())
    earliest = _first_fit(optimizer, numbers, keys)
    return earliest if earliest == _first_fit(optimizer, numbers[::-1], keys[::-1]) else None


def _first_fit(
    optimizer: Optimizer, numbers: Sequence[int], parameters: Sequence[tuple[str, Shape]]
) -> dict[int, str] | None:
    remaining = iter(parameters)
    fit = {}
    for number in numbers:
        shapes = optimizer.shapes(number)
        key = next((key for key, shape in remaining if not shapes or shape in shapes), None)
        if key is None:
            return None
        fit[number] = key
    return fit
