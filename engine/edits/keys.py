"""Defines the edits that rename, drop, tie and reorder keys."""

import re
from collections.abc import Iterable, Mapping, Sequence
from itertools import filterfalse

from ..base.edit import Effect
from ..base.frozen import frozen
from ..base.progress import cancellable
from ..core.lineage import Move, Renames
from ..core.names import PRIVATE_WRAPPERS, WRAPPERS, child, leaf, parent, without
from ..core.tree import StateDict
from ..core.weights import moment_owner
from ..groups.integrity import with_pieces
from .base import KeyEdit, State


@frozen()
class Rename(KeyEdit):
    """Changes all names at once, so two may be swapped. Module versions and MindSpore's moments follow."""

    op = "rename"
    names: dict[str, str]

    @property
    def effect(self) -> Effect:
        if all(_differ_in_prefix(old, new) for old, new in self.names.items()):
            return Effect.CHANGES_PREFIX
        return Effect.CONVERTS

    def change(self, state: State) -> Iterable[Move]:
        names: State = dict(self.names)
        for key in filterfalse(state.__contains__, names):
            self.existing(state, key)
        for key in [key for key in state if key not in names and isinstance(key, str)]:
            owner = moment_owner(key, self.names)
            if owner and key.endswith(owner):
                names[key] = key.removesuffix(owner) + names[owner]
        items = list(state.items())
        state.clear()
        for key, value in cancellable(items):
            self.put(state, names.get(key, key), value)
        if isinstance(state, StateDict) and state.metadata:
            kept = {key: key for key, _ in items if isinstance(key, str)}
            state.metadata = _renamed_modules(state.metadata, kept | self.names)
        return Renames(names, names.values())


def _differ_in_prefix(old: str, new: str) -> bool:
    if old.endswith(f".{new}"):  # This is the usual case, and quick to see.
        return True
    shorter, longer = sorted((without(old, WRAPPERS), without(new, WRAPPERS)), key=len)
    return f".{longer}".endswith(f".{shorter}")


def _depth(path: str) -> int:
    return path.count(".") + 1 if path else 0


def _renamed_modules(metadata: Mapping[str, object], names: Mapping[str, str]) -> dict[str, object]:
    origin: dict[str, str] = {}
    for old, new in dict.fromkeys((parent(old), parent(new)) for old, new in names.items()):
        # This walks up from the layer. Of a wrapper and the module inside it, the inner one comes first and wins.
        while new not in origin:
            origin[new] = old
            while leaf(old) != leaf(new) and _depth(old) > _depth(new):
                old = parent(old)
            longer = leaf(old) != leaf(new) and _depth(new) > _depth(old)
            if not longer:
                old = parent(old)
            new = parent(new)
    renamed = {new: metadata[old] for new, old in origin.items() if old in metadata}
    moved = {old: new for new, old in reversed(origin.items())}
    for path, entry in metadata.items():  # Modules without tensors go where their parent went.
        if isinstance(path, str) and path not in moved and parent(path) in moved:
            moved[path] = child(moved[parent(path)], leaf(path))
            renamed.setdefault(moved[path], entry)
    return renamed


@frozen()
class Unwrap(KeyEdit):
    """Removes wrappers' names by rule, so that a recipe fits other models too."""

    op = "unwrap"
    effect = Effect.CHANGES_PREFIX
    depth: int  # This many leading "module." are removed.
    inner: bool = False

    def names(self, keys: Iterable[str]) -> dict[str, str]:
        old = list(keys)
        if self.inner:
            new = [without(key, WRAPPERS) for key in old]
        else:  # Each private wrapper's name starts with an underscore.
            new = [without(key, PRIVATE_WRAPPERS) if "._" in f".{key}" else key for key in old]
        for _ in range(self.depth):
            new = [key.removeprefix("module.") for key in new]
        return {key: name for key, name in zip(old, new, strict=True) if name != key}

    def change(self, state: State) -> Iterable[Move]:
        return Rename(self.names(key for key in state if isinstance(key, str))).change(state)


@frozen()
class RenamePattern(KeyEdit):
    """Replaces a run of whole segments. Each * stands for part or all of one segment, and is carried over in turn.

    An empty `old` puts `new` in front of every key; an empty `new` removes the segments.
    """

    op = "rename-pattern"
    old: str
    new: str
    anchored: bool = False  # The run of segments must begin the key.

    @property
    def effect(self) -> Effect:
        return Effect.CONVERTS if self.old and self.new else Effect.CHANGES_PREFIX

    def names(self, keys: Iterable[str]) -> dict[str, str]:
        old, new = self.old.strip().strip("."), self.new.strip().strip(".")
        if new.count("*") > old.count("*"):
            raise self.misfit("The new name has more * than the old one")
        if not old:
            return {key: child(new, key) for key in keys} if new else {}
        finder = re.compile(r"(?<![^.])" + "([^.]+)".join(map(re.escape, old.split("*"))) + r"(?![^.])")
        find = finder.match if self.anchored else finder.search
        names = {}
        for key in cancellable(keys):
            if match := find(key):
                fills = [*match.groups()[: new.count("*")], ""]
                middle = "".join(piece + fill for piece, fill in zip(new.split("*"), fills, strict=True))
                renamed = child(child(key[: match.start()].rstrip("."), middle), key[match.end() + 1 :])
                if renamed and renamed != key:
                    names[key] = renamed
        return names

    def change(self, state: State) -> Iterable[Move]:
        names = self.names(key for key in state if isinstance(key, str))
        if not names:
            raise self.misfit(f"No key matches {self.old}")
        return Rename(names).change(state)


@frozen()
class Drop(KeyEdit):
    op = "drop"
    effect = Effect.DISCARDS
    keys: Sequence[str]

    def change(self, state: State) -> list[Move]:
        keys = with_pieces(state, self.keys)
        for key in keys:
            self.existing(state, key)
            del state[key]
        return [Move(tuple(keys), (), reason="Dropped")]


@frozen()
class Tie(KeyEdit):
    """Gives `key` the very tensor that `source` has."""

    op = "tie"
    effect = Effect.ADAPTS
    source: str
    key: str

    def change(self, state: State) -> list[Move]:
        state[self.key] = self.existing(state, self.source)
        reason = f"Replaced by {self.source}, to which it is tied"
        return [Move((self.source,), (self.source, self.key), values_kept=True, reason=reason)]


@frozen()
class Reorder(KeyEdit):
    """Puts these keys first, in this order. An optimizer's state follows the order of the weights."""

    op = "reorder"
    effect = Effect.KEEPS
    keys: Sequence[str]

    def change(self, state: State) -> list[Move]:
        ordered = {key: self.existing(state, key) for key in self.keys} | state
        state.clear()
        state.update(ordered)
        return []
