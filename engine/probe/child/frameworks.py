"""Lists the frameworks that this interpreter has, without importing them."""

from __future__ import annotations

import contextlib
import platform
from importlib import metadata
from typing import Any, Callable


def run(request: dict[str, Any], send: Callable[..., None]) -> dict[str, str]:
    versions = {"python": platform.python_version()}
    for name in ("torch", "mindspore", "torchvision", "timm", "transformers"):
        with contextlib.suppress(metadata.PackageNotFoundError):
            versions[name] = metadata.version(name)
    return versions
