"""Reads a pickled nn.Module as a state dict, and lists its modules."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from ...base import limits
from ...base.progress import allow_cancel
from ...core.checkpoint import Checkpoint
from ...core.lineage import LeftOut
from ...core.modules import Module
from ...core.names import child
from ...core.tensor import Tensor
from ...core.tree import Compound, Device, Route, StateDict, Symbol, children, route_name
from .notes import Notes, PickledModule
from .quantized_layers import unpacked
from .subclasses import put

_MODULE_PARTS = ("_parameters", "_buffers", "_modules")
LAYERS = LeftOut("(layers)", "An export of weights does not hold the pickled model's layers and their settings")
LONGEST_TEXT = 200
LONGEST_LIST = 16


def is_module(attributes: Any) -> bool:
    return isinstance(attributes, dict) and all(isinstance(attributes.get(part), dict) for part in _MODULE_PARTS)


def state_dict(kind: str, attributes: dict[Any, Any], notes: Notes) -> StateDict:
    """Returns what the module's own state_dict() would give, unless a class from outside torch overrides that."""
    transient = attributes.get("_non_persistent_buffers_set") or ()
    rest = {key: value for key, value in attributes.items() if key not in _MODULE_PARTS}
    state = StateDict()
    for key, value in {**attributes["_parameters"], **attributes["_buffers"]}.items():
        if key in transient:
            rest[key] = value
        elif isinstance(value, Tensor):
            state[str(key)] = replace(value, parameter=False, requires_grad=False)
        elif isinstance(value, Compound | dict):
            put(state, str(key), value)
    packed, version = unpacked(kind, attributes, notes)
    state.update(packed)
    versions = {"": {"version": version}} if version else {}
    for path, module in attributes["_modules"].items():
        if id(module) in notes.modules:
            state.update((child(str(path), key), value) for key, value in module.items())
            versions.update((child(str(path), inner), entry) for inner, entry in (module.metadata or {}).items())
        elif module is not None:  # its class pickles it in a form of its own
            rest[path] = module
            notes.opaque[id(module)] = f"the module {path} of {kind}"
    state.metadata = versions or None
    notes.entries += len(state) + len(versions)
    limits.enforce(notes.entries, limits.TENSORS * 8, "entries in a pickled model")
    notes.leave(kind, rest)
    notes.modules[id(state)] = PickledModule(kind, rest, attributes["_modules"], state)
    return state


def modules_in(tree: Any, notes: Notes) -> tuple[Module, ...]:
    """Lists every pickled module. Like named_modules(), it gives one that is used twice under its first name."""
    if not notes.modules:
        return ()
    listed: set[int] = set()

    def visit(model: str, path: str, state: Any) -> Iterator[Module]:
        if id(state) in listed or id(state) not in notes.modules:
            return
        allow_cancel()
        listed.add(id(state))
        module = notes.modules[id(state)]
        yield Module(model, path, module.kind, _settings(module.attributes))
        for name, inner in module.children.items():
            yield from visit(model, child(path, str(name)), inner)

    models = _models(tree, (), notes, set())
    return tuple(module for route, state in models for module in visit(route_name(route), "", state))


def _models(value: Any, route: Route, notes: Notes, entered: set[int]) -> Iterator[tuple[Route, Any]]:
    if id(value) in notes.modules:
        yield route, value
    elif isinstance(value, dict | list | tuple) and id(value) not in entered:
        entered.add(id(value))
        for key, inner in children(value):
            yield from _models(inner, (*route, key), notes, entered)


def _settings(attributes: dict[Any, Any]) -> dict[str, Any]:
    settings = {}
    for name, value in attributes.items():
        if not isinstance(name, str) or name.startswith("_") or name == "training":
            continue
        if _is_simple(value):
            settings[name] = _shown(value)
        elif isinstance(value, list | tuple) and len(value) <= LONGEST_LIST and all(map(_is_simple, value)):
            settings[name] = tuple(map(_shown, value))
    return settings


def _is_simple(value: Any) -> bool:
    if isinstance(value, int):
        return value.bit_length() <= 64
    return value is None or isinstance(value, float | str | Symbol | Device)


def _shown(value: Any) -> Any:
    """Returns a setting in a form that strict JSON can hold."""
    if isinstance(value, Device):
        return value.name
    if isinstance(value, Symbol) or (isinstance(value, float) and not math.isfinite(value)):
        return repr(value)
    return value[:LONGEST_TEXT] if isinstance(value, str) else value


def is_pickled_model(checkpoint: Checkpoint) -> bool:
    """Tells whether the weights are those of a pickled nn.Module, as torch.save(model) writes one."""
    is_torch_file = checkpoint.pickled is not None and checkpoint.format != "torchscript"
    return is_torch_file and any(module.model == checkpoint.weights.name for module in checkpoint.modules)
