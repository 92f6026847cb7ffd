"""Decides whether a repair's export needs the library's judgement, and which judge gives it."""

from collections.abc import Mapping, Sequence
from typing import Any

from ...base.edit import Edit, Effect
from ...base.frameworks import TORCH
from ...checks.diagnosis import edits_of
from ...core.blobs import Computed
from ...core.configs import DTYPE_KEYS
from ...core.names import is_regenerated
from ...core.package import PEFT, class_named
from ...edits.adapter import MergeAdapter
from ...edits.groups import Fold
from ...edits.keys import Drop
from ...export.destination import Destination
from ...export.proof import Judge
from ...export.writers.registry import Writer
from ...groups.discovery import groups_of
from ..fixing.fixes import Repair
from ..revision import Revision
from .folds import FoldJudge
from .models import ModelJudge
from .verdicts import not_compared

_KEEPING_THE_MODEL = (Effect.KEEPS, Effect.CHOOSES, Effect.CHANGES_PREFIX, Effect.COMPUTES, Effect.ROUNDS)
# These settings say how a config was saved, and change nothing that its model computes.
_BOOKKEEPING = (*DTYPE_KEYS, "transformers_version", "_diffusers_version", "_name_or_path", "architectures")


def library_judge(revision: Revision, result: Repair, writer: Writer, where: Destination) -> Judge | None:
    """Returns the judge for an export of `result`, or None if no value was computed and the config is the same."""
    if any(isinstance(tensor.data, Computed) for tensor in revision.source.weights.tensors.values()):
        return None  # No file holds this source, which is a mean, so the library cannot load it.
    edits = [*revision.edits, *result.edits]
    is_merge = any(isinstance(edit, MergeAdapter) for edit in edits)
    changes_config = not is_merge and not result.outputs and _has_another_config(revision)
    if is_merge:
        reference = "the base with its adapter in PEFT"
    elif _is_dequantized(revision, result) and revision.source.config and not result.outputs:
        reference = "the quantized model as its library dequantizes it"
    elif changes_config:
        reference = "the source under its own config"
    else:
        return FoldJudge(revision, result) if any(isinstance(edit, Fold) for edit in edits) else None
    if why := _obstacle(revision, result, writer, where):
        claim = not_compared(reference, why)
        return lambda proof, files, folder, probe: proof.with_claim(claim)
    return ModelJudge(revision, result, writer, reference, changes_config)


def _is_dequantized(revision: Revision, result: Repair) -> bool:
    before, after = ([g for g in groups_of(side) if g.is_quantized] for side in (revision.source, result.fixed))
    return bool(before) and not after


def _has_another_config(revision: Revision) -> bool:
    """Returns whether the user chose a config that says something else than the source's own."""
    config, rules = revision.source.config, revision.target and revision.target.pretrained
    if not config or not class_named(config) or not rules or rules.is_own or rules.library is PEFT:
        return False
    return _settings(config) != _settings(rules.config)


def _settings(config: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in config.items() if name not in _BOOKKEEPING}


def _obstacle(revision: Revision, result: Repair, writer: Writer, where: Destination) -> str:
    """Returns why the library cannot judge this export, or nothing."""
    reviewed = edits_of(finding for finding in result.applied if not finding.is_safe_to_fix)
    if changing := _changing([*revision.edits, *reviewed], revision):
        return f'the step "{changing.op}" makes it another model'
    is_wrapped = writer.needs_model or writer.is_for_lightning or where.nest is not None
    if is_wrapped or writer.framework not in (None, TORCH) or not writer.for_pretrained:
        return f"the library does not load it as {writer.title}"
    return ""


def _changing(edits: Sequence[Edit], revision: Revision) -> Edit | None:
    """Returns the first edit that is meant to change what the model computes. Dropping stale buffers is not."""
    shapes = revision.source.weights.shapes
    for edit in edits:
        is_stale = isinstance(edit, Drop) and all(is_regenerated(key, shapes.get(key)) for key in edit.keys)
        if edit.effect not in _KEEPING_THE_MODEL and not is_stale:
            return edit
    return None
