"""Resolves a config.json to the model that it describes."""

from pathlib import Path

from ...core.architecture import Architecture
from ...core.checkpoint import Checkpoint
from ...core.package import PEFT, class_named, library_of
from ...probe.client import Probe
from ..from_config import Configured
from ..request import TargetRequest, bad_target
from .kind import TargetKind
from .library import from_config, read_config


def _matches(request: TargetRequest) -> bool:
    path = request.path
    return path is not None and path.suffix.lower() == ".json" and ".index." not in path.name


def _resolve(request: TargetRequest, probe: Probe, checkpoint: Checkpoint) -> Architecture:
    path = Path(request.spec)
    config = read_config(path)
    if library_of(config) is PEFT:
        advice = "Give the adapter's folder, or its base model."
        raise bad_target(f"{path.name} describes an adapter, not a model", advice)
    return from_config(Configured(class_named(config) or "AutoModel", config, dict(request.args)), probe, checkpoint)


KIND = TargetKind("a model's config", "config.json", _matches, _resolve, takes_arguments=True)
