"""Resolves another checkpoint, whose layout the weights should have, or a file with a load_state_dict error."""

import codecs
from pathlib import Path

from ...base.findings import Refusal
from ...base.frameworks import TORCH
from ...core.architecture import Architecture, Slot
from ...core.checkpoint import Checkpoint
from ...core.package import Pretrained
from ...formats.opening import open_checkpoint
from ...probe.client import Probe
from ..error_text import parse_error
from ..request import TargetRequest, bad_target
from .kind import TargetKind

LONGEST_TEXT = 32 << 20
_OF_ANY_LENGTH = ".quant_state.bitsandbytes__"  # Such a key holds JSON as a tensor of bytes.


def _resolve(request: TargetRequest, probe: Probe, checkpoint: Checkpoint) -> Architecture:
    path = Path(request.spec)
    try:
        return from_checkpoint(open_checkpoint(path))
    except Refusal as refusal:
        is_short = path.is_file() and path.stat().st_size < LONGEST_TEXT
        error = parse_error(_text(path)) if is_short else None
        if error:
            return error.against(checkpoint)
        raise bad_target(f"{path.name} is neither a checkpoint nor a load_state_dict error", str(refusal)) from refusal


def from_checkpoint(checkpoint: Checkpoint) -> Architecture:
    from ...matching.ordering import has_real_order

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


def _text(path: Path) -> str:
    data = path.read_bytes()
    # PowerShell redirects errors as UTF-16.
    return data.decode("utf-16" if data.startswith((codecs.BOM_LE, codecs.BOM_BE)) else "utf-8-sig", "replace")


KIND = TargetKind(
    "another checkpoint", "base.safetensors", lambda request: request.path is not None, _resolve, takes_arguments=False
)
