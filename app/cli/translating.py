"""Turns the command line's options into the engine's request."""

from argparse import Namespace
from dataclasses import fields
from pathlib import Path

from ...engine.base.paths import expanded
from ...engine.checks.context import Choices
from ...engine.targets.request import parse_args
from ...engine.tasks import checkpoint_paths
from ...engine.tasks.recipes import parse_inputs
from ...engine.tasks.request import Request
from ...engine.tasks.validation import require
from .head_start import probe_of

# Beside the fields of Choices, these options reach the request under their own names.
_PASSED_ON = ("arch_config", "source_arch", "input", "weights", "recipe", "keep", "drop", "rename", "metadata")


def request_of(arguments: Namespace, spec: str | None = None) -> Request:
    """Returns the request. `spec` is the target, for a command that takes another --arch for each file."""
    given = vars(arguments)
    specs = [spec] if spec else given.get("arch", [])
    require(len(specs) <= 1, "Give --arch once")
    names = (*_PASSED_ON, *(field.name for field in fields(Choices)))
    return Request.of(
        probe_of(arguments),
        arch=specs[0] if specs else None,
        arch_args=parse_args(given.get("arch_arg", [])),
        source_arch_args=parse_args(given.get("source_arch_arg", [])),
        recipe_inputs=parse_inputs(given.get("recipe_input", [])),
        **{name: given[name] for name in names if given.get(name) is not None},
    )


def paths_of(arguments: Namespace) -> list[Path]:
    return [path for given in expanded(arguments.paths) for path in checkpoint_paths.checkpoints_in(given)]
