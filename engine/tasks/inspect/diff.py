"""What changed between two checkpoints."""

import math
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np

from ...base.findings import Refusal
from ...base.progress import allow_cancel, report
from ...checks.context import Options
from ...checks.diagnosis import diagnose, edits_of
from ...core.checkpoint import Checkpoint
from ...core.tensor import Tensor, can_decode
from ...core.tree import flattened, route_name
from ...core.weights import WeightSet
from ...edits.base import apply_edits
from ...groups.discovery import groups_of, with_weights
from ...targets.resolving import from_checkpoint
from ..fixing.bare_weights import about
from ..revision import Revision

RUN = 1 << 18


@dataclass(frozen=True)
class Change:
    """The figures cover the places where both values are finite."""

    name: str
    max_abs: float | None
    relative: float | None  # the norm of the difference over the first tensor's norm
    cosine: float | None
    non_finite: int = 0  # places where only one side is finite, or they are not finite in different ways


@dataclass
class Comparison:
    added: list[str] = field(default_factory=list)
    removed: list[str] = field(default_factory=list)
    reshaped: list[dict[str, Any]] = field(default_factory=list)
    retyped: list[dict[str, Any]] = field(default_factory=list)
    changed: list[Change] = field(default_factory=list)
    unchanged: list[str] = field(default_factory=list)
    unreadable: list[str] = field(default_factory=list)

    def to_json(self) -> dict[str, Any]:
        return asdict(self) | {"unchanged": len(self.unchanged)}


def compare(before: Revision, after: Revision, match_names: bool = False) -> Comparison:
    """With `match_names`, layers that the matcher pairs are compared under the first file's names."""
    first, second = before.replay(), after.replay()
    for checkpoint in (first, second):
        if not checkpoint.is_readable:
            with about(str(checkpoint.path)):
                raise Refusal(checkpoint.findings)
    first, second = (apply_edits(c, edits_of(diagnose(c).safe)) for c in (first, second))
    if match_names and first.weight_sets:
        steps = diagnose(second, from_checkpoint(first), Options()).steps
        second = apply_edits(second, edits_of(step for step in steps if step.moves_tensors))
    every_set = min(len(first.weight_sets), len(second.weight_sets)) > 1
    a, b = _tensors(first, every_set), _tensors(second, every_set)
    result = Comparison(added=[name for name in b if name not in a], removed=[name for name in a if name not in b])
    shared = [name for name in a if name in b]
    for done, name in enumerate(shared):
        report("Comparing", done, len(shared))
        if a[name].dtype != b[name].dtype:
            result.retyped.append({"name": name, "from": a[name].dtype.name, "to": b[name].dtype.name})
        if a[name].is_absent or b[name].is_absent or not (can_decode(a[name].dtype) and can_decode(b[name].dtype)):
            result.unreadable.append(name)
        elif a[name].shape != b[name].shape:
            result.reshaped.append({"name": name, "from": a[name].shape, "to": b[name].shape})
        elif change := _change(name, a[name], b[name]):
            result.changed.append(change)
        else:
            result.unchanged.append(name)
    return result


def _tensors(checkpoint: Checkpoint, every_set: bool) -> dict[str, Tensor]:
    if every_set:
        return {
            route_name((*s.route, k)): t for s in checkpoint.weight_sets for k, t in _weights(checkpoint, s).items()
        }
    return _weights(checkpoint, checkpoint.weights) or checkpoint.tensors


def _weights(checkpoint: Checkpoint, weights: WeightSet) -> dict[str, Tensor]:
    """A quantized or reparametrized weight is compared as the weight, not piece by piece."""
    return flattened(with_weights(weights.entries, groups_of(checkpoint, weights)), "/")


def _change(name: str, a: Tensor, b: Tensor) -> Change | None:
    differs = _scale(a) != _scale(b)
    odd = 0
    largest = 0.0
    sums = np.zeros(4)  # of a², b², ab and (a - b)²
    for start in range(0, a.count, RUN):
        allow_cancel()
        x, y = a.values(start, start + RUN), b.values(start, start + RUN)
        unequal = (x != y) & ((x == x) | (y == y))
        differs |= bool(unequal.any())
        if not (finite := np.isfinite(x) & np.isfinite(y)).all():
            odd += int((unequal & ~finite).sum())
            x, y = x[finite], y[finite]
        wide = np.result_type(x, y, np.float64)
        x, y = x.astype(wide), y.astype(wide)
        with np.errstate(all="ignore"):
            gap = x - y
            largest = max(largest, float(np.abs(gap).max(initial=0)))
            sums += [np.vdot(p, q).real for p, q in ((x, x), (y, y), (x, y), (gap, gap))]
    if not differs:
        return None
    with np.errstate(all="ignore"):
        figures = largest, np.sqrt(sums[3] / sums[0]), np.clip(sums[2] / np.sqrt(sums[0]) / np.sqrt(sums[1]), -1, 1)
    max_abs, relative, cosine = (float(figure) if math.isfinite(figure) else None for figure in figures)
    return Change(name, max_abs, relative, cosine, odd)


def _scale(tensor: Tensor) -> tuple[Any, ...]:
    """Quantized tensors with equal integers still differ if these do."""
    return tuple(item for item in tensor.quantization if isinstance(item, int | float))
