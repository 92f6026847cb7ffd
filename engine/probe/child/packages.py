"""Says which of some top-level packages this interpreter lacks, without importing any of them."""

from __future__ import annotations

from importlib.util import find_spec
from typing import Any, Callable


def run(request: dict[str, Any], send: Callable[..., None]) -> list[str]:
    return [name for name in request["names"] if find_spec(name.partition(".")[0]) is None]
