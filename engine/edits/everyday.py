"""Defines the edits that a user asks for outright, with no finding behind them."""

from collections.abc import Sequence
from dataclasses import replace
from fnmatch import fnmatchcase

from ..base.edit import Effect
from ..base.frozen import frozen
from ..base.progress import cancellable
from ..base.wording import is_unicode
from ..core.checkpoint import Checkpoint
from ..core.weights import WeightSet
from ..groups.discovery import find_groups
from ..groups.integrity import with_pieces, with_siblings
from .base import CheckedEdit
from .keys import Drop

FORMAT_KEY = "format"  # loaders go by it, so the export sets it


@frozen()
class Select(CheckedEdit):
    """Keeps the keys that match a `keep` pattern, if there is one, and no `drop` pattern.

    Patterns are the shell's. One that names a layer matches all the keys under it.
    """

    op = "select"
    effect = Effect.DISCARDS
    keep: Sequence[str] = ()
    drop: Sequence[str] = ()

    def apply(self, checkpoint: Checkpoint) -> Checkpoint:
        weights = checkpoint.weights
        kept = with_siblings(weights.entries, self._matching(weights, self.keep)) if self.keep else set(weights.entries)
        kept -= self._matching(weights, self.drop)
        if not kept:
            raise self.misfit("No key would be left")
        return Drop([key for key in weights.entries if key not in kept]).apply(checkpoint)

    def _matching(self, weights: WeightSet, patterns: Sequence[str]) -> set[str]:
        names = [*weights.entries, *(group.key for group in find_groups(weights.entries))]
        keys: set[str] = set()
        for given in patterns:
            pattern = given.removeprefix(f"{weights.name}/")  # as `inspect` lists it
            matched = {key for key in cancellable(names) if _matches(key, pattern)}
            if not matched:
                raise self.misfit(f"No key matches {given}")
            keys |= matched
        return set(with_pieces(weights.entries, keys))


def _matches(key: str, pattern: str) -> bool:
    return key == pattern or fnmatchcase(key, pattern) or fnmatchcase(key, f"{pattern.rstrip('.')}.*")


@frozen()
class SetMetadata(CheckedEdit):
    """Sets entries of a safetensors file's metadata. An empty value removes its key."""

    op = "metadata"
    effect = Effect.KEEPS
    values: dict[str, str]

    def apply(self, checkpoint: Checkpoint) -> Checkpoint:
        metadata = dict(checkpoint.metadata)
        for key, value in self.values.items():
            if key == FORMAT_KEY:
                raise self.misfit(f'"{FORMAT_KEY}" names the framework, and is set by the export')
            if not is_unicode(key + value):
                raise self.misfit(f"{key} is not valid text")
            if value:
                metadata[key] = value
            elif metadata.pop(key, None) is None:
                raise self.misfit(f"Its metadata has no {key}")
        changes = {**checkpoint.metadata_changes, **self.values}
        return replace(checkpoint, metadata=metadata, metadata_changes=changes)
