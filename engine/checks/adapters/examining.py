"""Says what an adapter is, what is wrong with it, and how it can be merged or converted."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Literal

from ...base.findings import BadRequest, Finding, Refusal, Topic
from ...core.architecture import Architecture
from ...core.checkpoint import Checkpoint
from ...edits.adapter import MergeAdapter
from ...formats.opening import open_checkpoint
from ...groups.adapters import keys as spelling
from ...groups.adapters.adapter import Adapter, read_adapter, require_lora
from ...groups.adapters.config import is_pefts_file
from ..context import CheckContext, Options
from . import faults as adapter_faults
from .offers import conversion_offer, merge_offer, other_base_name

_WIDE: dict[str | None, Literal["float32", "float64"]] = {"float32": "float32", "float64": "float64"}
_ALONE = "It holds only small corrections to a base model's weights, so it cannot be loaded by itself."
_UNMERGED = "A model with LoRA adapters that were never merged"
_NAME_THE_BASE = "Merge it with --arch BASE --accept lora-adapter."


def examine_adapter(context: CheckContext) -> Iterator[Finding]:
    checkpoint, target = context.checkpoint, context.target
    keys = checkpoint.weights.entries
    if not keys or (target and _is_the_targets_own(checkpoint, target)):
        return
    try:
        if spelling.has_factors(keys):
            yield from _about_lora(context, read_adapter(checkpoint))
        elif is_pefts_file(checkpoint) or spelling.other_method(keys):
            require_lora(checkpoint)
            raise Refusal.of("broken-adapter", "The adapter holds no LoRA factors", "PEFT would leave them untrained.")
        elif checkpoint.adapter_config:
            yield from _beside_its_base(checkpoint, context.options)
    except BadRequest:
        raise
    except Refusal as refusal:
        # What cannot be merged may still be sound, and is no error until a merge is wanted.
        is_faulty = is_pefts_file(checkpoint) and not any(finding.assumes_target for finding in refusal.findings)
        is_error = target is not None or is_faulty or _asks_for_a_merge(context)
        for finding in refusal.findings:
            yield replace(finding, severity="error" if is_error else "info", stops_checks=True, assumes_target=False)


def _is_the_targets_own(checkpoint: Checkpoint, target: Architecture) -> bool:
    """Returns whether the target has such layers itself, so that the keys can be compared without any conversion."""
    keys = checkpoint.weights.entries
    if spelling.other_method(target.slots):
        return True
    if not spelling.has_factors(target.slots):
        is_peft_model = any(key.startswith("base_model.") for key in target.slots)
        return is_peft_model and not spelling.has_factors(keys)
    if not spelling.has_factors(keys) or not target.source:
        return not (spelling.is_adapter(keys) and spelling.holds_its_base(target.slots))
    return spelling.holds_its_base(keys) and spelling.holds_its_base(target.slots)


def _about_lora(context: CheckContext, adapter: Adapter) -> Iterator[Finding]:
    checkpoint, target, options = context.checkpoint, context.target, context.options
    yield from adapter_faults.never_trained(adapter)
    if is_pefts_file(checkpoint) and not checkpoint.merged_base:
        faults = list(adapter_faults.ignored_by_peft(adapter, renames=target is None))
        yield from faults
        if faults:
            return
    base = target.source if target else None
    edit = _as_asked(options)
    factors = tuple(key for layer in adapter.layers for key in layer.keys.values())
    if base and spelling.has_factors(base.weights.entries):
        strength = 1.0 if checkpoint.merged_base else edit.strength  # an earlier round has applied it
        yield from conversion_offer(checkpoint, base, strength, edit.alpha)
    elif adapter.holds_its_base:
        offer = _whole_model(checkpoint, base, edit)
        detail = f"Dropping the adapters would silently undo the fine-tuning. {offer.detail}"
        yield replace(offer, severity="error" if target else "info", title=_UNMERGED, detail=detail)
    elif base:
        offer = merge_offer(checkpoint, replace(edit, base=base))
        yield replace(offer, title="A LoRA adapter, not a full model", detail=f"{_ALONE} {offer.detail}")
        yield from other_base_name(adapter, base)
    elif target:
        detail = f"{_ALONE} To merge it, choose the base's weights as the target; {target.name} has none."
        finding = Finding("wrong-architecture", "error", "A LoRA adapter, not a full model", detail, factors)
        yield replace(finding, hint=_NAME_THE_BASE, topic=Topic.KEYS, stops_checks=True, doubts_target=True)
    else:
        made_for = adapter.config.values.get("base_model_name_or_path")
        detail = f"{_ALONE} To merge it, choose its base{f', {made_for},' if made_for else ''} as the target."
        finding = Finding("lora-adapter", "info", "A LoRA adapter, not a full model", detail, factors)
        yield replace(finding, severity="error" if _asks_for_a_merge(context) else "info", hint=_NAME_THE_BASE)


def _as_asked(options: Options) -> MergeAdapter:
    strength = 1.0 if options.strength is None else options.strength
    return MergeAdapter(strength=strength, alpha=options.lora_alpha, dtype=_WIDE.get(options.dtype))


def _whole_model(checkpoint: Checkpoint, base: Checkpoint | None, edit: MergeAdapter) -> Finding:
    """Offers the merge of a file that holds its own base. A target that it matches lends its config and its folder."""
    if base and base.files and base.path != checkpoint.path:
        try:
            with_base = replace(edit, base=base)
            plan = with_base.plan(checkpoint)
            if plan.base.weights.entries.keys() <= plan.merge.sources.keys():
                return merge_offer(checkpoint, with_base)
        except Refusal:
            pass
    return merge_offer(checkpoint, edit)


def _asks_for_a_merge(context: CheckContext) -> bool:
    is_asked = "lora-adapter" in context.options.accept or context.options.strength is not None
    return is_asked and not context.checkpoint.merged_base


def _beside_its_base(base: Checkpoint, options: Options) -> Iterator[Finding]:
    if not base.path.is_dir() and not base.path.name.startswith(("model.", "pytorch_model.")):
        return
    folder = base.path if base.path.is_dir() else base.path.parent
    files = (folder / f"adapter_model{suffix}" for suffix in (".safetensors", ".bin"))
    if not (file := next((file for file in files if file.is_file()), None)):
        return
    title = f"An adapter lies beside these weights: {file.name}"
    detail = "from_pretrained applies it on top of them, so without it the fine-tuning is missing."
    try:
        offer = merge_offer(base, replace(_as_asked(options), adapter=open_checkpoint(file)))
    except BadRequest:
        raise
    except Refusal as refusal:
        is_wanted = not {"all", "lora-adapter"}.isdisjoint(options.accept)
        detail = f"{detail} It cannot be merged. {refusal.findings[0].summary}"
        yield Finding("lora-adapter", "error" if is_wanted else "warning", title, detail, is_caveat=True)
    else:
        yield replace(offer, severity="warning", title=title, detail=f"{detail} {offer.detail}")
