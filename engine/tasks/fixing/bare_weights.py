"""Brings each of several checkpoints to one bare state dict, with the same names."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from ...base.findings import Finding, Refusal
from ...checks.context import Options
from ...core.architecture import Architecture
from ...core.checkpoint import Checkpoint
from .fixes import Repair, apply_fixes


@contextmanager
def prefix_errors_with(name: str) -> Iterator[None]:
    """Puts a file's name on whatever stops the work."""
    try:
        yield
    except Refusal as refusal:
        raise with_name(refusal, name) from refusal


def with_name(refusal: Refusal, name: str) -> Refusal:
    return type(refusal)(_with_part(finding, name) for finding in refusal.findings)


def _with_part(finding: Finding, name: str) -> Finding:
    return replace(finding, part=f"{name}: {finding.part}" if finding.part else name)


def bare_repair(checkpoint: Checkpoint, target: Architecture | None, options: Options) -> Repair:
    """Applies only the fixes that keep every weight. Quantized weights become floats, whatever else is accepted."""
    options = replace(options, only_faithful=True, weights_only=True, dtype=None, dequantize=True)
    with prefix_errors_with(str(checkpoint.path)):
        return apply_fixes(checkpoint, target, options)
