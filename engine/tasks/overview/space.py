"""Says what takes the space in a checkpoint: the weights, their copies, the optimizer's state and the rest."""

import re
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from ...base.progress import cancellable
from ...core.checkpoint import Checkpoint
from ...core.optimizers import find_optimizers
from ...core.tensor import Tensor
from ...core.tree import Route, route_name, walk
from ...core.weights import WeightSet, is_average, is_moment

MOST_PARTS = 5
SMALLEST_REMAINDER = 0.05  # A remainder below this share of the file is only its index and its padding.
_OPTIMIZER = re.compile(r"(^|[_./\W])(optim(izer)?s?\d*|opt|opt_state)($|[_./\W])", re.I)


class Use(NamedTuple):
    """Something that takes space."""

    name: str
    note: str
    is_model: bool = False


WEIGHTS = Use("Weights", "The model itself", is_model=True)
AVERAGE = Use("EMA copy", "The weights, averaged over training")
OPTIMIZER = Use("Optimizer state", "Needed only to resume training")
OTHER_TENSORS = Use("Other tensors", "Stored beside the weights")
REMAINDER = Use("Not in any tensor", "Names, records, code or unused bytes")


def space_of(checkpoint: Checkpoint) -> dict[Use, int]:
    """Returns the bytes of each use, with the weights first. Tensors that share their bytes are counted once."""
    counted = set()
    sizes: Counter[Use] = Counter()
    for _, tensor, use in tensor_uses(checkpoint):
        if tensor.data in counted or tensor.is_absent:
            continue
        counted.add(tensor.data)
        sizes[use] += tensor.data.size
    ranked = sorted(+sizes, key=lambda use: (use != WEIGHTS, use == OTHER_TENSORS, -sizes[use]))
    space = {use: sizes[use] for use in ranked[:MOST_PARTS]}
    if rest := sum(sizes[use] for use in ranked[MOST_PARTS:]):
        space[OTHER_TENSORS] = rest
    remainder = checkpoint.size - sizes.total()
    if remainder > SMALLEST_REMAINDER * checkpoint.size:
        space[REMAINDER] = remainder
    return space


def tensor_uses(checkpoint: Checkpoint) -> Iterator[tuple[Route, Tensor, Use]]:
    """Yields each tensor with its place and its use."""
    homes = {weights.route: weights for weights in checkpoint.weight_sets}
    uses = {route: _use_of_set(weights, checkpoint) for route, weights in homes.items()}
    optimizers = [optimizer.route for optimizer in find_optimizers(checkpoint.tree)]
    weights_data = {tensor.data for tensor in cancellable(checkpoint.weights.tensors.values())}
    for route, tensor in cancellable(walk(checkpoint.tree)):
        if tensor.data in weights_data:
            yield route, tensor, WEIGHTS
        elif home := _home_of(route, homes):
            yield route, tensor, uses[home.route]
        else:
            yield route, tensor, _use_of_stray(route, optimizers)


def _home_of(route: Route, homes: dict[Route, WeightSet]) -> WeightSet | None:
    """Returns the set of weights that holds a tensor. A quantized or sparse entry holds its tensors further down."""
    for depth in range(len(route)):
        weights = homes.get(route[:depth])
        if weights and route[depth] in weights.entries:
            return weights
    return None


def _use_of_set(weights: WeightSet, checkpoint: Checkpoint) -> Use:
    if weights is checkpoint.weights:
        return WEIGHTS
    if is_average(weights.name):
        return AVERAGE
    if weights.shapes == checkpoint.weights.shapes:
        return Use(weights.name, "More weights of the same layout")
    return Use(weights.name or OTHER_TENSORS.name, "Weights of another layout")


def _use_of_stray(route: Route, optimizers: list[Route]) -> Use:
    name = route_name(route)
    if any(route[: len(home)] == home for home in optimizers) or _OPTIMIZER.search(name) or is_moment(name):
        return OPTIMIZER
    return AVERAGE if is_average(name) else OTHER_TENSORS
