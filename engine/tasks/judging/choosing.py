"""Decides whether a repair's export needs the library's judgement, and which judge gives it."""

from collections.abc import Mapping
from typing import Any

from ...base.edit import Edit, Effect
from ...base.frameworks import TORCH
from ...checks.diagnosis import edits_of
from ...core.blobs import Computed
from ...core.configs import DTYPE_KEYS
from ...core.names import is_regenerated, pattern
from ...core.package import PEFT, SPARE_KEY
from ...edits.adapter import MergeAdapter
from ...edits.fill import Initialise, Resize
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
_BOOKKEEPING = (
    *(*DTYPE_KEYS, "transformers_version", "_diffusers_version", "_name_or_path", "architectures"),
    *("id2label", "label2id", "use_cache"),
)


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
    changing = _changing_edits(revision, result)
    has_new_head = changes_config and bool(changing) and all(_is_in_head(edit, revision) for edit in changing)
    why = f'the step "{changing[0].op}" makes it another model' if changing and not has_new_head else ""
    if why := why or _why_not_loadable(writer, where):
        claim = not_compared(reference, why)
        return lambda proof, files, folder, probe: proof.with_claim(claim)
    return ModelJudge(revision, result, writer, reference, changes_config=changes_config, has_new_head=has_new_head)


def _is_dequantized(revision: Revision, result: Repair) -> bool:
    before, after = ([g for g in groups_of(side) if g.is_quantized] for side in (revision.source, result.fixed))
    return bool(before) and not after


def _has_another_config(revision: Revision) -> bool:
    """Returns whether the user chose a config that says something else than the source's own."""
    config, rules = revision.source.config, revision.target and revision.target.pretrained
    if not config or not rules or rules.is_own or rules.library is PEFT:
        return False
    return _settings(config) != _settings(rules.config)


def _settings(config: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in config.items() if name not in _BOOKKEEPING}


def _why_not_loadable(writer: Writer, where: Destination) -> str:
    is_wrapped = writer.needs_model or writer.is_for_lightning or where.nest is not None
    if is_wrapped or writer.framework not in (None, TORCH) or not writer.for_pretrained:
        return f"the library does not load it as {writer.title}"
    return ""


def _changing_edits(revision: Revision, result: Repair) -> list[Edit]:
    """Returns the edits that are meant to change what the model computes. Dropping stale buffers is not."""
    reviewed = edits_of(finding for finding in result.applied if not finding.is_safe_to_fix)
    shapes = revision.source.weights.shapes
    changing = []
    for edit in (*revision.edits, *reviewed):
        is_stale = isinstance(edit, Drop) and all(is_regenerated(key, shapes.get(key)) for key in edit.keys)
        if edit.effect not in _KEEPING_THE_MODEL and not is_stale:
            changing.append(edit)
    return changing


def _is_in_head(edit: Edit, revision: Revision) -> bool:
    """Returns whether an edit leaves the bare model as it is, so that the two can still be compared up to the head."""
    rules = revision.target.pretrained if revision.target else None
    if not rules or not rules.prefix or not isinstance(edit, Drop | Initialise | Resize):
        return False
    keys = edit.keys if isinstance(edit, Drop) else [edit.key]
    is_outside = (not key.startswith(f"{rules.prefix}.") and pattern(key) == key for key in keys)
    return all(outside or SPARE_KEY.search(key) for key, outside in zip(keys, is_outside, strict=True))
