"""Takes paired layers apart into links between their tensors."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

from ..base.edit import Edit
from ..base.progress import cancellable
from ..core.names import child, is_regenerated, leaf, parent
from .layers import Layer, Shapes
from .pairing import Pairing
from .sides import Match


@dataclass(eq=False, slots=True)
class Link:
    """A link is a pair whose edits are still being collected. `old` has the names that the matcher saw."""

    old: list[str]
    new: list[str]
    match: Match
    role: str = ""
    axis: int = 0  # The file's tensor has the layer's outputs along this axis.
    before: list[Edit] = field(default_factory=list)
    after: list[Edit] = field(default_factory=list)
    layouts: list[str] = field(default_factory=list)
    assumptions: list[str] = field(default_factory=list)  # These were taken for granted about its layout.

    @property
    def is_one_to_one(self) -> bool:
        return len(self.old) == len(self.new) == 1


def links_of(pairing: Pairing, shapes: Shapes, wanted: Shapes) -> list[Link]:
    links = [link for match in cancellable(pairing.matches) for link in _links(match)]
    return [*links, *_loose_buffers(pairing, links, shapes, wanted)]


def _links(match: Match) -> Iterator[Link]:
    for role in match.file_layer.shapes:
        if role not in match.model_layer.shapes:
            continue
        old = _keys(match.file_layer, role)
        new = _keys(match.model_layer, role)
        while len(old) > 1 and len(new) > 1:  # Both sides keep that part by itself.
            yield Link([old.pop(0)], [new.pop(0)], match, role)
        yield Link(old, new, match, role)
    for name, key in match.file_layer.counters.items():
        if name in match.model_layer.counters:
            yield Link([key], [match.model_layer.counters[name]], match)


def _keys(layer: Layer, role: str) -> list[str]:
    if role in layer.keys:
        return [layer.keys[role]]
    return [key for part in layer.parts for key in _keys(part, role)]


def _loose_buffers(pairing: Pairing, links: list[Link], shapes: Shapes, wanted: Shapes) -> Iterator[Link]:
    """Links each buffer that lies beside layers, like Swin's relative_position_index, to where those layers go."""
    linked = {key for link in links for key in link.old}
    loose = [key for key in cancellable(shapes) if key not in linked and is_regenerated(key, shapes[key])]
    if not loose:
        return
    homes: dict[str, dict[str, Match]] = defaultdict(dict)
    for match in cancellable(pairing.matches):
        homes[parent(match.file_layer.path)][parent(match.model_layer.path)] = match
    taken = {key for link in links for key in link.new}
    for key in loose:
        places = {child(home, leaf(key)): match for home, match in homes[parent(key)].items()}
        found = [place for place in places if place in wanted]
        if len(found) == 1 and found[0] not in taken and wanted[found[0]] == shapes[key]:
            taken.add(found[0])
            yield Link([key], found, places[found[0]]._replace(reason="neighbours"))
