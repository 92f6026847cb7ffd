"""Runs a portable program's snippet, and compares the program with the outputs that the model gave."""

from __future__ import annotations

import importlib
from typing import Any, Callable

from .cases import compare, load_cases


def run(request: dict[str, Any], send: Callable[..., None]) -> dict[str, Any]:
    form = importlib.import_module(f".{request['module']}", __package__)
    names: dict[str, Any] = {}
    exec(request["snippet"], names)
    cases, keywords = load_cases(request["cases"])
    agreement = compare(lambda inputs: form.call(names["model"], inputs, keywords), cases)
    return {"error": agreement.error, "batches": sorted({case.batch for case in cases})}
