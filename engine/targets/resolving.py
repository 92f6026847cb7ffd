"""From the text of a target, such as timm:resnet50 or model.py:Net, to an Architecture."""

import ast
import codecs
import difflib
import json
import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ..base.findings import BadRequest, Refusal
from ..base.frameworks import TORCH
from ..base.progress import report
from ..base.wording import short_list
from ..core.architecture import Architecture, Slot
from ..core.checkpoint import Checkpoint
from ..core.package import DIFFUSERS, PEFT, TRANSFORMERS, Pretrained, class_named, library_of
from ..formats.opening import open_checkpoint
from ..probe.client import Probe
from ..probe.runner import ProbeFailed
from . import catalogue
from .error_text import parse_error
from .from_config import Configured, from_catalogue, from_library

CODES = {
    "bad-target": "The target is unknown, or its code raised, hung or needs arguments. The message has its own error.",
}
LIBRARIES = ("torchvision", "timm", "transformers", "diffusers")
_OF_ANY_LENGTH = ".quant_state.bitsandbytes__"  # JSON, kept as a tensor of bytes
LONGEST_TEXT = 32 << 20


@dataclass(frozen=True)
class TargetRequest:
    spec: str
    args: Mapping[str, Any] = field(default_factory=dict)
    config: Path | None = None

    @property
    def files(self) -> list[Path]:
        files = [Path(self.spec), Path(self.spec.rpartition(":")[0])]
        if self.config:
            files.append(self.config)
        if os.path.isdir(self.spec):
            files += Path(self.spec).iterdir()
        return files


def parse_args(pairs: Iterable[str]) -> dict[str, Any]:
    """From texts such as num_classes=7. A value that is no Python literal is text."""
    args = {}
    for pair in pairs:
        name, equals, text = pair.partition("=")
        if not equals or not name.strip().isidentifier():
            raise _bad(f"{pair} is not of the form name=value")
        try:
            args[name.strip()] = ast.literal_eval(text.capitalize() if text in ("true", "false") else text)
        except (ValueError, SyntaxError):
            args[name.strip()] = text
    return args


def resolve(request: TargetRequest, probe: Probe, checkpoint: Checkpoint) -> Architecture:
    """An error text describes the model by its difference from `checkpoint`, and a folder may lend its config."""
    spec = request.spec
    owner, _, name = spec.rpartition(":")
    if owner in LIBRARIES:
        config = _json(request.config) if request.config else {}
        return _from_library(owner, name, dict(request.args), config, probe, checkpoint)
    if error := parse_error(spec):
        return error.against(checkpoint)
    if owner.endswith(".py"):
        if not Path(owner).is_file():
            raise _bad(f"There is no file {owner}")
        build = {"library": str(Path(owner).absolute()), "name": name, "args": dict(request.args)}
        return _built(f"{Path(owner).name}:{name}", build, probe)
    return _from_path(request, probe, checkpoint)


def _from_path(request: TargetRequest, probe: Probe, checkpoint: Checkpoint) -> Architecture:
    path = Path(request.spec)
    if "\n" in request.spec or len(request.spec) > 1000 or not path.exists():
        close = difflib.get_close_matches(request.spec, catalogue.specs(), 3, 0.5)
        kinds = "Give library:name, model.py:Name, a config.json, a checkpoint or a load_state_dict error."
        raise _bad(f"{request.spec[:200]} is no architecture", f"Did you mean {short_list(close)}?" if close else kinds)
    if path.suffix == ".py":
        raise _bad(f"Name the class or function too, as in {path.name}:Net")
    if path.suffix.lower() == ".json" and ".index." not in path.name:
        config = _json(path)
        if library_of(config) is PEFT:
            raise _bad(
                f"{path.name} describes an adapter, not a model", "Give the adapter's folder, or its base model."
            )
        model = Configured(class_named(config) or "AutoModel", config, dict(request.args))
        return _from_config(model, probe, checkpoint)
    try:
        return from_checkpoint(open_checkpoint(path))
    except Refusal as refusal:
        is_short = path.is_file() and path.stat().st_size < LONGEST_TEXT
        error = parse_error(_text(path)) if is_short else None
        if error:
            return error.against(checkpoint)
        raise _bad(f"{path.name} is neither a checkpoint nor a load_state_dict error", str(refusal)) from refusal


def from_checkpoint(checkpoint: Checkpoint) -> Architecture:
    from ..matching.ordering import has_real_order

    if not checkpoint.weight_sets:
        raise Refusal.of("not-a-checkpoint", "It holds no weights")
    weights, package = checkpoint.weights, checkpoint.package
    dtypes = {key: tensor.dtype.name for key, tensor in weights.tensors.items()}
    shared: dict[object, list[str]] = {}
    for key, tensor in weights.tensors.items():
        if tensor.count:
            shared.setdefault((tensor.data, tensor.shape), []).append(key)
    return Architecture(
        checkpoint.path.name,
        {key: Slot(None if _OF_ANY_LENGTH in key else shape, dtypes.get(key)) for key, shape in weights.shapes.items()},
        checkpoint.framework if checkpoint.framework.has_models else TORCH,
        ties=tuple(tuple(keys) for keys in shared.values() if len(keys) > 1),
        ordered=checkpoint.ordered and has_real_order(weights.shapes, dtypes),
        config=checkpoint.config or {},
        source=checkpoint,
        pretrained=Pretrained(package.config, package) if package and package.config else None,
    )


def _from_library(
    library: str, name: str, args: dict[str, Any], config: dict[str, Any], probe: Probe, checkpoint: Checkpoint
) -> Architecture:
    config = config or _config_of_source(library, name, checkpoint)
    if library == DIFFUSERS.name:
        return _from_config(Configured(name, {**config, "_class_name": name}, args), probe, checkpoint)
    if config and library == library_of(config).name:
        return _from_config(Configured(name, config, args), probe, checkpoint)
    if library == TRANSFORMERS.name:
        model = Configured(name, {}, args)
        known, unknown_settings = from_catalogue(model)
        return known if known and not unknown_settings else _from_config(model, probe, checkpoint)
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
    """As with `from_pretrained`, a class of the folder's own family takes its sizes from the folder's config."""
    config = dict(checkpoint.package.config) if checkpoint.package else {}
    if library != library_of(config).name:
        return {}
    if library == TRANSFORMERS.name:
        rules = catalogue.loading_rules(name)
        is_of_family = name.startswith("AutoModel") or (rules and rules["model_type"] == config.get("model_type"))
        if is_of_family:
            return config
    return config if class_named(config) == name else {}


def _from_config(model: Configured, probe: Probe, checkpoint: Checkpoint) -> Architecture:
    """A config can change the layout in ways that only the library knows, so the catalogue comes second."""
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


def _built(name: str, build: dict[str, Any], probe: Probe) -> Architecture:
    report(f"Building {name}")
    try:
        return Architecture.from_layout(name, probe.run("layout", {"target": build}, probe.timeout), build)
    except ProbeFailed as failure:
        raise _unbuilt(name, failure) from failure


def _unbuilt(spec: str, failure: ProbeFailed) -> Refusal:
    detail = f"{str(failure).rstrip('.')}."
    hint = ""
    if failure.absent:
        detail += " Choose an interpreter that has it."
        hint = "Name it with --python."
    elif "required" in detail and "argument" in detail:
        detail += " Pass each as name=value."
        hint = "Use --arch-arg."
    if spec.partition(":")[0] in LIBRARIES and not catalogue.find(spec.partition(".")[0]):
        close = difflib.get_close_matches(spec, catalogue.specs(), 3, 0.8)
        if close:
            detail += f" Did you mean {short_list(close)}?"
    return BadRequest.of("bad-target", f"{spec} could not be built", detail, hint=hint)


def _json(path: Path) -> dict[str, Any]:
    try:
        config = json.loads(path.read_bytes())
    except (OSError, ValueError, RecursionError) as error:
        raise _bad(f"{path.name} is not readable JSON", f"{error}.") from error
    if not isinstance(config, dict):
        raise _bad(f"{path.name} is not a model's config")
    return config


def _text(path: Path) -> str:
    data = path.read_bytes()
    # PowerShell redirects errors as UTF-16.
    return data.decode("utf-16" if data.startswith((codecs.BOM_LE, codecs.BOM_BE)) else "utf-8-sig", "replace")


def _bad(title: str, detail: str = "") -> Refusal:
    return BadRequest.of("bad-target", title, detail)
