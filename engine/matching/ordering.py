"""Pairs what shapes, words and neighbours leave over, by the order of the layers."""

import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from string import digits

from ..base.progress import cancellable
from ..core.names import leaf, natural_order, parent
from . import signatures
from .layers import Layer, ancestors
from .sides import ORDER, ContainerMap, Group, Match, Side, may_pair
from .signatures import Signature, can_become, without_ones

_DIGITS = re.compile(r"(\d+)")


@dataclass
class Leftovers:
    file: Side
    model: Side
    matches: Sequence[Match]
    containers: ContainerMap
    signature: Signature
    complete: bool

    def rivals(self) -> list[tuple[Group, Group]]:
        """Returns the free layers of each signature of which both sides have equally many."""
        file_groups = _grouped(self.file.free, self.signature)
        model_groups = _grouped(self.model.free, self.signature)
        return [
            (group, model_groups[shape])
            for shape, group in file_groups.items()
            if len(group) == len(model_groups.get(shape, ()))
        ]

    def checked(self, file_layers: Group, model_layers: Group, reason: str) -> list[Match]:
        """Returns all of these pairs, or none if anything speaks against one of them."""
        pairs = list(zip(file_layers, model_layers, strict=True))
        for a, b in cancellable(pairs):
            if not may_pair(self.file.words([a]), self.model.words([b]), self.complete) or not can_become(a, b):
                return []
            if self.containers.in_file(a) != self.containers.in_model(b):
                return []
        # A side stores all its matrices one way round. If only some would turn, the order has mixed them up.
        if len({without_ones(a.weight_shape) == without_ones(b.weight_shape) for a, b in pairs}) > 1:
            return []
        return [Match(a, b, reason if len(pairs) > 1 else "shapes") for a, b in pairs]


def norms_follow_their_layers(left: Leftovers) -> list[Match]:
    """Pairs each norm with one that lies beside the partner of the layer which it follows."""
    rivals = [(file_layers, model_layers) for file_layers, model_layers in left.rivals() if file_layers[0].is_norm]
    if not rivals:
        return []
    in_model = _homes_of_norms(left.file, {match.file_layer: match.model_layer for match in left.matches})
    in_file = _homes_of_norms(left.model, {match.model_layer: match.file_layer for match in left.matches})
    found = []
    for file_layers, model_layers in rivals:
        if pairs := _in_those_homes(file_layers, left.file, in_model, model_layers, left.model):
            found += left.checked(list(pairs), list(pairs.values()), "neighbours")
        elif pairs := _in_those_homes(model_layers, left.model, in_file, file_layers, left.file):
            found += left.checked(list(pairs.values()), list(pairs), "neighbours")
    return found


def by_numbers(left: Leftovers) -> list[Match]:
    """Pairs layers by the numbers in their names, which give an order in any format."""
    found = []
    for file_rivals, model_rivals in left.rivals():
        file_homes = _grouped(file_rivals, left.containers.in_file)
        model_homes = _grouped(model_rivals, left.containers.in_model)
        if any(len(group) != len(model_homes.get(home, ())) for home, group in file_homes.items()):
            continue
        for home, group in file_homes.items():
            file_layers = _counted(group, left.file)
            model_layers = _counted(model_homes[home], left.model)
            if file_layers and model_layers:
                is_plain = _depth(file_layers) == 1 or _depth(model_layers) == 1
                found += left.checked(file_layers, model_layers, "numbers" if is_plain else ORDER)
            elif file_layers and left.model.ordered:
                found += left.checked(file_layers, by_position(model_homes[home]), ORDER)
            elif model_layers and left.file.ordered:
                found += left.checked(by_position(group), model_layers, ORDER)
    return found


def by_definition(left: Leftovers) -> list[Match]:
    """Pairs layers by the order of their definition, provided that this agrees with the pairs so far."""
    if not (left.file.ordered and left.model.ordered):
        return []
    known = [match.model_layer.position for match in sorted(left.matches, key=lambda match: match.file_layer.position)]
    if 5 * sum(first > second for first, second in pairwise(known)) > len(known):
        return []
    rivals = left.rivals()
    # One author defines each norm after its convolution, and another all norms last. Within a kind they agree.
    runs = []
    for layers in (
        [a for file_layers, _ in rivals for a in file_layers],
        [b for _, model_layers in rivals for b in model_layers],
    ):
        kinds = _grouped(by_position(layers), signatures.kind)
        runs.append({kind: list(map(left.signature, group)) for kind, group in kinds.items()})
    if runs[0] != runs[1]:
        return []
    return [
        match
        for file_layers, model_layers in rivals
        for match in left.checked(by_position(file_layers), by_position(model_layers), ORDER)
    ]


RULES = (norms_follow_their_layers, by_numbers, by_definition)


def against_numbers(matches: Sequence[Match], file: Side, model: Side) -> set[Match]:
    """Returns the pairs of numbered siblings of one shape that the other side's order does not bear out."""
    doubted: set[Match] = set()
    by_file = {match.file_layer: (match.model_layer, match) for match in matches}
    by_model = {match.model_layer: (match.file_layer, match) for match in matches}
    for side, other, partners in ((file, model, by_file), (model, file, by_model)):
        numbered = [layer for layer in partners if layer.path in side.ordinals]
        for family in _grouped(numbered, lambda layer: (layer.path.rstrip(digits), signatures.exact(layer))).values():
            if len(family) == 1:
                continue
            others = [partners[layer][0] for layer in side.by_number(family)]
            in_turn = _in_turn(others, other)
            if not in_turn:
                # Which convolution a BatchNorm follows is better evidence.
                doubted.update(partners[layer][1] for layer in family if "running_mean" in layer.shapes)
            elif in_turn != others and not _counted(others, other):
                doubted.update(partners[layer][1] for layer in family)
    return doubted


def by_position(layers: Iterable[Layer]) -> Group:
    return sorted(layers, key=lambda layer: layer.position)


def places_by_use(layers: Iterable[Layer], used: Sequence[str]) -> dict[Layer, int]:
    """Returns each layer's place in the order of use. One that `used` lacks stays behind the one defined before it."""
    turns = {path: turn for turn, path in enumerate(used)}
    places = {}
    turn = -1
    for layer in by_position(layers):
        turn = next((turns[path] for path in (layer.path, *ancestors(layer.path)) if path in turns), turn)
        places[layer] = (turn, layer.position)
    return {layer: place for place, layer in enumerate(sorted(places, key=places.__getitem__))}


def has_real_order(keys: Iterable[str], dtypes: Mapping[str, object]) -> bool:
    """Returns whether the keys are in the order of a model's definition.

    Sorted keys tell nothing, even in a format that keeps order, since they may have come from one that does not.
    """
    names = list(keys)
    by_dtype = _grouped_keys(names, dtypes)
    allowance = len(names) // 12  # for keys that were added after the sorting
    if sum(first > second for group in by_dtype for first, second in pairwise(group)) <= allowance:
        return False
    if sum(first > second for first, second in pairwise(map(natural_order, names))) <= allowance:
        return False
    tensors = [key for key in names if leaf(key) in ("weight", "bias")]
    firsts = [leaf(first) for first, second in pairwise(tensors) if parent(first) == parent(second)]
    if firsts.count("bias") > firsts.count("weight"):  # a module lists its weight first
        return False
    # It also lists its tensors together, so a layer that comes back later means that they were shuffled.
    return len(tensors) - len(firsts) == len(set(map(parent, tensors)))


def _grouped_keys(names: list[str], dtypes: Mapping[str, object]) -> list[list[str]]:
    groups = defaultdict(list)
    for key in names:
        groups[dtypes.get(key)].append(key)
    return list(groups.values())


def _grouped(layers: Iterable[Layer], by: Callable[[Layer], Hashable]) -> dict[Hashable, Group]:
    groups = defaultdict(list)
    for layer in cancellable(layers):
        groups[by(layer)].append(layer)
    return dict(groups)


def _counted(layers: Group, side: Side) -> Group:
    """Returns the layers in the order of their numbers, or none unless each path first differs in a number."""
    layers = side.by_number(layers)
    for first, second in pairwise(_DIGITS.split(side.counting_path(layer)) for layer in layers):
        difference = next((a for a, b in zip(first, second, strict=False) if a != b), "")
        if not difference.isdigit():
            return []
    return layers


def _depth(layers: Group) -> int:
    """Returns how many of the numbers in the layers' paths vary."""
    columns = zip(*(_DIGITS.findall(layer.path) for layer in layers), strict=False)
    return sum(len(set(column)) > 1 for column in columns)


def _in_turn(layers: Group, side: Side) -> Group:
    """Returns the layers in their order, or none if the side does not tell it."""
    return _counted(layers, side) or (by_position(layers) if side.ordered else [])


def _homes_of_norms(side: Side, partners: Mapping[Layer, Layer]) -> dict[Layer, str]:
    """Returns, for each norm that follows a paired layer, the container of that layer's partner."""
    homes = {}
    for siblings in _grouped(side.layers.values(), lambda layer: parent(layer.path)).values():
        if len(siblings) == 2 and not side.ordered:
            in_turn = sorted(siblings, key=lambda layer: layer.is_norm)
        else:
            in_turn = _in_turn(siblings, side)
        for layer, norm in pairwise(in_turn):
            if norm.is_norm and not layer.is_norm and layer in partners:
                homes[norm] = parent(partners[layer].path)
    return homes


def _in_those_homes(
    norms: Group, side: Side, homes: Mapping[Layer, str], others: Group, other_side: Side
) -> dict[Layer, Layer]:
    """Returns a partner for every norm, or for none of them."""
    candidates = _grouped(others, lambda layer: parent(layer.path))
    pairs: dict[Layer, Layer] = {}
    for home, group in _grouped(norms, homes.get).items():
        norms_in_turn = _in_turn(group, side)
        others_in_turn = _in_turn(candidates.get(home, []), other_side)
        if not norms_in_turn or len(norms_in_turn) != len(others_in_turn):
            return {}
        pairs.update(zip(norms_in_turn, others_in_turn, strict=True))
    return pairs
