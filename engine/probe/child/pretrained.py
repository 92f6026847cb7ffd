"""Describes the model of a folder's config, with what its library's `from_pretrained` makes of the folder's keys."""

from __future__ import annotations

from typing import Any, Callable

from .building import UnknownModel, borrows_model, build_hollow
from .facts import loading_facts
from .layout import describe
from .renaming import read_keys, saved_form


def run(request: dict[str, Any], send: Callable[..., None]) -> list[dict[str, Any]]:
    """Returns one answer for each folder, since importing a library takes longer than building its models."""
    return [_answer(folder["target"], folder["shapes"]) for folder in request["folders"]]


def _answer(target: dict[str, Any], shapes: dict[str, Any]) -> dict[str, Any]:
    try:
        model = build_hollow(target)
    except ModuleNotFoundError as error:
        return {"unknown": f"{error.name} is not installed", "absent": error.name}
    except (UnknownModel, ImportError, OSError, RuntimeError, MemoryError) as error:
        return {"unknown": str(error)}
    except Exception as error:  # Each library has its own errors for a config that makes no sense.
        return {"refused": f"{type(error).__name__}: {error}"}
    facts = loading_facts(model, target, list(shapes))
    layout = describe(model)
    if target["library"] == "transformers" and not target["name"].startswith("AutoModel"):
        layout["borrows_model"] = borrows_model(type(model), {**target["config"], **target["args"]})
    return {"layout": layout, "rules": _rules(model, target["library"], shapes), "facts": facts}


def _listed(model: Any, attribute: str) -> list[str]:
    return sorted(getattr(model, attribute, None) or ())


def _rules(model: Any, library: str, shapes: dict[str, Any]) -> dict[str, Any]:
    """Returns what from_pretrained accepts beyond a strict load."""
    reading = read_keys(model, library, shapes)
    prefix = model.base_model_prefix if library == "transformers" else ""
    state = model.state_dict()
    conversions = []
    for loaded, keys in reading.converted.items():
        saved = saved_form(model, {name: state[name] for name in loaded if name in state})
        conversions.append([_expected(saved, keys, shapes, prefix), loaded])
    return {
        "prefix": prefix,
        "ignored": _listed(model, "_keys_to_ignore_on_load_unexpected"),
        "optional": _listed(model, "_keys_to_ignore_on_load_missing"),
        "renamed": reading.renamed,
        "conversions": conversions,
    }


def _expected(saved: dict[str, Any], keys: list[str], shapes: dict[str, Any], prefix: str) -> dict[str, Any]:
    """Returns what `save_pretrained` would write for these keys, which shows a missing or misshapen expert."""
    names = {name.replace(f"{prefix}.", "", 1) for name in saved}
    if any(key.replace(f"{prefix}.", "", 1) in names for key in keys):
        return {name: list(value.shape) for name, value in saved.items()}
    return {key: shapes[key] for key in keys}  # This spelling is still read, and no longer written.
