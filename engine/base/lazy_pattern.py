"""Compiles a regular expression at its first use. Those that go unused would be a tenth of a quick diagnosis's time."""

import re
from typing import TYPE_CHECKING, Any

__all__ = ["lazy_pattern"]


class _LazyPattern:
    """Has the methods of a compiled pattern, but is none: the functions of `re` refuse it, and it is no `match.re`."""

    def __init__(self, text: Any, flags: int = 0) -> None:
        self._arguments = (text, flags)

    def __getattr__(self, name: str) -> Any:
        value = getattr(re.compile(*self._arguments), name)
        setattr(self, name, value)
        return value


if TYPE_CHECKING:
    lazy_pattern = re.compile
else:
    lazy_pattern = _LazyPattern
