"""From the text of a target, such as timm:resnet50 or model.py:Net, to an Architecture."""

import ast
import codecs
import difflib
import json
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
from ..formats.opening import open_checkpoint
from ..matching.plan import has_real_order
from ..probe.client import Probe
from ..probe.runner import ProbeFailed
from . import catalogue
from .error_text import parse_error

CODES = {
    "bad-target": "The target is unknown, or its code raised, hung or needs arguments. The message has its own error.",
}
LIBRARIES = ("torchvision", "timm", "transformers")
LONGEST_TEXT = 32 << 20


@dataclass(frozen=True)
class TargetRequest:
    spec: str
    args: Mapping[str, Any] = field(default_factory=dict)
    config: Path | None = None

    @property
    def files(self) -> list[Path]:
        return [Path(self.spec), Path(self.spec.rpartition(":")[0]), *([self.config] if self.config else [])]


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
    """`checkpoint` is needed only by an error text, which describes the model by its difference from that file."""
    spec = request.spec
    owner, _, name = spec.rpartition(":")
    if owner in LIBRARIES:
        config = _json(request.config) if request.config else {}
        return _from_library(owner, name, dict(request.args), config, probe)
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
        name = next(iter(config.get("architectures") or ["AutoModel"]))
        return _from_library("transformers", str(name), dict(request.args), config, probe)
    try:
        return from_checkpoint(open_checkpoint(path))
    except Refusal as refusal:
        if path.is_file() and path.stat().st_size < LONGEST_TEXT and (error := parse_error(_text(path))):
            return error.against(checkpoint)
        raise _bad(f"{path.name} is neither a checkpoint nor a load_state_dict error", str(refusal)) from refusal


def from_checkpoint(checkpoint: Checkpoint) -> Architecture:
    if not checkpoint.weight_sets:
        raise Refusal.of("not-a-checkpoint", "It holds no weights")
    weights = checkpoint.weights
    dtypes = {key: tensor.dtype.name for key, tensor in weights.tensors.items()}
    shared: dict[object, list[str]] = {}
    for key, tensor in weights.tensors.items():
        if tensor.count:
            shared.setdefault((tensor.data, tensor.shape), []).append(key)
    return Architecture(
        checkpoint.path.name,
        {key: Slot(shape, dtypes.get(key)) for key, shape in weights.shapes.items()},
        checkpoint.framework if checkpoint.framework.has_models else TORCH,
        ties=tuple(tuple(keys) for keys in shared.values() if len(keys) > 1),
        ordered=checkpoint.ordered and has_real_order(weights.shapes, dtypes),
        config=checkpoint.config or {},
    )


def _from_library(library: str, name: str, args: dict[str, Any], config: dict[str, Any], probe: Probe) -> Architecture:
    spec = f"{library}:{name}"
    build = {"library": library, "name": name, "args": args, "config": config}
    template = catalogue.find(spec if library != "timm" else spec.partition(".")[0])
    # A timm tag, as in resnet50.a1_in1k, and a config can each change the layout in ways that only the library knows.
    sure = not config and "." not in name
    settings = {key: value for key, value in config.items() if template and key in template.base and value is not None}
    if template and "id2label" in config and "num_labels" in template.base:
        settings["num_labels"] = len(config["id2label"])
    layout = template.layout(settings | args) if template else None
    if layout and sure:
        return Architecture.from_layout(spec, layout, build)
    try:
        return _built(spec, build, probe)
    except BadRequest as refusal:
        if layout and isinstance(cause := refusal.__cause__, ProbeFailed) and cause.absent in ("torch", library):
            ties = layout["ties"] if config.get("tie_word_embeddings", True) else []
            return Architecture.from_layout(spec, layout | {"config": layout["config"] | config, "ties": ties}, build)
        if not template and (close := difflib.get_close_matches(spec, catalogue.specs(), 3, 0.8)):
            raise _bad(
                refusal.findings[0].title, f"{refusal.findings[0].detail} Did you mean {short_list(close)}?"
            ) from None
        raise


def _built(name: str, build: dict[str, Any], probe: Probe) -> Architecture:
    report(f"Building {name}")
    try:
        return Architecture.from_layout(name, probe.run("layout", {"target": build}, probe.timeout), build)
    except ProbeFailed as failure:
        advice = ""
        if failure.absent:
            advice = " Choose an interpreter that has it (--python)."
        elif "required" in str(failure) and "argument" in str(failure):
            advice = " Pass each as name=value (--arch-arg)."
        raise _bad(f"{name} could not be built", f"{str(failure).rstrip('.')}.{advice}") from failure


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
