"""Refuses values that no task could use. The command line and the API both pass through here."""

import math
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, get_args

from ..base.findings import BadRequest
from ..checks.context import Choices, Growth
from ..edits.rounding import FLOATS
from .codes import require_known_codes


def require(condition: object, title: str, detail: str = "") -> None:
    if not condition:
        raise BadRequest.of("bad-request", title, detail)


def require_valid(choices: Choices) -> None:
    """Refuses choices that are out of range, or that contradict each other."""
    require(choices.dtype in (None, *FLOATS), f"The dtype must be one of {', '.join(FLOATS)}")
    ways = get_args(Growth)
    require(choices.new_positions in ways, f"New positions must be filled by one of {', '.join(ways)}")
    if choices.extend_positions is None:
        detail = "Also say how many positions the table is to be extended to."
        require("new_positions" not in choices.given(), "There are no new positions to fill", detail)
    else:
        require_count(choices.extend_positions, "The number of positions")
    for name, number in {"strength": choices.strength, "LoRA alpha": choices.lora_alpha}.items():
        require(number is None or _is_finite(number), f"The {name} must be a finite number")
    require(not (choices.quick and choices.deep), "A check cannot be both quick and deep")
    require_known_codes(choices.accept)


def require_count(value: Any, subject: str) -> None:
    is_whole = hasattr(value, "__index__") and not isinstance(value, bool)
    require(is_whole and value >= 1, f"{subject} must be a whole number of at least 1")


def as_text(value: Any) -> str:
    """Returns a path, or a target's name, as text that the system can take."""
    require(isinstance(value, str | os.PathLike), f"A path must be text or a Path, not {type(value).__name__}")
    text = os.fsdecode(value)
    require("\0" not in text, f"The path {text[:200]!r} holds a NUL character")
    return text


def as_path(value: Any) -> Path:
    return Path(as_text(value))


def as_names(names: Any) -> tuple[str, ...]:
    """Returns one name, or any collection of names, as a tuple."""
    is_several = isinstance(names, Iterable) and not isinstance(names, str)
    listed = tuple(names) if is_several else (names,)
    for name in listed:
        require(isinstance(name, str), f"A name must be text, not {type(name).__name__}")
    return listed


def as_texts(mapping: Mapping[str, str] | Iterable[tuple[str, str]] | None) -> list[tuple[str, str]]:
    """Returns the entries of a mapping of text to text, in their order."""
    entries = list(mapping.items() if isinstance(mapping, Mapping) else mapping or ())
    for entry in entries:
        require(len(as_names(entry)) == 2, f"{entry!r} is not a name with its value")
    return entries


def as_model_arguments(arguments: Mapping[str, Any] | None) -> dict[str, Any]:
    """Returns a model's arguments as plain data, since the model is built in another process."""
    require(isinstance(arguments or {}, Mapping), "A model's arguments must be a dict of names and values")
    plain = {}
    for name, value in (arguments or {}).items():
        plain[name] = os.fspath(value) if isinstance(value, os.PathLike) else value
        require(
            isinstance(name, str) and _is_plain(plain[name]),
            f"The model's argument {name} is not plain data",
            "Give numbers, text, lists, tuples or dicts. To pass a class or an object, "
            "write a function that builds the model, and name that function as the target.",
        )
    return plain


def _is_finite(number: Any) -> bool:
    return hasattr(number, "__float__") and math.isfinite(number)


def _is_plain(value: Any) -> bool:
    if isinstance(value, dict):
        return all(map(_is_plain, value.items()))
    if isinstance(value, list | tuple | set):
        return all(map(_is_plain, value))
    return value is None or isinstance(value, int | float | str)
