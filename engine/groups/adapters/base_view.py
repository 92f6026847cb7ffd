"""Shows a base's tensors as its model holds them, which is how an adapter sees them, and stores them again."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from ...core.model_facts import ModelFacts
from ...core.names import WRAPPERS, without
from ...core.shape import Shape
from ...core.strides import concatenated, sliced
from ...core.tensor import Tensor
from ..rows import reshaped
from .arithmetic import scaled


class BaseView:
    """A loader renames some stored tensors, cuts others up, and fills in the tied names that a file leaves out.

    `state` is the base after those steps. Without facts, and for keys that the model does not know, nothing changes.
    """

    def __init__(self, stored: Mapping[str, Any], facts: ModelFacts | None) -> None:
        self.stored = stored
        self.rows = facts.rows if facts else {}
        self.state: dict[str, Any] = {}
        self.homes: dict[str, str] = {}  # This gives the stored key of each tensor that is stored whole.
        self.spellings = {without(key, WRAPPERS): key for key in stored}
        cut = {self.spellings[run.key] for runs in self.rows.values() for run in runs}
        for key, value in stored.items():
            if key not in cut:
                name = facts.key_in_model(key) if facts else key
                name = key if name in self.state or name in stored else name
                self.state[name], self.homes[name] = value, key
        for name, runs in self.rows.items():
            parts = [sliced(stored[self.spellings[run.key]], 0, run.start, run.length) for run in runs]
            assert facts
            self.state[name] = reshaped(_joined(name, parts), facts.slots[name].shape or ())
        self.left_to_ties: list[str] = []
        for tie in facts.ties if facts else ():
            if held := next((name for name in tie if name in self.state), None):
                absent = [name for name in tie if name not in self.state]
                self.state.update(dict.fromkeys(absent, self.state[held]))
                self.left_to_ties += absent

    @property
    def has_own_names(self) -> bool:
        """Returns whether the file spells its keys as the model does, so that it could be loaded strictly."""
        return not self.rows and all(name == key for name, key in self.homes.items())

    def stored_keys(self, name: str) -> list[str]:
        """Returns the stored keys that hold this tensor of the model."""
        if name in self.rows:
            return list(dict.fromkeys(self.spellings[run.key] for run in self.rows[name]))
        return [self.homes.get(name, name)]

    def as_stored(self, state: Mapping[str, Any]) -> dict[str, Any]:
        """Returns a changed `state` in the base's own spelling and order. New names come last."""
        stored = dict(self.stored)
        pieces: dict[str, dict[int, Tensor]] = defaultdict(dict)
        for name, value in state.items():
            if name not in self.rows:
                stored[self.homes.get(name, name)] = value
                continue
            # The rows of stacked experts are counted through all of them.
            rows = reshaped(value, (sum(run.length for run in self.rows[name]), *self._row_shape(name)))
            offset = 0
            for run in self.rows[name]:
                pieces[self.spellings[run.key]][run.start] = sliced(rows, 0, offset, run.length)
                offset += run.length
        for key, parts in pieces.items():
            stored[key] = _joined(key, [parts[start] for start in sorted(parts)])
        return stored

    def _row_shape(self, name: str) -> Shape:
        first: Tensor = self.stored[self.spellings[self.rows[name][0].key]]
        return first.shape[1:]


def _joined(key: str, parts: list[Tensor]) -> Tensor:
    """Stacks rows. A merged part is wider than its neighbours where the base has 8-bit floats."""
    if len(parts) == 1:
        return parts[0]
    dtype = max((part.dtype for part in parts), key=lambda dtype: dtype.size)
    checksums = tuple(dict.fromkeys(checksum for part in parts for checksum in part.checksums))
    return replace(concatenated([scaled(key, part, 1, dtype) for part in parts], 0), checksums=checksums)
