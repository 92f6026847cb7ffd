"""Finds the sets of model weights in a checkpoint, and tells them from optimizer state and other records."""

import re
from collections import deque
from functools import cached_property
from typing import Any

from ..base.frozen import frozen
from ..base.lazy_pattern import lazy_pattern
from ..base.progress import cancellable
from .names import child, leaf, parent
from .shape import Shape
from .tensor import Tensor
from .tree import BRANCHES, Compound, Route, children, route_name, shape_of

DEEPEST = 6
MOST_SETS = 1000
_NOT_WEIGHTS = lazy_pattern(
    r"(^|[_.\W])(optim(izer)?s?\d*|opt|opt_state|(lr_)?schedulers?|scaler|rng|random|callbacks|loops|hyper_parameters"
    r"|hparams|history|param_groups)($|[_.\W])",
    re.IGNORECASE,
)
_WEIGHT_LEAVES = {"weight", "bias", "gamma", "beta", "kernel", "embedding_table"}
_TENSORS = (Tensor, Compound)
_PREFERRED = ("state_dict", "model", "model_state_dict", "module", "net", "params")
# MindSpore keeps optimizer state in the same list as the weights.
_MOMENT = lazy_pattern(
    r"(?P<scope>(?:optimizer\.)?)(?P<kind>moment[12]?|moments|adam_[mv]|lamb_[mv]|accum|stat|mean_square"
    r"|mean_grad|vhat|linear|accum_update|exp_avg(?:_sq)?|accu_grads)\.(?P<owner>.+)"
)
_LAYER_NAMES = {"linear", "stat"}
_LOOSE = lazy_pattern(
    r"(optimizer\.)?(global_step|learning_rate(_group_\d+)?|momentum|beta[12]_power|(cur_)?(epoch|step)_num|epoch|step"
    r"|loss_scale|scale_sense|current_iterator_step|last_overflow_iterator_step|__batch_size__|random_op)"
)


@frozen(eq=False)
class WeightSet:
    route: Route
    entries: dict[str, Any]  # tensors, and the other values that a state dict may hold

    @property
    def name(self) -> str:
        return route_name(self.route)

    @cached_property
    def shapes(self) -> dict[str, Shape | None]:
        return {key: value.shape if isinstance(value, _TENSORS) else None for key, value in self.entries.items()}

    @cached_property
    def tensors(self) -> dict[str, Tensor]:
        return {key: value for key, value in self.entries.items() if isinstance(value, Tensor)}


def find_weight_sets(tree: Any, mixed: bool) -> list[WeightSet]:
    """Returns the sets of weights, the likeliest first. `mixed` says that optimizer state may lie among them."""
    sets: list[WeightSet] = []
    queue: deque[tuple[Route, Any]] = deque([((), tree)])
    entered = set()
    while queue and len(sets) < MOST_SETS:
        route, value = queue.popleft()
        if isinstance(value, dict) and "param_groups" in value:
            continue
        entries = _entries(value, mixed) if isinstance(value, dict) else {}
        if entries:
            sets.append(WeightSet(route, entries))
        if len(route) < DEEPEST and id(value) not in entered:
            entered.add(id(value))
            queue += [
                ((*route, key), inner)
                for key, inner in cancellable(children(value))
                if key not in entries and isinstance(inner, BRANCHES) and not _NOT_WEIGHTS.search(str(key))
            ]
    # A stray tensor in a training record, such as the best loss, is no rival to a real state dict.
    real = [s for s in sets if any("." in key or key in _WEIGHT_LEAVES for key in s.entries)]
    return sorted(real or sets, key=lambda s: (is_average(s.name), not s.route or s.route[-1] not in _PREFERRED))


def is_average(name: str) -> bool:
    return bool(re.search(r"(^|[_./])(ema|swa|averaged?)($|[_./])", name, re.IGNORECASE))


def is_moment(key: str) -> bool:
    """Says whether a key is named like MindSpore's optimizer state for some weight."""
    return bool(_MOMENT.fullmatch(key))


def moment_owner(key: str, keys: Any) -> str | None:
    """Returns the weight that a key of MindSpore's optimizer state belongs to."""
    match = _MOMENT.fullmatch(key)
    if not match:
        return None
    return next((name for name in (match["scope"] + match["owner"], match["owner"]) if name in keys), None)


def _entries(record: dict[Any, Any], mixed: bool) -> dict[str, Any]:
    entries = {
        key: value
        for key, value in cancellable(record.items())
        if isinstance(key, str) and (isinstance(value, _TENSORS) or _is_module_state(key, record))
    }
    if not mixed:
        return entries
    moments = _moments(entries)
    return {key: value for key, value in entries.items() if key not in moments and not _LOOSE.fullmatch(key)}


def _moments(entries: dict[str, Any]) -> set[str]:
    """Returns the keys of optimizer state. A prefix that marks it also does so for weights that were removed."""
    kinds = {key: match["kind"] for key in entries if (match := _MOMENT.fullmatch(key))}
    paired = {key for key in kinds if _fits_its_owner(key, entries)}
    confirmed = {kinds[key] for key in paired}
    # A layer may really be called "linear" or "stat"; true moments cover the trainable weights.
    are_few = len(paired) * 3 < len(entries) - len(paired) - 8
    if are_few or confirmed == {"linear"}:
        confirmed -= _LAYER_NAMES
    possible = {key: kind for key, kind in kinds.items() if key in paired or _cannot_be_a_weight(key, kind)}
    return {key for key, kind in possible.items() if kind in confirmed}


def _fits_its_owner(key: str, entries: dict[str, Any]) -> bool:
    owner = moment_owner(key, entries)
    return owner is not None and shape_of(entries[owner]) == shape_of(entries[key])


def _cannot_be_a_weight(key: str, kind: str) -> bool:
    """Tells optimizer state from a layer: stat.head.weight is state, but stat.weight may be a layer's own weight."""
    return kind not in _LAYER_NAMES or leaf(parent(key)) != kind


def _is_module_state(key: str, record: dict[Any, Any]) -> bool:
    if leaf(key) == "bias" and record[key] is None:  # a quantized convolution needs the key, even without a bias
        weight = record.get(child(parent(key), "weight"))
        return isinstance(weight, Tensor) and bool(weight.quantization)
    return leaf(key) == "_extra_state" or "_packed_params" in key
