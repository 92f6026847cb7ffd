"""Finds where packages are installed, without importing them."""

from __future__ import annotations

import importlib.util
from typing import Any, Callable

from .unpickling import is_installed


def run(request: dict[str, Any], send: Callable[..., None]) -> dict[str, str]:
    """Returns the file or folder of each package that this interpreter has."""
    places = {}
    for package in filter(is_installed, request["packages"]):
        spec = importlib.util.find_spec(package)
        assert spec
        places[package] = spec.origin or next(iter(spec.submodule_search_locations or ()), "")
    return places
