"""Spells plain values as Python source. Text always goes through repr, so that it stays data."""

from __future__ import annotations

import keyword
import math
from typing import Any, Callable


class NoLiteral(Exception):
    """The value is an object, which no literal can stand for."""


def refuse(value: Any) -> str:
    raise NoLiteral(type(value).__name__)


def literal(value: Any, spell_other: Callable[[Any], str] = refuse) -> str:
    """Returns source text for a value. `spell_other` is asked for anything that is not plain data."""
    kind = type(value)
    if kind is float and not math.isfinite(value):
        return f'float("{value}")'
    if value is None or kind in (bool, int, float, str, bytes):
        return repr(value)
    if kind is dict:
        entries = [f"{literal(key, spell_other)}: {literal(item, spell_other)}" for key, item in value.items()]
        return "{" + ", ".join(entries) + "}"
    if kind not in (list, tuple, set):
        return spell_other(value)
    items = [literal(item, spell_other) for item in value]
    if kind is list:
        return f"[{', '.join(items)}]"
    if kind is tuple:
        return f"({items[0]},)" if len(items) == 1 else f"({', '.join(items)})"
    return "{" + ", ".join(sorted(items)) + "}" if items else "set()"


def is_plain_name(name: Any) -> bool:
    """Tells whether a name can stand in source as it is. Python would normalise one that is not ASCII."""
    is_identifier = isinstance(name, str) and name.isascii() and name.isidentifier()
    return is_identifier and not keyword.iskeyword(name) and not name.startswith("__")
