"""Finds values for unknown settings with which a constructor gets through at all. The solver then corrects them."""

from __future__ import annotations

import re
from typing import Any, Iterator

from ..user_code.settings import CODE, FILE, RECORD, Settings, leaf
from .trials import Builder, Trial

MOST_REPAIRS = 80
HEAD_COUNT = re.compile(r"(^|_)(n|num)?_?(kv_)?heads?($|_num|_count|_n$)|nheads?$|^(h|nh)$|numheads?$", re.IGNORECASE)
_NOT_A_COUNT = re.compile(r"(dim|d|size|channels|width|per)_head", re.IGNORECASE)
# These settings act only in training, or only choose where the model runs and which weights it starts from.
HARMLESS = re.compile(
    r"dropout|droppath|pdrop|(^|_)(drop|dropping|seed|device|gpu|cuda|verbose|debug|batch_?size|inplace|momentum)($|_)|"
    r"(^|_)(lr|learning_rate|weight_decay|pretrained|progress|checkpointing|use_checkpoint|epochs?)$",
    re.IGNORECASE,
)
_BY_NAME: tuple[tuple[str, Any], ...] = (
    (r"device", "cpu"),
    (r"drop|(^|_)p$", 0.0),
    (r"(^|_)(lr|learning_rate|eps|epsilon|decay)$", 0.001),
    (r"seed|pad(ding)?_?(idx|id|index)", 0),
    (r"^(use|is|has|with|do|no)_|pretrained|bidirectional|^bias$|cuda|verbose", False),
    (r"(hidden|layer|channel|filter|unit|feature)s?_?(sizes|dims|list|units)$|^(dims|sizes|widths|depths)$", [16, 16]),
    (r"shape$", (4, 32, 32)),
    (r"^(act|activation|nonlinearity)(_fn|_layer|_func(tion)?)?$", {CODE: "torch.nn.ReLU", FILE: None}),
    (r"stride|group|dilation|scale|factor|ratio|mult", 1),
    (r"kernel", 3),
    (r"layers?$|depth|blocks?$", 2),
    (r"(path|dir|file|name)$", ""),
)
_OTHER_SIZES: tuple[Any, ...] = (16, [16, 16], {RECORD: "both"}, 1, 64, 256, (3, 32, 32))
_OTHER_KINDS: tuple[Any, ...] = (*_OTHER_SIZES, 0.5, False, "", "ReLU", "relu")


def is_head_count(name: str) -> bool:
    return bool(HEAD_COUNT.search(leaf(name))) and not _NOT_A_COUNT.search(name)


def first_value(name: str, options: dict[str, list[Any]]) -> Any:
    if is_head_count(name):
        return 1  # One head divides every width.
    by_name = (value for pattern, value in _BY_NAME if re.search(pattern, leaf(name), re.IGNORECASE))
    words = [value for value in options.get(leaf(name), ()) if not isinstance(value, (int, float))]
    if words and "device" not in name:
        return words[0]
    sizes = (value for value in reversed(options.get(leaf(name), ())) if type(value) is int and value > 1)
    return next(by_name, next(sizes, 16))


def first_trial(builder: Builder, start: dict[str, Any]) -> Trial:
    """Builds from a start's values. Fields that a settings object turns out to need join `start["unknown"]`."""
    options = builder.candidate["options"]
    unknown = start["unknown"]
    settings = {**{name: first_value(name, options) for name in unknown}, **start["values"]}
    trial = builder.build(settings, start["defaults"])
    for _ in range(MOST_REPAIRS):
        if trial.error is None or isinstance(trial.error, (ImportError, NameError, SyntaxError)):
            break
        lacking = _lacking_field(trial)
        if "." in lacking or (lacking and builder.candidate["takes_any_keyword"]):
            unknown.append(lacking)
            trial = builder.build({**trial.settings, lacking: first_value(lacking, options)}, start["defaults"])
            continue
        attempts = (builder.build(other, start["defaults"]) for other in _other_kinds(builder, trial, start))
        better = next((other for other in attempts if _gets_further(other, trial)), None)
        if better is None:
            break
        trial = better
    return trial


def _lacking_field(trial: Trial) -> str:
    name = trial.usage.lacking
    if not name and isinstance(trial.error, KeyError) and trial.error.args:
        name = str(trial.error.args[0])  # A block may read it from the model's **kwargs.
        return name if name.isidentifier() and name not in (*trial.settings, *map(str, trial.settings.values())) else ""
    is_cause = isinstance(trial.error, (AttributeError, KeyError)) and leaf(name) in str(trial.error)
    return name if is_cause and name not in trial.settings else ""


def _gets_further(new: Trial, old: Trial) -> bool:
    found_field = _lacking_field(new) and new.progress == old.progress
    return new.error is None or new.progress > old.progress or bool(found_field)


def _other_kinds(builder: Builder, trial: Trial, start: dict[str, Any]) -> Iterator[Settings]:
    """Yields other settings to try after a failure. The one that was read last is the likeliest cause."""
    options, unknown = builder.candidate["options"], start["unknown"]
    # A width must often be a multiple of something, and the checkpoint's own sizes are.
    for value in (None, *builder.sizes, *_OTHER_KINDS):
        for name in reversed(unknown[-8:]):
            for other in [value] if value is not None else options.get(leaf(name), ()):
                yield {**trial.settings, name: other}
    for name in unknown:
        yield {**trial.settings, name: None}
    # A head count that was given or stored may not divide the default width.
    stated = (*start["given"], *start["stated"])
    if any(map(is_head_count, stated)):
        sizes = [name for name, value in trial.settings.items() if type(value) is int and name not in stated]
        yield from ({**trial.settings, name: size} for size in builder.sizes for name in sizes[:8])
