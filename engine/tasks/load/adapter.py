"""Loads an adapter into a live model: into PEFT's layers if it has them, and otherwise merged into its weights."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from ...base.findings import Refusal
from ...base.wording import short_list
from ...checks.context import Options
from ...checks.values.damaged_values import broken_checksums
from ...core.architecture import Architecture
from ...core.blobs import Blob
from ...core.checkpoint import Checkpoint
from ...core.model_facts import AdapterUse, ModelFacts
from ...core.scratch import spill
from ...core.tensor import Tensor
from ...edits.base import apply_edits
from ...edits.cast import casts_for
from ...groups.adapters import keys as spelling
from ...probe import live_values
from ...probe.child.renaming import read_keys
from ..fixing.fixes import Repair, apply_fixes


def adapter_changes(
    model: Any, checkpoint: Checkpoint, target: Architecture, options: Options
) -> tuple[Repair, dict[str, Tensor]]:
    """Returns the repair, and the model's tensors that change, all of them computed already."""
    own = live_values.plain_tensors(model)
    checkpoint = replace(checkpoint, ask_library=partial(_live_facts, model, target))
    if spelling.has_factors(target.slots):
        target = _adapter_in(model, own, checkpoint, target)
    elif others := [key for key in target.slots if key not in own]:
        title = "An adapter cannot be merged into this model in memory"
        detail = (
            f"It has weights that are quantized, offloaded or not yet loaded ({short_list(others)}). Wrap it with "
            "get_peft_model and load the adapter into that, or merge the adapter into the base's files."
        )
        raise Refusal.of("lora-adapter", title, detail, others)
    else:
        target = replace(target, source=Checkpoint("live", own, path=Path(target.name)))
    result = apply_fixes(checkpoint, target, replace(options, weights_only=True))
    weights = apply_edits(result.fixed, casts_for(result.fixed, target))
    if damage := list(broken_checksums(weights)):
        raise Refusal(damage)
    tensors = weights.weights.tensors
    changed = {key: tensor for key, tensor in tensors.items() if tensor.data != own[key].data and not tensor.is_made_up}
    return result, _computed(changed)


def _live_facts(model: Any, target: Architecture, base: Checkpoint, use: AdapterUse | None) -> ModelFacts:
    """Lets the live model answer for itself. An adapter may have the names of an older release of transformers."""
    inner = model.get_base_model() if hasattr(model, "get_base_model") else model
    renamed = {}
    if use and any(cls.__name__ == "PreTrainedModel" for cls in type(inner).__mro__):
        names = {spelling.plain_name(key) for key in inner.state_dict()}
        renamed = read_keys(inner, "transformers", [key for key in use.keys if key not in names], names).renamed
    return ModelFacts(target.name, target.slots, target.ties, renamed)


def _adapter_in(model: Any, own: Mapping[str, Tensor], checkpoint: Checkpoint, target: Architecture) -> Architecture:
    """Returns the part of a PeftModel that a saved adapter fills: the active adapter, and what else the file holds."""
    configs = live_values.active_adapters(model)
    if len(configs) > 1:
        detail = "Choose the one to load into with set_adapter."
        raise Refusal.of("lora-adapter", f"The model has several active adapters: {short_list(configs)}", detail)
    name, config = next(iter(configs.items()), ("", None))
    held = {spelling.saved(key).name for key in checkpoint.weights.entries}
    copies = {spelling.saved(key, name).name for key in own if f".modules_to_save.{name}." in key}

    def belongs(key: str) -> bool:
        if (piece := spelling.parse(key)) and piece.part != "alpha":
            return piece.adapter == name or not name
        saved = spelling.saved(key, name)
        if saved.name in copies:
            return saved.holder == "modules_to_save"
        return saved.name in held

    tensors = {key: tensor for key, tensor in own.items() if belongs(key)}
    if not spelling.has_factors(tensors):
        detail = "They are on the meta device or sharded. Load the adapter before that is done, or with PEFT."
        raise Refusal.of("load-failed", "The model's adapter layers have no values of their own", detail)
    return replace(
        target,
        slots={key: target.slots[key] for key in tensors},
        ties=tuple(tie for tie in target.ties if all(key in tensors for key in tie)),
        source=Checkpoint("live", tensors, adapter_config=config, path=Path(target.name)),
    )


def _computed(tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Computes the tensors onto the disk. A merge reads the model's values, so it must end before one changes."""
    done: dict[Blob, Blob] = {}
    for tensor in tensors.values():
        if tensor.data not in done:
            done[tensor.data] = spill(tensor.data.chunks())
    return {key: replace(tensor, data=done[tensor.data]) for key, tensor in tensors.items()}
