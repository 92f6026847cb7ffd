"""From options to what the engine's tasks take."""

from argparse import Namespace
from dataclasses import fields
from pathlib import Path

from ...engine.base.findings import BadRequest
from ...engine.base.paths import expanded
from ...engine.checks.context import Options
from ...engine.targets.resolving import TargetRequest, parse_args
from ...engine.tasks import checkpoint_paths
from ...engine.tasks.recipes import parse_inputs
from ...engine.tasks.request import Request, everyday_edits
from .head_start import probe_of


def request_of(arguments: Namespace, spec: str | None = None) -> Request:
    given = vars(arguments)
    specs = [spec] if spec else given.get("arch", [])
    if len(specs) > 1 or (not specs and (given.get("arch_arg") or given.get("arch_config"))):
        raise BadRequest.of("bad-request", "Give --arch once")
    target = TargetRequest(specs[0], parse_args(arguments.arch_arg), arguments.arch_config) if specs else None
    names = [field.name for field in fields(Options)]
    options = Options(**{name: given[name] for name in names if given.get(name) is not None})
    keep, drop, rename, metadata = (given.get(name, []) for name in ("keep", "drop", "rename", "metadata"))
    source_model = None
    if given.get("source_arch"):
        source_model = TargetRequest(arguments.source_arch, parse_args(arguments.source_arch_arg))
    elif given.get("source_arch_arg"):
        raise BadRequest.of("bad-request", "--source-arch-arg needs --source-arch")
    return Request(
        target,
        options,
        probe_of(arguments),
        weights=given.get("weights"),
        recipe=given.get("recipe"),
        recipe_inputs=parse_inputs(given.get("recipe_input", [])),
        edits=everyday_edits(keep, drop, rename, dict(metadata)),
        source_model=source_model,
        model_input=given.get("input"),
    )


def paths_of(arguments: Namespace) -> list[Path]:
    return [path for given in expanded(arguments.paths) for path in checkpoint_paths.checkpoints_in(given)]
