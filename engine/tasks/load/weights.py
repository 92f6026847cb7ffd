"""Repairs a checkpoint in memory against a live model, and loads the whole of it or changes nothing."""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from ...base.findings import BadRequest, Refusal, errors_in
from ...base.frameworks import MINDSPORE
from ...checks.context import Options
from ...core.architecture import Architecture
from ...core.checkpoint import Checkpoint
from ...core.scratch import KEEP_FREE
from ...core.tensor import Tensor
from ...edits.base import apply_edits
from ...edits.cast import casts_for
from ...export.destination import Destination
from ...export.exporting import export
from ...export.writers.registry import WRITERS
from ...groups.adapters.keys import is_adapter
from ...probe import live, live_module
from ...probe.client import Probe
from ..fixing.fixes import Repair, apply_fixes
from ..fixing.values import require_sound_values, value_findings
from ..revision import Revision
from .adapter import adapter_changes

CODES = {
    "load-failed": "`load_into` could not fill the model, or the model's own load raised. The message has its error.",
}
BACKUP_ROOM = 3  # times the weights' size: the backup, a file for the model's own load, and a margin


def load_into(model: Any, revision: Revision, options: Options) -> Repair:
    try:
        target = live.architecture_of(model)
    except Exception as error:
        title = f"This {type(model).__name__} gives no state dict"
        raise BadRequest.of("bad-target", title, f"It must be an nn.Module or a MindSpore Cell ({error}).") from error
    checkpoint = revision.replay()
    if target.framework is not MINDSPORE and is_adapter(checkpoint.weights.entries):
        if damage := errors_in(value_findings(checkpoint, options)):
            raise Refusal(damage)
        result, changed = adapter_changes(model, checkpoint, target, options)
        with _undone_on_failure(is_backed_up=True) as undo:
            live_module.back_up(model, undo, target.slots.keys() - changed.keys())
            live_module.fill(model, changed)
        return result
    result = require_sound_values(apply_fixes(checkpoint, target, replace(options, weights_only=True)))
    weights = apply_edits(result.fixed, casts_for(result.fixed, target))
    if target.framework is MINDSPORE:
        _load_cell(model, weights)
    else:
        _load_module(model, weights, target)
    return result


def _load_cell(cell: Any, weights: Checkpoint) -> None:
    is_backed_up = _prepare(weights)
    with _undone_on_failure(is_backed_up) as undo:
        if is_backed_up:
            undo.callback(live.fill_cell, cell, live.cell_values(cell))
        live.fill_cell(cell, {key: tensor for key, tensor in weights.weights.tensors.items() if not tensor.is_made_up})


def _load_module(model: Any, weights: Checkpoint, target: Architecture) -> None:
    """Fills a torch module. It keeps its own values for what the file lacks, unless it was on the meta device."""
    tensors = weights.weights.tensors
    is_backed_up = _prepare(weights)
    with _undone_on_failure(is_backed_up) as undo:
        hollow = live_module.materialise(model, undo)
        if is_backed_up:
            live_module.back_up(model, undo, hollow)
        kept = {key for key, tensor in tensors.items() if tensor.is_made_up and key not in hollow}
        if _is_plain(weights) and live_module.can_fill_in_place(model):
            live_module.fill(model, {key: tensor for key, tensor in tensors.items() if key not in kept})
            return
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
            file = Path(folder, "weights.pt")
            export(weights, WRITERS["torch"], Destination(file, verify=False), target, Probe())
            live_module.load(model, file, kept, undo)


def _prepare(weights: Checkpoint) -> bool:
    """Returns whether the disk has room to back the model up. If not, whatever could refuse does so now."""
    tensors = weights.weights.tensors.values()
    if (
        BACKUP_ROOM * sum(tensor.data.size for tensor in tensors) + KEEP_FREE
        < shutil.disk_usage(tempfile.gettempdir()).free
    ):
        return True
    for tensor in tensors:
        for _ in tensor.data.chunks():  # a cast refuses an overflow as it is read
            pass
    return False


@contextmanager
def _undone_on_failure(is_backed_up: bool) -> Iterator[ExitStack]:
    outcome = "It is as it was." if is_backed_up else "There was no room to back it up, so it may be loaded in part."
    with ExitStack() as undo:
        try:
            yield undo
        except Exception as error:
            if isinstance(error, Refusal) and is_backed_up:
                raise
            detail = f"{type(error).__name__}: {str(error)[:1000]} {outcome}"
            raise Refusal.of("load-failed", "The model could not be loaded", detail) from error
        undo.pop_all()


def _is_plain(checkpoint: Checkpoint) -> bool:
    """Returns whether each entry is a dense tensor that can simply be copied into its place."""
    entries = checkpoint.weights.entries.values()
    return all(isinstance(value, Tensor) and value.dtype.kind not in ("quantized", "packed") for value in entries)
