"""Learns the facts that merges, casts and dequantizing need, from a model that is built on the meta device."""

from __future__ import annotations

import contextlib
import inspect
import re
from typing import Any, Callable, Iterator

from .building import build_hollow
from .layout import describe
from .renaming import read_keys, stored_rows

TIE_SETTING = "tie_word_embeddings"
Shapes = Any  # These map each key to a list of sizes.


def run(request: dict[str, Any], send: Callable[..., None]) -> dict[str, Any] | None:
    """Describes the first of the candidate classes that has the most of an adapter's layers."""
    adapted = request["adapted"]
    best = None
    built = []
    for target, model in _built(request["targets"]):
        built.append(target["name"])
        state = model.state_dict()
        renamed = _renamed(model, target["library"], adapted)
        held = sum(renamed.get(key, key) in state for key in adapted)
        if best is None or held > best[0]:
            best = held, target, model
        if held == len(adapted):
            break
    if best is None:
        return None
    _, target, model = best
    layout = describe(model)
    facts = loading_facts(model, target, [*request["shapes"], *adapted])
    facts.update(_conversions(model, target["library"], request["shapes"], adapted))
    facts["untying"] = untying(model, target) if layout["ties"] else []
    # The bare model stands in for a class that the library lacks, whose head may be tied to the token table.
    facts["lacks_head"] = built == ["AutoModel"] and bool(target["config"].get("architectures"))
    facts["sizes"] = list(_sizes(model, target)) if request["needs_sizes"] else []
    return {"layout": layout, "facts": facts}


def _built(targets: list[dict[str, Any]]) -> Iterator[tuple[dict[str, Any], Any]]:
    """Builds each class that the library has for this config. An adapter may name one of another family."""
    for target in targets:
        try:
            model = build_hollow(target)
        except Exception:  # Each library has its own errors for a class or a config that it does not know.
            continue
        stated = target["config"].get("model_type")
        if target["library"] != "transformers" or stated in (None, type(model.config).model_type):
            yield target, model


def loading_facts(model: Any, target: dict[str, Any], keys: list[str]) -> dict[str, Any]:
    """Returns the model's class, the keys that its loader renames, and those that it keeps in float32."""
    # A quantized layer may store no "weight", though it stands for one.
    weights = [key.rpartition(".")[0] + ".weight" for key in keys if key.endswith((".qweight", ".weight_packed"))]
    return {
        "name": type(model).__name__ if target["library"] == "transformers" else target["name"],
        "renamed": _renamed(model, target["library"], [*keys, *weights]),
        "float32": _kept_in_float32(model, target),
    }


def _renamed(model: Any, library: str, keys: list[str]) -> dict[str, str]:
    renamed = read_keys(model, library, keys).renamed
    prefix = getattr(model, "base_model_prefix", "") + "."
    state = model.state_dict()
    for key in keys:
        if key not in renamed and key not in state:  # Before version 5, transformers did this step apart.
            variants = (prefix + key, key[len(prefix) :] if key.startswith(prefix) else "")
            renamed.update((key, variant) for variant in variants if variant in state)
    return renamed


def _kept_in_float32(model: Any, target: dict[str, Any]) -> dict[str, list[str]]:
    """Returns, for each 16-bit type, regular expressions of the keys that the loader does not round to it."""
    names = sorted(getattr(model, "_keep_in_fp32_modules", None) or ())
    if target["library"] != "transformers":
        patterns = [rf"(^|\.){re.escape(name)}($|\.)" for name in names]
        return {"float16": patterns, "bfloat16": patterns}
    strict = sorted(getattr(model, "_keep_in_fp32_modules_strict", None) or ())
    always = [name.replace("*", ".*") for name in strict] + _made_as_float32(target)
    return {"float16": [name.replace("*", ".*") for name in names] + always, "bfloat16": always}


def _made_as_float32(target: dict[str, Any]) -> list[str]:
    """Finds the tensors that the model's code makes in float32 whatever the default is. The loader keeps that type."""
    import torch

    torch.set_default_dtype(torch.bfloat16)
    try:
        state = build_hollow({**target, "config": _without_dtypes(target.get("config", {}))}).state_dict()
    except Exception:  # Then from_pretrained cannot build it in that type either.
        return []
    finally:
        torch.set_default_dtype(torch.float32)
    keys = [key for key, value in state.items() if getattr(value, "dtype", None) == torch.float32]
    return sorted({"^" + re.sub(r"\d+", r"\\d+", re.escape(key)) + "$" for key in keys})


def _without_dtypes(config: dict[str, Any]) -> dict[str, Any]:
    """Removes the stated types, since a part of a model would be built in the one that its own config states."""
    kept = {name: value for name, value in config.items() if name not in ("dtype", "torch_dtype")}
    return {name: _without_dtypes(value) if isinstance(value, dict) else value for name, value in kept.items()}


def _conversions(model: Any, library: str, shapes: Shapes, adapted: list[str]) -> dict[str, Any]:
    """Finds where the rows of each adapted weight are stored, if the loader does more than rename it."""
    state = model.state_dict()
    renamed = _renamed(model, library, adapted)
    wanted = {renamed.get(key, key) for key in adapted}
    rows = {}
    rearranged: list[str] = []
    for group, stored in read_keys(model, library, shapes).converted.items():
        loaded = {key: list(state[key].shape) for key in group if key in state}
        found = None
        if wanted.intersection(loaded):
            found = stored_rows(model, loaded, {key: shapes[key] for key in stored})
        if found:
            rows.update(found)
        else:
            rearranged += loaded
    return {"rows": rows, "rearranged": rearranged}


def untying(model: Any, target: dict[str, Any]) -> list[list[str]]:
    """Returns the settings that remove the model's ties. There are none if they would fail, or change anything else."""
    if target["library"] != "transformers":
        return []
    paths = [
        [*path, TIE_SETTING] for path, config in inner_configs(model.config, []) if getattr(config, TIE_SETTING, False)
    ]
    # The T5 family of older releases scales its outputs only while its head is tied.
    if any(TIE_SETTING in _source_of(cls.forward) for cls in {type(module) for module in model.modules()}):
        return []
    config = target.get("config", {})
    for path in paths:
        config = _with_setting(config, path, False)
    with contextlib.suppress(Exception):
        untied = build_hollow({**target, "config": config})
        if not describe(untied)["ties"]:
            return paths
    return []


def _source_of(function: Any) -> str:
    try:
        return inspect.getsource(function)
    except (OSError, TypeError):
        return ""


def inner_configs(config: Any, path: list[str]) -> Iterator[tuple[list[str], Any]]:
    """Yields a transformers config and each config inside it, with the names that lead there."""
    yield path, config
    for name, inner in vars(config).items():
        if hasattr(inner, "model_type") and hasattr(inner, "to_dict"):
            yield from inner_configs(inner, [*path, name])


def _with_setting(config: dict[str, Any], path: list[str], value: Any) -> dict[str, Any]:
    name = path[0]
    return {**config, name: _with_setting(config.get(name) or {}, path[1:], value) if path[1:] else value}


def _sizes(model: Any, target: dict[str, Any]) -> Iterator[list[Any]]:
    """Makes the number of classes and the vocabulary larger by one, and sees which tensors and settings follow."""
    if target["library"] == "diffusers":
        return
    name = "num_classes" if target["library"] == "timm" else "num_labels"
    with contextlib.suppress(Exception):  # Not every model has classes.
        count = model.num_classes if target["library"] == "timm" else model.config.num_labels
        larger = build_hollow({**target, "args": {name: count + 1}})
        yield [name, count, [[name]], _grown_axes(model, larger)]
    with contextlib.suppress(Exception):  # Not every model has a vocabulary.
        count = model.get_input_embeddings().weight.shape[0]
        larger = build_hollow(target)
        larger.resize_token_embeddings(count + 1, mean_resizing=False)
        yield ["vocab_size", count, list(_changed_settings(model, larger)), _grown_axes(model, larger)]


def _grown_axes(model: Any, larger: Any) -> dict[str, int]:
    before = model.state_dict()
    axes: dict[str, int] = {}
    for key, value in larger.state_dict().items():
        if key in before:
            axes.update((key, axis) for axis, size in enumerate(value.shape) if size == before[key].shape[axis] + 1)
    return axes


def _changed_settings(model: Any, larger: Any) -> Iterator[list[str]]:
    for (path, before), (_, after) in zip(inner_configs(model.config, []), inner_configs(larger.config, [])):
        for name, value in vars(after).items():
            if type(value) is int and value != vars(before).get(name):
                yield [*path, name]
