"""Resolves the name of a model of torchvision, timm, transformers or diffusers."""

import difflib
import json
from pathlib import Path
from typing import Any

from ...base.findings import Refusal
from ...base.progress import report
from ...base.wording import short_list
from ...core.architecture import Architecture
from ...core.checkpoint import Checkpoint
from ...core.package import DIFFUSERS, TRANSFORMERS, class_named, library_of
from ...probe.client import Probe
from ...probe.runner import ProbeFailed
from .. import catalogue
from ..from_config import Configured, from_catalogue, from_library
from ..request import TargetRequest, bad_target, unbuilt
from .kind import TargetKind

LIBRARIES = ("torchvision", "timm", "transformers", "diffusers")


def _matches(request: TargetRequest) -> bool:
    return request.spec.rpartition(":")[0] in LIBRARIES


def _resolve(request: TargetRequest, probe: Probe, checkpoint: Checkpoint) -> Architecture:
    library, _, name = request.spec.rpartition(":")
    config = read_config(request.config) if request.config else {}
    return _from_library(library, name, dict(request.args), config, probe, checkpoint)


def _from_library(
    library: str, name: str, args: dict[str, Any], config: dict[str, Any], probe: Probe, checkpoint: Checkpoint
) -> Architecture:
    config = config or _config_of_source(library, name, checkpoint)
    if library == DIFFUSERS.name:
        return from_config(Configured(name, {**config, "_class_name": name}, args), probe, checkpoint)
    if config and library == library_of(config).name:
        return from_config(Configured(name, config, args), probe, checkpoint)
    if library == TRANSFORMERS.name:
        model = Configured(name, {}, args)
        known, unknown_settings = from_catalogue(model)
        return known if known and not unknown_settings else from_config(model, probe, checkpoint)
    spec = f"{library}:{name}"
    build = {"library": library, "name": name, "args": args, "config": {}}
    template = catalogue.find(spec.partition(".")[0])
    layout = template.layout(args) if template else None
    # A timm tag, as in resnet50.a1_in1k, can change the layout in ways that only the library knows.
    if layout and "." not in name:
        return Architecture.from_layout(spec, layout, build)
    report(f"Building {spec}")
    try:
        return Architecture.from_layout(spec, probe.run("layout", {"target": build}, probe.timeout), build)
    except ProbeFailed as failure:
        if layout and failure.absent in ("torch", library):
            return Architecture.from_layout(spec, layout, build)
        raise _unbuilt(spec, failure) from failure


def _config_of_source(library: str, name: str, checkpoint: Checkpoint) -> dict[str, Any]:
    """Returns the folder's config for a class of its own family, which `from_pretrained` would use too."""
    config = dict(checkpoint.package.config) if checkpoint.package else {}
    if library != library_of(config).name:
        return {}
    if library == TRANSFORMERS.name:
        rules = catalogue.loading_rules(name)
        is_of_family = name.startswith("AutoModel") or (rules and rules["model_type"] == config.get("model_type"))
        if is_of_family:
            return config
    return config if class_named(config) == name else {}


def from_config(model: Configured, probe: Probe, checkpoint: Checkpoint) -> Architecture:
    """Builds a config's model with its library, which alone knows every setting.

    The catalogue serves if that is absent.
    """
    try:
        (answer,) = from_library([(model, checkpoint)], probe)
        if "layout" in answer:
            return model.architecture(answer["layout"], answer["rules"])
        failure = ProbeFailed(answer.get("unknown") or answer["refused"], answer.get("absent"))
    except ProbeFailed as error:
        failure = error
    known, _ = from_catalogue(model)
    if known and failure.absent:
        return known
    raise _unbuilt(model.spec, failure) from failure


def _unbuilt(spec: str, failure: ProbeFailed) -> Refusal:
    is_known = catalogue.find(spec.partition(".")[0])
    close = [] if is_known else difflib.get_close_matches(spec, catalogue.specs(), 3, 0.8)
    return unbuilt(spec, failure, f"Did you mean {short_list(close)}?" if close else "")


def read_config(path: Path) -> dict[str, Any]:
    try:
        config = json.loads(path.read_bytes())
    except (OSError, ValueError, RecursionError) as error:
        raise bad_target(f"{path.name} is not readable JSON", f"{error}.") from error
    if not isinstance(config, dict):
        raise bad_target(f"{path.name} is not a model's config")
    return config


KIND = TargetKind("a library's model", "timm:resnet50", _matches, _resolve, takes_arguments=True)
