"""Describes the file or the model as one side of a pairing, and maps the containers of one to the other's."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from ..base.progress import cancellable
from ..core.names import natural_order
from .layers import Layer, ancestors
from .letters import counting_letters
from .shifts import counted_backwards
from .words import TASK_PARTS, contradict, gated_roles, language_heads, words

Group = list[Layer]
ORDER = "order"  # This is the reason of a pair that is a guess.
_NUMBERED = re.compile(r"(.*?)(?<!\d)(\d{1,18})")


class Match(NamedTuple):
    file_layer: Layer
    model_layer: Layer
    reason: str


@dataclass
class Side:
    layers: dict[str, Layer]
    free: list[Layer]
    ordered: bool  # The positions of its layers are those of the model's definition.

    @cached_property
    def ordinals(self) -> dict[str, int]:
        """Returns each numbered layer's place among its siblings. Of norm0 and norm1, norm0 is the first."""
        families = defaultdict(list)
        for path in self.layers:
            match = _NUMBERED.fullmatch(path)
            if match and match[1][-1:] not in ("", "."):
                families[match[1]].append((int(match[2]), path))
        return {
            path: ordinal
            for family in families.values()
            if len(family) > 1
            for ordinal, (_, path) in enumerate(sorted(family), 1)
        }

    @cached_property
    def implied(self) -> dict[str, str]:
        """Returns the roles that shapes and siblings tell, and that names do not."""
        return gated_roles(self.layers) | language_heads(self.layers)

    @cached_property
    def renumbered(self) -> dict[str, str]:
        """Returns the path that counts, for each path whose indices are other than they seem."""
        return counting_letters(self.layers)

    def counting_path(self, layer: Layer) -> str:
        return self.renumbered.get(layer.path, layer.path)

    def by_number(self, layers: Iterable[Layer]) -> Group:
        return sorted(layers, key=lambda layer: natural_order(self.counting_path(layer)))

    def words(self, group: Group) -> frozenset[str]:
        """Returns the role words that hold for the whole group."""
        paths = [layer.path for layer in group[:8] + group[-1:]]
        return frozenset.intersection(*(words(path, self.ordinals.get(path), self.implied.get(path)) for path in paths))

    def renumber_backward_lists(self, other: "Side") -> None:
        """Renumbers the lists of blocks that the other side counts from the other end."""
        for stem_layers in counted_backwards(self.free, other.free):
            places = sorted(layer.position for layer in stem_layers)
            self.renumbered.update({layer.path: path for layer, (_, path) in stem_layers.items()})
            in_turn = sorted(stem_layers, key=lambda layer: (stem_layers[layer][0], layer.position))
            for layer, position in zip(in_turn, places, strict=True):
                layer.position = position


def may_pair(file_words: frozenset[str], model_words: frozenset[str], complete: bool) -> bool:
    """Returns whether the words allow a pair. `complete` says that every layer has one of its shape to pair with."""
    return not contradict(file_words, model_words) and (complete or not (file_words ^ model_words) & TASK_PARTS)


class ContainerMap:
    """Two containers correspond when they hold the same paired layers. A layer's home is the nearest such one."""

    def __init__(self, matches: Sequence[Match]) -> None:
        self.count = len(matches)
        in_file = _contents(match.file_layer for match in matches)
        in_model = _contents(match.model_layer for match in matches)
        shared = set(in_file.values()) & set(in_model.values())
        self.file = {path: mark for path, mark in in_file.items() if mark in shared}
        self.model = {path: mark for path, mark in in_model.items() if mark in shared}
        self.root = self.file.get("", 0)

    def in_file(self, layer: Layer) -> int:
        return _home(layer, self.file)

    def in_model(self, layer: Layer) -> int:
        return _home(layer, self.model)


def _contents(layers: Iterable[Layer]) -> dict[str, int]:
    """Returns, for each container, a fingerprint of the pairs that lie in it."""
    contents: dict[str, int] = defaultdict(int)
    for number, layer in enumerate(cancellable(layers)):
        mark = hash((number, number * number))
        for place in ancestors(layer.path):
            contents[place] += mark
    return contents


def _home(layer: Layer, contents: dict[str, int]) -> int:
    return next((contents[place] for place in ancestors(layer.path) if place in contents), 0)
