"""Validates the arguments that several functions of the API take."""

import os
from pathlib import Path

from ...engine.base.paths import extended
from ...engine.probe.client import Probe
from ...engine.tasks.validation import as_path, as_text

PathLike = str | os.PathLike[str]


def probe_for(python: PathLike | None) -> Probe:
    return Probe(None if python is None else as_text(python))


def path_of(path: PathLike) -> Path:
    return extended(as_path(path))
