"""Resolves the user's own code: a folder, a file or a notebook, with or without the name of a class."""

import json
from contextlib import suppress
from pathlib import Path

from ...core.architecture import Architecture
from ...core.checkpoint import Checkpoint
from ...core.package import PEFT, TRANSFORMERS, class_named
from ...probe.child.user_code.imports import project_files
from ...probe.child.user_code.sources import SUFFIXES
from ...probe.client import Probe
from ..request import TargetRequest
from .kind import TargetKind


def holds_code(path: Path) -> bool:
    """Returns whether the path is a source file, or a folder with source files that is not a published model."""
    if not path.is_dir():
        return path.suffix in SUFFIXES
    return not _is_published(path) and any(project_files(str(path), SUFFIXES))


def _is_published(folder: Path) -> bool:
    """Returns whether a library loads this folder. Its code then came with a download, and is never run."""
    if (folder / "model_index.json").exists() or (folder / PEFT.config_file).exists():
        return True
    with suppress(OSError, ValueError, RecursionError):
        config = json.loads((folder / TRANSFORMERS.config_file).read_bytes())
        return isinstance(config, dict) and bool(class_named(config) or config.keys() & {"model_type", "auto_map"})
    return False


def _matches(request: TargetRequest) -> bool:
    path = request.path
    return holds_code(path) if path else request.spec.rpartition(":")[0].endswith(SUFFIXES)


def _resolve(request: TargetRequest, probe: Probe, checkpoint: Checkpoint) -> Architecture:
    from ..code.search import find_model  # Other targets need not wait for these imports.

    args = {name: value for name, value in request.args.items() if name not in request.assumed}
    return find_model(request.spec, args, request.config, checkpoint, probe, solve=request.search, root=request.root)


KIND = TargetKind("your own code", "model.py:Net", _matches, _resolve, takes_arguments=True)
