"""Describes what a model computes apart from its weights, so that two models of one layout can be told apart."""

from __future__ import annotations

import ast
import dis
import functools
import types
from typing import Any, Iterator

from ..user_code.loading import PREFIX
from .first_values import HARMLESS

_ENTRY_POINTS = ("forward", "construct", "__call__")
_SIMPLE = (bool, int, float, str, type(None))
LARGEST_TABLE = 1 << 20


def named_layers(model: Any) -> list[tuple[str, Any]]:
    return list(model.cells_and_names() if hasattr(model, "cells_and_names") else model.named_modules())


def behaviour(model: Any) -> list[Any]:
    """Returns a description that two models share only if equal weights give them equal outputs in eval mode.

    Of the user's classes, only the code that `forward` reaches counts, and only the attributes that this code reads.
    """
    layers = [(path, layer) for path, layer in named_layers(model) if not _is_idle(layer)]
    read = method_words(model)
    described = []
    for path, layer in layers:
        kind: Any = type(layer)
        steps, _ = _reached_code(kind)
        attributes = {**vars(layer), **_transient_buffers(layer)}
        names = [name for name in attributes if (name in read if steps else not name.startswith("_"))]
        names = [name for name in sorted(names) if name != "training" and not HARMLESS.search(name)]
        if not steps and "padding_idx" in names:  # An Embedding uses it only to skip a gradient.
            names.remove("padding_idx")
        values = [(name, _described(attributes[name], read)) for name in names]
        # Leaving a Dropout out renumbers only layers without weights, since the keys are the same.
        described.append((path.rstrip("0123456789"), steps or _library_class(kind), values))
    return described


def method_words(model: Any) -> set[str]:
    """Returns every name and word in the user's code that running the model reaches."""
    kinds: set[Any] = {type(layer) for _, layer in named_layers(model)}
    return {word for kind in kinds for word in _reached_code(kind)[1]}


def differences(model: Any, pickled: dict[str, Any]) -> list[str]:
    """Lists where a pickled model's own layers, which are a record of how it was built, are unlike this model's."""
    layers = dict(named_layers(model))
    found = []
    for path, (kind, settings) in pickled.items():
        layer = layers.get(path)
        where = path or "the model"
        if layer is None:
            continue
        if kind.startswith("torch.") and kind.rpartition(".")[2].strip("_") != type(layer).__name__:
            if not type(layer).__name__.endswith(kind.rpartition(".")[2]) and "Linear" not in kind:
                found.append(f"{where} is {kind.rpartition('.')[2]} in the file and {type(layer).__name__} in the code")
            continue
        own_class: Any = type(layer)
        read = None if kind.startswith("torch.") else _reached_code(own_class)[1]
        for name, stored in settings.items():
            built = vars(layer).get(name, stored)
            matters = not _is_idle(layer) and not HARMLESS.search(name) and (read is None or name in read)
            if matters and _is_simple(built) and _numbers(built) != _numbers(stored):
                found.append(f"{where} has {name}={stored!r} in the file and {name}={built!r} in the code")
    return found


def unregistered_layers(model: Any) -> list[str]:
    """Lists the attributes that keep layers in a plain list or dict, where no state dict sees their weights."""

    def weights(layer: Any) -> set[int]:
        named = layer.parameters_and_names() if hasattr(layer, "cells_and_names") else layer.named_parameters()
        return {id(parameter) for _, parameter in named}

    def held(value: Any, depth: int) -> Iterator[int]:
        if hasattr(type(value), "named_modules") or hasattr(type(value), "cells_and_names"):
            yield from weights(value)
        elif type(value).__name__ == "Parameter":
            yield id(value)
        elif isinstance(value, (list, tuple, dict)) and depth < 3:
            for inner in value.values() if isinstance(value, dict) else value:
                yield from held(inner, depth + 1)

    registered = weights(model)
    return [
        f"{path}.{name}".lstrip(".")
        for path, layer in named_layers(model)
        if type(layer).__module__.startswith(PREFIX)
        for name, value in vars(layer).items()
        if isinstance(value, (list, tuple, dict)) and not registered.issuperset(held(value, 0))
    ]


def _is_simple(value: Any) -> bool:
    return isinstance(value, _SIMPLE) or (isinstance(value, (list, tuple)) and all(map(_is_simple, value)))


def _numbers(value: Any) -> Any:
    """Releases of torch differ in whether they store a stride as 2 or as (2, 2)."""
    if not isinstance(value, (list, tuple)):
        return value
    return value[0] if value and all(item == value[0] for item in value) else list(value)


def _is_idle(layer: Any) -> bool:
    return any(word in type(layer).__name__ for word in ("Dropout", "DropPath", "Identity", "Loss"))


def _library_class(kind: type) -> str:
    return next(base.__name__ for base in kind.__mro__ if not base.__module__.startswith(PREFIX))


def _transient_buffers(layer: Any) -> dict[str, Any]:
    return {name: layer._buffers[name] for name in vars(layer).get("_non_persistent_buffers_set", ())}


@functools.lru_cache(None)
def _reached_code(kind: type) -> tuple[list[Any], set[str]]:
    """Returns the user's code that a call of this class reaches, and every name and word in that code."""
    own = [base for base in kind.__mro__ if base.__module__.startswith(PREFIX)]
    methods = {name for base in own for name in vars(base)}
    # A model with no forward, such as one with `act` and `evaluate`, may be used through any of its methods.
    pending = [name for name in _ENTRY_POINTS if name in methods]
    if not pending and _library_class(kind) in ("Module", "Cell"):
        pending = sorted(methods - {"__init__"})
    steps, words = [], set(pending)
    for name in pending:
        for base in own:
            member = vars(base).get(name)
            function = getattr(member, "fget", None) or getattr(member, "__func__", member)
            function = getattr(function, "__wrapped__", function)
            if isinstance(function, types.FunctionType):
                found = _words(function.__code__)
                steps += [_instructions(function.__code__), *_globals_used(function, found)]
                pending += sorted((found & methods) - words - {"__init__"})
                words |= found
    return steps, words


def _words(code: types.CodeType) -> set[str]:
    words = {*code.co_names, *(constant for constant in code.co_consts if isinstance(constant, str))}
    return words.union(*(_words(inner) for inner in code.co_consts if isinstance(inner, types.CodeType)))


def _instructions(code: types.CodeType) -> Any:
    """Returns a function's bytecode, in which local names, comments and docstrings leave no trace."""
    steps = []
    for step in dis.get_instructions(code):
        value = step.arg if "FAST" in step.opname or step.opcode in dis.hasjrel else step.argval
        if step.opname != "NOP":
            steps.append((step.opname, _instructions(value) if isinstance(value, types.CodeType) else value))
    return steps


def _globals_used(function: types.FunctionType, words: set[str]) -> Iterator[str]:
    scope = getattr(function.__globals__.get("__builtins__"), "scope", None)
    for word in sorted(words) if scope else ():
        for statement in scope.statements(word):  # type: ignore[union-attr]
            if isinstance(statement, ast.FunctionDef) or isinstance(getattr(statement, "value", None), ast.Constant):
                if not HARMLESS.search(word):
                    yield ast.dump(statement)


def _described(value: Any, read: set[str], depth: int = 0) -> Any:
    if isinstance(value, _SIMPLE):
        return value
    if depth > 3:
        return None
    if isinstance(value, (list, tuple)):
        return _numbers([_described(inner, read, depth + 1) for inner in value])
    if isinstance(value, types.FunctionType) and str(value.__module__).startswith(PREFIX):
        return _instructions(value.__code__)
    if isinstance(value, functools.partial):
        return _described([value.func, value.args, sorted(value.keywords.items())], read, depth + 1)
    if hasattr(type(value), "asnumpy"):  # It is a tensor of MindSpore.
        return list(value.shape)
    if hasattr(type(value), "numel"):
        has_values = value.numel() < LARGEST_TABLE and not getattr(value, "is_meta", True)
        is_table = has_values and not value.requires_grad and not value.is_sparse and not value.is_complex()
        return list(value.shape), f"{float(value.double().abs().sum()):.6g}" if is_table else None
    if callable(value):
        return getattr(value, "__name__", type(value).__name__)
    fields = dict.items(value) if isinstance(value, dict) else getattr(value, "__dict__", {}).items()
    used = [
        (name, inner) for name, inner in fields if isinstance(name, str) and name in read and not HARMLESS.search(name)
    ]
    return [(name, _described(inner, read, depth + 1)) for name, inner in used]
