"""Resolves the text of a failed load_state_dict, which describes the model by how it differs from the checkpoint."""

from ...core.architecture import Architecture
from ...core.checkpoint import Checkpoint
from ...probe.client import Probe
from ..error_text import parse_error
from ..request import TargetRequest
from .kind import TargetKind


def _matches(request: TargetRequest) -> bool:
    return parse_error(request.spec) is not None


def _resolve(request: TargetRequest, probe: Probe, checkpoint: Checkpoint) -> Architecture:
    error = parse_error(request.spec)
    assert error
    return error.against(checkpoint)


_EXAMPLE = 'Error(s) in loading state_dict for Net: Missing key(s) in state_dict: "fc.bias".'
KIND = TargetKind("the text of a load_state_dict error", _EXAMPLE, _matches, _resolve, takes_arguments=False)
