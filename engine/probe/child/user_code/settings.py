"""Turns a model's settings, which are plain data, into the arguments of its constructor.

Settings are one flat dict. A value is a Python literal, or one of three marked dicts:

- `{CODE: "nn.GELU", FILE: path}` is that expression, as the file would evaluate it.
- `{MAKE: "Sizes", FILE: path}` is a call of that class. Under the name `cfg`, its arguments are `cfg.width` and so on.
- `{RECORD: "attributes"}` is a namespace with such fields. With "items" it is a dict, and with "both" it is either.
"""

from __future__ import annotations

import contextlib
import importlib
from typing import Any, Dict

CODE, MAKE, RECORD, FILE = "$code", "$make", "$record", "$file"
Settings = Dict[str, Any]


def has_mark(value: Any, *marks: str) -> bool:
    return isinstance(value, dict) and any(mark in value for mark in marks)


def fields_of(settings: Settings, owner: str = "") -> dict[str, str]:
    """Maps each argument or field of `owner` to its full name. An empty owner is the model itself."""
    return {name.rpartition(".")[2]: name for name in settings if name.rpartition(".")[0] == owner}


def leaf(name: str) -> str:
    return name.rpartition(".")[2]


class Usage:
    """Notes how a constructor reads its settings objects."""

    def __init__(self) -> None:
        self.read: set[str] = set()
        self.styles: dict[str, set[str]] = {}
        self.lacking = ""  # This is the last field that was asked for and is not there.


class Record(dict):  # type: ignore[type-arg]
    """A settings object that answers both `cfg.width` and `cfg["width"]`."""

    __slots__ = ("_name", "_usage")

    def __init__(self, fields: dict[str, Any], name: str, usage: Usage) -> None:
        super().__init__(fields)
        object.__setattr__(self, "_name", name)
        object.__setattr__(self, "_usage", usage)

    def _note(self, key: Any, style: str) -> None:
        self._usage.read.add(f"{self._name}.{key}")
        self._usage.styles.setdefault(self._name, set()).add(style)
        if not super().__contains__(key):
            self._usage.lacking = f"{self._name}.{key}"

    def __getattr__(self, name: str) -> Any:
        if name == "__dict__":  # This is how vars() sees a namespace.
            self._usage.styles.setdefault(self._name, set()).add("attributes")
            self._usage.read.update(f"{self._name}.{key}" for key in super().__iter__())
            return dict(super().items())
        if not name.startswith("_"):
            self._note(name, "attributes")
        if not super().__contains__(name):
            raise AttributeError(f"{self._name} has no setting {name}")
        return super().__getitem__(name)

    def __setattr__(self, name: str, value: Any) -> None:
        self._usage.styles.setdefault(self._name, set()).add("attributes")
        self[name] = value

    def __getitem__(self, key: Any) -> Any:
        self._note(key, "items")
        return super().__getitem__(key)

    def __contains__(self, key: Any) -> bool:
        self._note(key, "items")
        return super().__contains__(key)

    def get(self, key: Any, default: Any = None) -> Any:
        self._note(key, "items")
        return super().get(key, default)

    def pop(self, key: Any, *default: Any) -> Any:
        self._note(key, "items")
        return super().pop(key, *default)

    def __iter__(self) -> Any:
        for key in super().__iter__():
            self._note(key, "items")
        return super().__iter__()

    def items(self) -> Any:
        return [(key, self[key]) for key in self]

    def keys(self) -> Any:
        return list(self)

    def values(self) -> Any:
        return [self[key] for key in self]

    def copy(self) -> Record:
        return Record(dict(super().items()), self._name, self._usage)

    def __reduce__(self) -> Any:
        return Record, (dict(super().items()), self._name, self._usage)

    def __deepcopy__(self, memo: Any) -> Record:
        return self.copy()


def define_registered(loader: Any, classes: list[list[str]]) -> None:
    """Defines the classes that the settings name as text, so that their decorators enter them in a registry."""
    for file, name in classes:
        with contextlib.suppress(Exception):
            getattr(loader.module(file), name)


def make_model(loader: Any, name: str, settings: Settings, global_names: Any, usage: Usage) -> Any:
    """Calls the class or function `name`. The settings in `global_names` are variables of its file, not arguments."""

    def evaluated(text: str, file: str | None) -> Any:
        if file is None:
            return eval(text, {"torch": importlib.import_module("torch")})
        return eval(text, vars(loader.module(file)))

    def plain(value: Any) -> Any:
        if has_mark(value, CODE):
            return evaluated(value[CODE], value[FILE])
        if isinstance(value, dict):
            return {key: plain(inner) for key, inner in value.items()}
        return type(value)(map(plain, value)) if isinstance(value, (list, tuple)) else value

    def arguments(owner: str) -> dict[str, Any]:
        return {field: made(full) for field, full in fields_of(settings, owner).items()}

    def made(full: str) -> Any:
        value = settings[full]
        if has_mark(value, MAKE):
            return evaluated(value[MAKE], value[FILE])(**arguments(full))
        return Record(arguments(full), full, usage) if has_mark(value, RECORD) else plain(value)

    given = arguments("")
    if global_names:
        loader.forget()  # Definitions may have been made from their earlier values.
    vars(loader.entry).update({key: given.pop(key) for key in global_names if key in given})
    model = getattr(loader.entry, name)
    is_built = not isinstance(model, type) and (hasattr(model, "state_dict") or hasattr(model, "parameters_dict"))
    return model if is_built else model(**given)
