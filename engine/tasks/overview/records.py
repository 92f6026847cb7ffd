"""Finds the curves and the settings that a training script stored with the weights."""

import math
import re
from collections.abc import Iterator, Mapping
from itertools import chain, islice
from typing import Any, NamedTuple

from ...base.progress import allow_cancel
from ...core.checkpoint import Checkpoint
from ...core.optimizers import find_optimizers
from ...core.secrets import masked
from ...core.tensor import Tensor, can_decode
from ...stats.training import Training, is_metric, log_history

DEEPEST = 3
LARGEST_RECORD = 1000  # A dict with more entries than this is not searched.
MOST_CURVES = 12
MOST_POINTS = 1_000_000
MOST_SETTINGS = 500
LONGEST_TEXT = 200
_SETTINGS = re.compile(r"(.*_)?(args|config|cfg|conf|hparams|hyper_?param(eter)?s|settings|opts?|options|params)", re.I)
# These settings come first, in this order, because they say the most about how a model was trained.
_TELLING = re.compile(
    r"(arch|model|model_name|model_type)|(optimizer|optim|opt)|(lr|learning_rate|base_lr)|(weight_decay|wd)"
    r"|(batch_size|bs)|(epochs|num_epochs|max_epochs|n_epochs|max_iters|max_steps)|(dataset)|(im(g|age)_size)"
    r"|(hidden_size|num_hidden_layers|num_attention_heads|vocab_size|max_position_embeddings)",
    re.I,
)


class Curve(NamedTuple):
    name: str
    axis: str  # It is Epoch or Step where the file shows that, and Entry otherwise.
    points: list[tuple[float, float]]

    def to_json(self) -> dict[str, Any]:
        points = [[x, y if math.isfinite(y) else None] for x, y in self.points]
        return {"name": self.name, "axis": self.axis.lower(), "points": points}


def curves_of(checkpoint: Checkpoint, training: Training) -> list[Curve]:
    """Returns each metric of which the file, or the Trainer's state beside it, holds at least two values."""
    logs = log_history(checkpoint.path)
    curves = chain(_curves_in(checkpoint.tree, (), training, set()), _logged_curves(logs, (), training))
    return list(islice((curve for curve in curves if len(curve.points) > 1), MOST_CURVES))


def _curves_in(value: Any, names: tuple[str, ...], training: Training, seen: set[int]) -> Iterator[Curve]:
    """Searches a value for curves. A pickle may refer to one container many times, and it is searched only once."""
    allow_cancel()
    if id(value) in seen:
        return
    seen.add(id(value))
    if isinstance(value, dict) and len(names) < DEEPEST and len(value) <= LARGEST_RECORD:
        for key, inner in value.items():
            is_weight = isinstance(inner, Tensor) and "." in str(key)
            if isinstance(key, str) and not is_weight and not _SETTINGS.fullmatch(key):
                yield from _curves_in(inner, (*names, key), training, seen)
    elif isinstance(value, list | tuple) and value and all(isinstance(entry, dict) for entry in value):
        yield from _logged_curves(value, names, training)
    elif _names_a_metric(names) and (numbers := _numbers(value)):
        yield _numbered(_curve_name(names), numbers, training)


def _logged_curves(log: Any, names: tuple[str, ...], training: Training) -> Iterator[Curve]:
    """Reads a list of records such as {"epoch": 3, "loss": 0.4}."""
    metrics = dict.fromkeys(key for entry in log for key in entry if isinstance(key, str) and is_metric(key))
    for metric in list(metrics)[:MOST_CURVES]:
        entries = [entry for entry in log if _is_number(entry.get(metric))]
        values = [float(entry[metric]) for entry in entries]
        name = _curve_name((*names, metric))
        axes = [axis for axis in ("step", "epoch") if all(_is_count(entry.get(axis)) for entry in entries)]
        if axes:
            places = [float(entry[axes[0]]) for entry in entries]
            yield Curve(name, axes[0].title(), sorted(zip(places, values, strict=True)))
        else:
            yield _numbered(name, values, training)


def _numbered(name: str, values: list[float], training: Training) -> Curve:
    """Takes the values for epochs only if there are as many as the stored epoch implies, counted from 1 or from 0."""
    if training.epoch == len(values) - 1:
        return Curve(name, "Epoch", list(enumerate(values)))
    return Curve(name, "Epoch" if training.epoch == len(values) else "Entry", list(enumerate(values, 1)))


def _names_a_metric(names: tuple[str, ...]) -> bool:
    if names and names[-1] in ("train", "val", "valid", "test"):
        return len(names) > 1 and is_metric(names[-2])
    return bool(names) and is_metric(names[-1]) and not re.search(r"class|label|(^|_)map$", names[-1])


def _curve_name(names: tuple[str, ...]) -> str:
    telling = [name for name in names if is_metric(name) or name in ("train", "val", "valid", "test")]
    return "/".join(telling)[:60]


def _is_number(value: Any) -> bool:
    return type(value) is float or (type(value) is int and abs(value) < 1e300)


def _is_count(value: Any) -> bool:
    return _is_number(value) and 0 <= value < 1e18


def _is_readable(value: Any, most: int) -> bool:
    if not isinstance(value, Tensor) or value.is_absent:
        return False
    return value.dtype.kind == "float" and can_decode(value.dtype) and len(value.shape) <= 1 and 0 < value.count <= most


def _numbers(value: Any) -> list[float]:
    if _is_readable(value, MOST_POINTS):
        return [float(number) for number in value.values()]
    if not isinstance(value, list | tuple) or len(value) > MOST_POINTS:
        return []
    numbers = [float(item.values()[0]) if _is_readable(item, 1) else item for item in value]
    return [float(number) for number in numbers] if all(map(_is_number, numbers)) else []


def settings_of(checkpoint: Checkpoint) -> dict[str, str]:
    """Returns the stored settings as text, with the most telling first. Passwords and tokens are masked."""
    tree = checkpoint.tree if isinstance(checkpoint.tree, dict) else {}
    records: list[Mapping[Any, Any]] = []
    records += [value for key, value in tree.items() if isinstance(value, dict) and _SETTINGS.fullmatch(str(key))]
    records += [optimizer.param_groups[0] for optimizer in find_optimizers(tree) if optimizer.param_groups]
    records.append({key: value for key, value in tree.items() if _TELLING.fullmatch(str(key))})
    records += [checkpoint.adapter_config or {}, checkpoint.config or {}, checkpoint.metadata]
    settings: dict[str, str] = {}
    for record in records:
        for name, text in _texts(record, set()):
            if len(settings) < MOST_SETTINGS:
                settings.setdefault(name, masked(name, text))
    return {name: settings[name] for name in sorted(settings, key=_rank)}


def _texts(record: Mapping[Any, Any], seen: set[int], prefix: str = "") -> Iterator[tuple[str, str]]:
    allow_cancel()
    if id(record) in seen:
        return
    seen.add(id(record))
    for key, value in record.items():
        if not isinstance(key, str) or key.startswith("_") or (key == "params" and isinstance(value, list)):
            continue
        if isinstance(value, dict) and prefix.count(".") < 2 and len(value) <= LARGEST_RECORD and "label" not in key:
            yield from _texts(value, seen, f"{prefix}{key}.")
        elif _is_plain(value):
            yield prefix + key, _text(value)
        elif isinstance(value, list | tuple) and 0 < len(value) <= 8 and all(map(_is_plain, value)):
            yield prefix + key, ", ".join(map(_text, value))


def _is_plain(value: Any) -> bool:
    return _is_number(value) or isinstance(value, bool) or (isinstance(value, str) and 0 < len(value) <= LONGEST_TEXT)


def _text(value: Any) -> str:
    return f"{value:.6g}" if isinstance(value, float) else str(value)


def _rank(name: str) -> int:
    match = _TELLING.fullmatch(name.rpartition(".")[2])
    groups = match.groups() if match else ()
    return next((place for place, group in enumerate(groups) if group), _TELLING.groups)
