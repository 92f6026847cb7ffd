"""Keeps exports out of the Hugging Face cache, which names its files by their hashes and shares them by links."""

import os
from pathlib import Path

from ..base.findings import BadRequest
from ..base.paths import extended, real_path


def hub_repository(path: Path) -> Path | None:
    """Returns the cache's folder for one repository, if the path lies in one."""
    resolved = real_path(path.parent) / path.name
    for folder in (resolved, *resolved.parents, *real_path(path).parents):
        if folder.name.startswith("models--") and os.path.isdir(extended(folder / "snapshots")):
            return extended(folder)
    return None


def require_outside_cache(out: Path) -> None:
    if hub_repository(out):
        detail = "Its files are shared, and a download may replace them. Choose a place outside it."
        raise BadRequest.of("cannot-write", f"{out} lies in the Hugging Face cache", detail)
