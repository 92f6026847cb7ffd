"""The model that a checkpoint was made for, and its weights as they were before any conversion."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import takewhile
from typing import Any, cast

from ..base.edit import Edit
from ..checks.context import Options
from ..checks.diagnosis import diagnose, edits_of
from ..core.architecture import Architecture
from ..core.checkpoint import Checkpoint
from ..core.names import PRIVATE_WRAPPERS, without
from ..core.package import class_named
from ..core.tensor import Tensor
from ..edits.base import apply_edits
from ..edits.cast import Cast
from ..edits.keys import Rename, RenamePattern
from ..targets.identify import identify
from ..targets.resolving import TargetRequest
from .revision import Revision

# Recipe steps, by what they do to a model.
_REARRANGING = {"transpose", "reshape", "fuse", "split", "regroup", "offset", "adopt-torch-layout"}
_ALTERING = {"drop", "select", "tie", "initialise", "supply", "resize", "resample-grid", "adapt-channels"}
_ROUNDING = {"cast", "dequantize"}
# With any other argument changed, settings that leave no trace in the weights may have changed too.
_HARMLESS_ARGUMENTS = {"num_classes", "num_labels", "in_chans"}


def known_source(revision: Revision) -> TargetRequest | None:
    """The source's own config, or else the one model of the catalogue that its weights fit."""
    source = revision.source
    config = (source.path if source.path.is_dir() else source.path.parent) / "config.json"
    if source.config and class_named(source.config) and config.is_file():
        return None if "auto_map" in source.config else TargetRequest(str(config))
    best = [candidate for candidate in identify(source.weights.shapes) if candidate.rank == 1]
    if len(best) != 1 or not best[0].changed.keys() <= _HARMLESS_ARGUMENTS:
        return None
    # A config of transformers has many settings that shapes do not show.
    return None if best[0].arch.startswith("transformers:") else TargetRequest(best[0].arch, best[0].changed)


def converts(edit: Edit) -> bool:
    """Whether it may give a layer the wrong values. Adding or removing a prefix cannot."""
    if isinstance(edit, Rename):
        return not all(_differ_in_prefix(old, new) for old, new in edit.names.items())
    if isinstance(edit, RenamePattern):
        return bool(edit.old and edit.new)
    return edit.op in _REARRANGING


def _differ_in_prefix(old: str, new: str) -> bool:
    wrappers = PRIVATE_WRAPPERS | {"module"}
    shorter, longer = sorted((without(old, wrappers), without(new, wrappers)), key=len)
    return f".{longer}".endswith(f".{shorter}")


def _keeps_the_model(edit: Edit) -> bool:
    return not converts(edit) and edit.op not in _ALTERING


def unrounded(source: Checkpoint, edits: Iterable[Edit]) -> Checkpoint:
    """After the edits, but with float32 for any width that they cast to. Rounding is no fault of a conversion."""
    widened = [replace(cast(Any, edit), dtype="float32") if edit.op in _ROUNDING else edit for edit in edits]
    return apply_edits(source, widened)


def source_weights(source: Checkpoint, edits: Sequence[Edit], model: Architecture) -> Checkpoint:
    """The file after those first edits that any use of it needs, with the prefix that the source model has."""
    needed = list(takewhile(_keeps_the_model, edits))
    while needed and isinstance(needed[-1], Rename | RenamePattern | Cast):  # those prefixes are the target's
        needed.pop()
    checkpoint = unrounded(source, needed)
    safe = edits_of(diagnose(checkpoint, model, Options()).safe)
    return apply_edits(checkpoint, takewhile(_keeps_the_model, safe))


def float_tensors(checkpoint: Checkpoint) -> dict[str, Tensor]:
    """The weights in focus, with every float 32 bits wide."""
    tensors = apply_edits(checkpoint, [Cast("float32")]).weights.tensors
    return {key: tensor for key, tensor in tensors.items() if not tensor.is_absent}
