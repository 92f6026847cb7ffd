"""Defines what a kind of target says about itself."""

from collections.abc import Callable

from ...base.frozen import frozen
from ...core.architecture import Architecture
from ...core.checkpoint import Checkpoint
from ...probe.client import Probe
from ..request import TargetRequest


@frozen()
class TargetKind:
    title: str  # This completes the sentence "A target can be …".
    example: str
    matches: Callable[[TargetRequest], bool]  # It must be quick, and must run no code.
    resolve: Callable[[TargetRequest, Probe, Checkpoint], Architecture]
    takes_arguments: bool  # Without this, arguments and a config are refused instead of being ignored.
