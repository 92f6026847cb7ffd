"""Finds the model that a checkpoint was made for, and gives its weights as they were before any conversion."""

from collections.abc import Iterable, Sequence
from itertools import takewhile

from ...base.edit import Edit, Effect
from ...checks.context import Options
from ...checks.diagnosis import diagnose, edits_of
from ...core.architecture import Architecture
from ...core.checkpoint import Checkpoint
from ...core.package import class_named
from ...core.tensor import Tensor
from ...edits.base import apply_edits
from ...edits.cast import Cast
from ...edits.groups import Fold, Reparametrize
from ...edits.keys import Rename, RenamePattern
from ...groups.discovery import groups_of_target
from ...targets.identify import identify
from ...targets.resolving import TargetRequest
from ..revision import Revision

# With any other argument changed, settings that leave no trace in the weights may have changed too.
_HARMLESS_ARGUMENTS = {"num_classes", "num_labels", "in_chans"}


def known_source(revision: Revision) -> TargetRequest | None:
    """Returns the model of the source's own config, or else the one model of the catalogue that its weights fit."""
    source = revision.source
    config = (source.path if source.path.is_dir() else source.path.parent) / "config.json"
    if source.config and class_named(source.config) and config.is_file():
        return None if "auto_map" in source.config else TargetRequest(str(config))
    best = [candidate for candidate in identify(source.weights.shapes) if candidate.rank == 1]
    if len(best) != 1 or not best[0].changed.keys() <= _HARMLESS_ARGUMENTS:
        return None
    # A config of transformers has many settings that shapes do not show.
    return None if best[0].arch.startswith("transformers:") else TargetRequest(best[0].arch, best[0].changed)


def keeps_the_model(edit: Edit) -> bool:
    """Returns whether the weights still belong to the source model after this edit."""
    return edit.effect in (Effect.KEEPS, Effect.CHOOSES, Effect.CHANGES_PREFIX, Effect.COMPUTES, Effect.ROUNDS)


def unrounded(source: Checkpoint, edits: Iterable[Edit]) -> Checkpoint:
    """Applies the edits without their casts, since rounding is no fault of a conversion."""
    return apply_edits(source, [edit.without_rounding() for edit in edits])


def source_weights(source: Checkpoint, edits: Sequence[Edit], model: Architecture) -> Checkpoint:
    """Returns the file after the first edits, which any use of it needs, and with the source model's prefix."""
    # A source model that computes its weights from pieces gets those, so that its own formula judges a fold.
    has_pieces = any(not group.is_quantized for group in groups_of_target(model))
    for_target = (Fold, Reparametrize) if has_pieces else (Reparametrize,)
    needed = list(takewhile(lambda edit: keeps_the_model(edit) and not isinstance(edit, for_target), edits))
    while needed and isinstance(needed[-1], Rename | RenamePattern | Cast):  # Those prefixes are the target's.
        needed.pop()
    checkpoint = unrounded(source, needed)
    safe = edits_of(diagnose(checkpoint, model, Options(quick=True)).safe)
    return apply_edits(checkpoint, takewhile(keeps_the_model, safe))


def float_tensors(checkpoint: Checkpoint) -> dict[str, Tensor]:
    """Returns the weights in focus, with every float cast to float32."""
    tensors = apply_edits(checkpoint, [Cast("float32")]).weights.tensors
    return {key: tensor for key, tensor in tensors.items() if not tensor.is_absent}
