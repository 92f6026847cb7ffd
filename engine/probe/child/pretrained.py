"""Describes the model of a folder's config, with what its library's `from_pretrained` makes of the folder's keys."""

from __future__ import annotations

from typing import Any, Callable

from .building import UnknownModel, build_hollow
from .layout import describe


def run(request: dict[str, Any], send: Callable[..., None]) -> list[dict[str, Any]]:
    """One answer for each folder, since importing a library takes longer than building its models."""
    return [_answer(folder["target"], folder["shapes"]) for folder in request["folders"]]


def _answer(target: dict[str, Any], shapes: dict[str, Any]) -> dict[str, Any]:
    try:
        model = build_hollow(target)
    except ModuleNotFoundError as error:
        return {"unknown": f"{error.name} is not installed", "absent": error.name}
    except (UnknownModel, ImportError, OSError, RuntimeError, MemoryError) as error:
        return {"unknown": str(error)}
    except Exception as error:  # each library has its own errors for a config that makes no sense
        return {"refused": f"{type(error).__name__}: {error}"}
    rules = {"transformers": _transformers_rules, "diffusers": _diffusers_rules}.get(target["library"])
    return {"layout": describe(model), "rules": rules(model, shapes) if rules else {}}


def _listed(model: Any, attribute: str) -> list[str]:
    return sorted(getattr(model, attribute, None) or ())


def _diffusers_rules(model: Any, shapes: dict[str, Any]) -> dict[str, Any]:
    old_names = {key: key for key in shapes}
    if hasattr(model, "_fix_state_dict_keys_on_load"):
        model._fix_state_dict_keys_on_load(old_names)  # it moves each value to its key of today
    return {
        "renamed": {old: new for new, old in old_names.items() if old != new},
        "ignored": _listed(model, "_keys_to_ignore_on_load_unexpected"),
    }


def _transformers_rules(model: Any, shapes: dict[str, Any]) -> dict[str, Any]:
    rules = {
        "prefix": model.base_model_prefix,
        "ignored": _listed(model, "_keys_to_ignore_on_load_unexpected"),
        "optional": _listed(model, "_keys_to_ignore_on_load_missing"),
    }
    try:
        from transformers import core_model_loading as loading
        from transformers.conversion_mapping import get_model_conversion_mapping
    except ImportError:  # before version 5, it converted nothing but LayerNorm's old names
        return rules
    state = model.state_dict()
    transforms = get_model_conversion_mapping(model)
    renamings = [entry for entry in transforms if isinstance(entry, loading.WeightRenaming)]
    converters = [entry for entry in transforms if isinstance(entry, loading.WeightConverter)]
    by_pattern = {pattern: converter for converter in converters for pattern in converter.source_patterns}
    renamed = {}
    sources: dict[tuple[str, ...], list[str]] = {}
    for key in sorted(shapes, key=loading.dot_natural_key):
        name, pattern = loading.rename_source_key(key, renamings, converters, model.base_model_prefix, state)
        if name not in state:
            continue
        if pattern is not None:
            targets = by_pattern[pattern].target_patterns
            sources.setdefault(tuple(name.replace(targets[0], target) for target in targets), []).append(key)
        elif name != key:
            renamed[key] = name
    conversions = []
    for loaded, keys in sources.items():
        saved = loading.revert_weight_conversion(model, {name: state[name] for name in loaded if name in state})
        conversions.append([_expected(saved, keys, shapes, model.base_model_prefix), loaded])
    return {**rules, "renamed": renamed, "conversions": conversions}


def _expected(saved: dict[str, Any], keys: list[str], shapes: dict[str, Any], prefix: str) -> dict[str, Any]:
    """What `save_pretrained` would write for these keys, which shows an expert that is missing or misshapen."""
    names = {name.replace(f"{prefix}.", "", 1) for name in saved}
    if any(key.replace(f"{prefix}.", "", 1) in names for key in keys):
        return {name: list(value.shape) for name, value in saved.items()}
    return {key: shapes[key] for key in keys}  # a spelling that is read and no longer written
