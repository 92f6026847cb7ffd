"""Finds the model that a folder's own config names, which is its target when the user gives none."""

from collections.abc import Sequence
from dataclasses import replace

from ..base.findings import BadRequest, Finding
from ..base.lazy_pattern import lazy_pattern
from ..base.wording import short_list
from ..core.architecture import Architecture
from ..core.checkpoint import Checkpoint
from ..core.configs import config_size
from ..core.names import WRAPPERS, without
from ..core.package import PEFT, TIMM
from ..matching.fit import Fit, compare
from ..probe.client import Probe
from ..probe.runner import ProbeFailed
from . import catalogue
from .as_loaded import as_loaded, growth
from .from_config import Configured, from_catalogue, from_library
from .identify import identify

CODES = {
    "not-checked": "The weights were not compared with the folder's config: the catalogue cannot vouch for the model, "
    "and the interpreter cannot build it. A folder's own code is never run.",
    "bad-config": "The folder's config is absent or not JSON, or its library refuses it.",
}
_TORCH_FILES = (".safetensors", ".bin", ".json")
# The settings that people change after a model is made, and the tensors whose length each gives.
_SIZES = {
    "vocab_size": lazy_pattern(
        r"embed_tokens|word_embeddings|embed_(in|out)|wte|shared|lm_head|predictions\.(dec|bias)"
    ),
    "num_labels": lazy_pattern(r"(^|\.)(classifier(\.\w+)?|score|qa_outputs|classification_head\.out_proj)\.\w+$"),
    "num_classes": lazy_pattern(r"(^|\.)(classifier|fc|head(_dist)?(\.\w+)?)\.\w+$"),
    "max_position_embeddings": lazy_pattern(r"position_embeddings|embed_positions"),
    "n_positions": lazy_pattern(r"wpe"),
}


def own_target(checkpoint: Checkpoint, probe: Probe) -> Architecture | Finding | None:
    """Returns the folder's model, a finding that says why it cannot be had, or None if no config names one."""
    return own_targets([checkpoint], probe)[0]


def own_targets(checkpoints: Sequence[Checkpoint], probe: Probe) -> list[Architecture | Finding | None]:
    """Returns the result of `own_target` for each checkpoint. One child process serves all that need it."""
    results: list[Architecture | Finding | None] = [None] * len(checkpoints)
    open_questions: dict[int, Configured] = {}
    for place, checkpoint in enumerate(checkpoints):
        if model := _model_of(checkpoint):
            known, unknown_settings = from_catalogue(model)
            if known and not unknown_settings and fits(known, checkpoint):
                results[place] = _as_own(known, model)
            else:
                open_questions[place] = model
    folders = [(model, checkpoints[place]) for place, model in open_questions.items()]
    try:
        answers = from_library(folders, probe)
    except (ProbeFailed, BadRequest) as failure:
        answers = [{"unknown": str(failure)}] * len(folders)
    for (place, model), answer in zip(open_questions.items(), answers, strict=True):
        checkpoint = checkpoints[place]
        result: Architecture | Finding
        if "layout" in answer:
            result = _as_own(model.architecture(answer["layout"], answer["rules"]), model)
        elif "refused" in answer:
            title = f"{model.spec.partition(':')[0]} refuses config.json"
            result = Finding("bad-config", "error", title, f"{answer['refused'][:500].rstrip('.')}.")
        else:
            result = _without_library(model, checkpoint, answer["unknown"])
        if "auto_map" in model.config and not (isinstance(result, Architecture) and fits(result, checkpoint)):
            result = _not_checked(model, "The model's code comes with the folder, and is never run here", "")
        results[place] = result
    return results


def _model_of(checkpoint: Checkpoint) -> Configured | None:
    package = checkpoint.package
    if not package or package.library is PEFT or "neuron" in package.config or not checkpoint.weights.entries:
        return None
    stems = (package.library.safetensors_stem, package.library.torch_stem)
    named = package.config.get("transformers_weights")
    if not any(name == named or (name.startswith(stems) and name.endswith(_TORCH_FILES)) for name in package.weights):
        return None
    name = package.loading_class(without(key, WRAPPERS) for key in checkpoint.weights.entries)
    name = name or _class_by_keys(checkpoint, package.config.get("model_type"))
    if not name or not checkpoint.format.startswith(("safetensors", "torch")):
        return None
    return Configured(name, package.config, {})


def _class_by_keys(checkpoint: Checkpoint, model_type: object) -> str | None:
    """Finds the class for a config that names none, among those of its model type, by the weights' keys."""
    if not model_type:
        return None
    for candidate in identify(checkpoint.weights.shapes, model_type):
        name = candidate.arch.partition(":")[2]
        rules = catalogue.loading_rules(name)
        if candidate.rank == 1 and rules and rules["model_type"] == model_type:
            return name
    return None


def _as_own(target: Architecture, model: Configured) -> Architecture:
    assert target.pretrained
    return replace(target, pretrained=replace(target.pretrained, config=model.config, is_own=True))


def fit_of(target: Architecture, checkpoint: Checkpoint) -> Fit:
    """Compares the keys as the library would load them. Wrappers' names and lost shards are faults of their own."""
    loaded = as_loaded(target, checkpoint)
    tensors = checkpoint.weights.tensors
    shapes = {}
    for key, shape in checkpoint.weights.shapes.items():
        name = key if key in loaded.slots else without(key, WRAPPERS)
        is_lost = key in tensors and tensors[key].is_absent and name in loaded.slots
        shapes[name] = loaded.slots[name].shape if is_lost else shape
    return compare(shapes, loaded)


def fits(target: Architecture, checkpoint: Checkpoint) -> bool:
    fit = fit_of(target, checkpoint)
    return not (fit.missing or fit.unexpected or fit.mismatched)


def corrected_sizes(target: Architecture, checkpoint: Checkpoint) -> dict[str, int]:
    """Returns the changes of the config after which every shape would agree, or none."""
    assert target.pretrained
    config, shapes = target.pretrained.config, checkpoint.weights.shapes
    slots = as_loaded(target, checkpoint).slots
    unexplained = {key for key, slot in slots.items() if key in shapes and slot.shape not in (None, shapes[key])}
    changes = {}
    for name, pattern in _SIZES.items():
        size = config_size(config, name)
        if size is None or name == ("num_labels" if target.pretrained.library is TIMM else "num_classes"):
            continue
        # BART's position table has two rows more than its config says.
        lengths = [(size,), (size + 2,)] if "position" in name else [(size,)]
        keys = [k for k, slot in slots.items() if k in shapes and (slot.shape or ())[:1] in lengths]
        keys = [key for key in keys if pattern.search(key)]
        growths = {growth(slots[key].shape, shapes[key]) for key in keys}
        same_width = all((slots[key].shape or ())[1:] == (shapes[key] or ())[1:] for key in keys)
        change = growths.pop() if len(growths) == 1 else None
        if change and same_width:
            changes[name] = size + change
            unexplained.difference_update(keys)
    return {} if unexplained else changes


def _without_library(model: Configured, checkpoint: Checkpoint, why: str) -> Architecture | Finding:
    """Falls back on the catalogue, which cannot judge differing keys of a model that has old names."""
    known, unknown_settings = from_catalogue(model)
    if known and not unknown_settings:
        fit = fit_of(known, checkpoint)
        rules = catalogue.loading_rules(model.name)
        if not (fit.missing and fit.unexpected) or (rules and not rules["converts"]):
            return _as_own(known, model)
    if not known:
        return _not_checked(model, why, "The catalogue does not have it.")
    if unknown_settings:
        return _not_checked(model, why, f"The catalogue does not know the effect of {short_list(unknown_settings)}.")
    finding = _not_checked(
        model, why, "Its keys are not those in the catalogue; the library may know them as old ones."
    )
    return replace(finding, severity="warning")


def _not_checked(model: Configured, why: str, more: str) -> Finding:
    detail = f"{why[:300].rstrip('.')}. {more}".strip()
    hint = "Choose an interpreter that has the model with --python." if more else ""
    return Finding("not-checked", "info", f"Not checked against its config ({model.name[:100]})", detail, hint=hint)
