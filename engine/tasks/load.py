"""Repairs a checkpoint in memory against a live model, and loads it."""

import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Any

from ..base.findings import Refusal
from ..base.frameworks import MINDSPORE
from ..checks.context import Options
from ..checks.values import broken_checksums
from ..core.architecture import Architecture
from ..core.checkpoint import Checkpoint
from ..core.tensor import Tensor
from ..edits.base import apply_edits
from ..edits.cast import casts_for
from ..export.exporting import Destination, export
from ..export.writers.registry import WRITERS
from ..probe import live
from ..probe.client import Probe
from .repair import Repair, apply_fixes
from .revision import Revision


def load_into(model: Any, revision: Revision, options: Options) -> Repair:
    target = live.architecture_of(model)
    result = apply_fixes(revision.replay(), target, replace(options, weights_only=True))
    _fill(model, result.fixed, target)
    return result


def _fill(model: Any, fixed: Checkpoint, target: Architecture) -> None:
    """Whatever could refuse does so before the first value is copied. The model keeps its own untrained tensors."""
    if damage := list(broken_checksums(fixed)):
        raise Refusal(damage)
    casts = casts_for(fixed, target)
    fixed = apply_edits(fixed, casts)
    for key in (key for cast in casts for key in cast.keys or ()):
        for _ in fixed.weights.tensors[key].data.chunks():  # a cast refuses an overflow as it is read
            pass
    tensors = {key: tensor for key, tensor in fixed.weights.tensors.items() if not tensor.is_made_up}
    if target.framework is MINDSPORE:
        live.fill_cell(model, tensors)
    elif _is_plain(fixed) and live.can_fill_in_place(model):
        live.fill_module(model, tensors)
    else:
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
            file = Path(folder, "weights.pt")
            export(fixed, WRITERS["torch"], Destination(file, verify=False), target, Probe())
            live.load_module(model, file, target)


def _is_plain(checkpoint: Checkpoint) -> bool:
    """Whether each entry is a dense tensor that can simply be copied into its place."""
    entries = checkpoint.weights.entries.values()
    return all(isinstance(value, Tensor) and value.dtype.kind not in ("quantized", "packed") for value in entries)
