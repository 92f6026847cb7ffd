"""Tells which settings of a model are guesses. For a library's model, that is the number of attention heads."""

import re
from collections.abc import Collection, Mapping
from typing import Any

from ..core.architecture import Architecture
from ..core.candidates import Argument, Source
from ..core.checkpoint import Checkpoint
from . import catalogue
from .template import Template

_HEAD_COUNT = re.compile(r"(attention_|^num_|^n_)heads?$")
_WIDTHS = ("hidden_size", "d_model", "n_embd", "dim", "embed_dim")
_HEAD_SIZES = ("head_dim", "d_kv")
MOST_HEADS = 128


def guesses_of(target: Architecture, checkpoint: Checkpoint) -> list[Argument]:
    if target.found:
        return target.found.built.guesses
    build = target.build or {}
    args = build.get("args", {})
    stated = {*build.get("config", {}), *args} - {*build.get("assumed", ())}
    if not args and not build.get("config"):  # A model with none of its sizes changed is the published one.
        return []
    settings = {**build.get("config", {}), **args}
    template = catalogue.find(f"{build['library']}:{build['name']}")
    if template and build["library"] == "transformers":
        guesses = head_guesses(template, settings, stated)
    else:
        guesses = _built_heads(target, settings, stated)
    return [guess for guess in guesses if _stored(guess.name, checkpoint) != guess.value]


def contradictions_of(target: Architecture, checkpoint: Checkpoint) -> list[str]:
    """Lists where the settings in the checkpoint differ from those that the model was built with."""
    if target.found:
        return list(target.found.contradictions)
    build = target.build or {}
    if build.get("library") != "transformers" or build.get("config"):
        return []
    template = catalogue.find(f"transformers:{build['name']}")
    built = {name: build["args"].get(name, usual) for name, usual in _head_defaults(template).items()}
    return [
        f"the file stores {name}={stored}, and the model was built with {name}={value}"
        for name, value in built.items()
        if (stored := _stored(name, checkpoint)) not in (None, value)
    ]


def head_guesses(template: Template, settings: Mapping[str, Any], stated: Collection[str]) -> list[Argument]:
    """Returns the head counts of a transformers model that neither its shapes nor the `stated` settings decide."""
    values = {**template.defaults, **settings}
    width_name = next((name for name in _WIDTHS if name in template.defaults), None)
    if width_name is None or values[width_name] == template.defaults[width_name]:
        return []  # At its default width, a model has the heads that it was published with.
    guesses = []
    for name, usual in _head_defaults(template).items():
        factors = [powers.keys() - {name} for _, _, powers in template.formulas if name in powers]
        if name not in stated and not any(others <= set(stated) for others in factors):
            heads = values.get(name, usual)
            head_size = next((settings[size] for size in _HEAD_SIZES if size in settings), None)
            width = heads * head_size if head_size and factors else values[width_name]
            groups = heads // (settings.get("num_key_value_heads") or heads) or 1
            guesses.append(_guess(name, heads, width, groups))
    return guesses


def arguments_for(target: Architecture, name: str, value: Any) -> dict[str, Any]:
    """Returns the arguments that give a guess another value and leave the model's shapes as they are."""
    changes = {name: value}
    if target.found:
        return changes
    settings = {**(target.build or {}).get("config", {}), **(target.build or {}).get("args", {})}
    heads = settings.get(name) or target.config.get("num_attention_heads") or value
    changes |= {size: settings[size] * heads // value for size in _HEAD_SIZES if settings.get(size)}
    if settings.get("num_key_value_heads"):
        changes["num_key_value_heads"] = settings["num_key_value_heads"] * value // heads
    return changes


def _head_defaults(template: Template | None) -> dict[str, int]:
    defaults = catalogue.config_defaults(template.config.get("model_type", "")) if template else {}
    return {name: value for name, value in defaults.items() if _HEAD_COUNT.search(name) and type(value) is int}


def _built_heads(target: Architecture, settings: Mapping[str, Any], stated: Collection[str]) -> list[Argument]:
    """Returns a guess for a model outside the catalogue, with the head count that its layers were seen to have."""
    heads = target.config.get("num_attention_heads")
    width = next((settings[name] for name in _WIDTHS if type(settings.get(name)) is int), None)
    build = target.build or {}
    if (
        not heads
        or not width
        or any("head" in name for name in stated)
        or (build["library"] == "timm" and build["config"])
    ):
        return []
    return [_guess("num_heads" if build["library"] == "timm" else "num_attention_heads", heads, width, 1)]


def _guess(name: str, heads: int, width: int, groups: int) -> Argument:
    counts = range(groups, MOST_HEADS + 1, groups)
    choices = sorted({heads, *(count for count in counts if width % count == 0 and width // count > 1)})
    detail = "the weights cannot show it, and other values fit too"
    return Argument(name, heads, Source.UNKNOWN, detail, is_guess=True, choices=tuple(choices))


def _stored(name: str, checkpoint: Checkpoint) -> Any:
    tree = checkpoint.tree if isinstance(checkpoint.tree, dict) else {}
    records = [checkpoint.config or {}, *(value for value in tree.values() if isinstance(value, dict))]
    records += [inner for record in records for inner in record.values() if isinstance(inner, dict)]
    return next((record[name] for record in records if type(record.get(name)) is int), None)
