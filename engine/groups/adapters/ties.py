"""Settles the tensors that a model ties, such as an embedding and a head, after an adapter has changed one of them."""

from collections.abc import Iterator, Mapping
from typing import Any

from ...core.model_facts import ModelFacts
from ...core.tensor import Tensor
from .arithmetic import have_same_values


def ties_in_use(base: Mapping[str, Tensor], facts: ModelFacts | None, changed: set[str]) -> list[list[str]]:
    """Returns the groups of names that are one tensor once the base is loaded, and of which one is to be changed.

    A loader does not tie two names whose stored values differ, whatever the config says.
    """
    groups = []
    for tie in facts.ties if facts else shared_storage(base):
        names = [name for name in tie if name in base]
        if changed.intersection(names):
            groups += _with_equal_values(names, base)
    return groups


def _with_equal_values(names: list[str], base: Mapping[str, Tensor]) -> Iterator[list[str]]:
    while names:
        equal = [name for name in names if have_same_values(base[names[0]], base[name])]
        names = [name for name in names if name not in equal]
        if len(equal) > 1:
            yield equal


def shared_storage(base: Mapping[str, Tensor]) -> list[list[str]]:
    names: dict[object, list[str]] = {}
    for key, tensor in base.items():
        if tensor.count:
            names.setdefault((tensor.data, tensor.shape), []).append(key)
    return [keys for keys in names.values() if len(keys) > 1]


def are_still_alike(names: list[str], state: Mapping[str, Any]) -> bool:
    return all(have_same_values(state[names[0]], state[name], tolerance=1e-6) for name in names[1:])
