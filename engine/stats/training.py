"""Reads where a checkpoint stands in its training run: its epoch, its step and the metrics saved with it."""

import json
import math
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ..base import limits
from ..base.lazy_pattern import lazy_pattern
from ..core.checkpoint import Checkpoint
from ..core.tensor import Tensor, can_decode

MOST_METRICS = 12
LARGEST_RECORD = 200  # a dict with more entries than this holds weights
_EPOCH = lazy_pattern(r"(cur_|current_|last_|start_)?epoch(_num|_idx)?", re.I)
_STEP = lazy_pattern(r"(global_|cur_|train_|num_)?(steps?|iter|iterations?|updates)(_num)?", re.I)
_METRIC = lazy_pattern(
    r"(^|[^a-z])(loss|acc|accuracy|prec|precision|recall|f1|auc|auroc|map|ap|m?iou|dice|psnr|ssim|fid|bleu|rouge\w?"
    r"|wer|cer|ppl|perplexity|mae|r?mse|nll|err|error|top|score|fitness|reward|metric)(e?s)?($|[^a-z])",
    re.I,
)
_SETTING = lazy_pattern(r"weight|scale|coef|factor|gamma|alpha|lambda|thresh|patience|grad|top_?[kp]$|_fn$", re.I)
_LOWER_IS_BETTER = lazy_pattern(r"loss|err|[wc]er|ppl|perplexity|mae|mse|nll|fid", re.I)
_RECORDS = lazy_pattern(
    r"meta|extra|infos?|stats|logs?|history|results?|trainer_state|.*(metrics?|scores|losses)", re.I
)
_IN_NAME = lazy_pattern(r"([a-z][a-z_]*\d?)=(-?\d+(?:\.\d+)?(?:e-?\d+)?|nan|inf)", re.I)
_COUNTER_IN_NAME = lazy_pattern(r"(?<![a-z])(epoch|step|iter|checkpoint|ckpt)[-_]?(\d{1,15})(?![\d.]*\d)", re.I)


@dataclass
class Training:
    epoch: float | None = None
    step: int | None = None
    metrics: dict[str, float] = field(default_factory=dict)

    def to_json(self) -> dict[str, Any]:
        metrics = {name: value if math.isfinite(value) else None for name, value in self.metrics.items()}
        return {"epoch": self.epoch, "step": self.step, "metrics": metrics}

    def note(self, name: str, value: Any) -> None:
        """Keeps the value if it is an epoch, a step or a metric that has not been noted yet."""
        if not (is_metric(name) or _EPOCH.fullmatch(name) or _STEP.fullmatch(name)):
            return
        number = _number(value)
        if number is None:
            return
        if is_metric(name):
            if len(self.metrics) < MOST_METRICS:
                self.metrics.setdefault(name[:60], number)
        elif not 0 <= number < 1e18:
            return
        elif _EPOCH.fullmatch(name):
            if self.epoch is None:
                self.epoch = int(number) if number.is_integer() else number
        elif self.step is None:
            self.step = int(number)


def training_of(checkpoint: Checkpoint) -> Training:
    """Reads the file itself first, then the Trainer's state beside it, and then the file's name."""
    training = Training()
    sources = (
        _entries(checkpoint.tree),
        _entries(dict(checkpoint.metadata)),
        _lightning_score(checkpoint.tree),
        _trainer_state(checkpoint.path),
        _from_name(checkpoint.path),
    )
    for source in sources:
        for name, value in source:
            training.note(name, value)
    return training


def is_metric(name: str) -> bool:
    return bool(_METRIC.search(name)) and not _SETTING.search(name)


def log_history(path: Path) -> list[dict[str, Any]]:
    """Returns all that transformers' Trainer had logged when it saved this checkpoint."""
    file = (path if path.is_dir() else path.parent) / "trainer_state.json"
    with suppress(OSError, ValueError, KeyError, TypeError, RecursionError):
        if file.stat().st_size <= limits.HEADER_BYTES:
            return [entry for entry in json.loads(file.read_bytes())["log_history"] if isinstance(entry, dict)]
    return []


def lower_is_better(metric: str) -> bool:
    return bool(_LOWER_IS_BETTER.search(metric))


def _entries(record: Any, prefix: str = "", depth: int = 0) -> Iterator[tuple[str, Any]]:
    """Yields the entries at the top, and those in dicts with a name such as `metrics` or `loss`."""
    if not isinstance(record, dict) or depth > 2:
        return
    for key, value in record.items():
        if not isinstance(key, str) or (isinstance(value, Tensor) and "." in key):
            continue
        if not isinstance(value, dict):
            yield prefix + key, value
        elif len(value) <= LARGEST_RECORD and _RECORDS.fullmatch(key):
            yield from _entries(value, prefix, depth + 1)
        elif len(value) <= LARGEST_RECORD and (_METRIC.search(key) or key in ("train", "val", "valid", "test")):
            yield from _entries(value, f"{prefix}{key}/", depth + 1)


def _lightning_score(tree: Any) -> Iterator[tuple[str, Any]]:
    callbacks = tree.get("callbacks") if isinstance(tree, dict) else None
    if isinstance(callbacks, dict):
        for state in callbacks.values():
            if isinstance(state, dict) and isinstance(state.get("monitor"), str):
                yield state["monitor"], state.get("current_score")


def _trainer_state(path: Path) -> Iterator[tuple[str, Any]]:
    """Yields what transformers' Trainer logged at this very step."""
    file = (path if path.is_dir() else path.parent) / "trainer_state.json"
    with suppress(OSError, ValueError, KeyError, TypeError, AttributeError, RecursionError):
        if file.stat().st_size > limits.HEADER_BYTES:
            return
        state = json.loads(file.read_bytes())
        yield "step", state["global_step"]
        yield "epoch", state.get("epoch")
        for entry in state["log_history"][::-1][:10]:
            if entry.get("step") == state["global_step"]:
                yield from entry.items()


def _from_name(path: Path) -> Iterator[tuple[str, Any]]:
    yield from _IN_NAME.findall(path.name)
    for word, number in _COUNTER_IN_NAME.findall(path.name):
        yield "epoch" if word.lower() == "epoch" else "step", number


def _number(value: Any) -> float | None:
    """Returns the value as a number. Of a history, it returns the latest entry."""
    if isinstance(value, list) and value:
        value = value[-1]
    if isinstance(value, Tensor) and value.count == 1 and can_decode(value.dtype) and not value.is_absent:
        value = value.values()[0].item()
    if isinstance(value, bool) or not isinstance(value, int | float | str):
        return None
    try:
        return float(value)
    except (ValueError, OverflowError):
        return None
