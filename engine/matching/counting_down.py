"""Corrects the pairs of layers that one side numbers downwards, as a U-Net's up3, up2 and up1 mirror its encoder."""

import re
from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence

from ..base.progress import cancellable
from ..core.names import numberless
from . import signatures
from .layers import Layer
from .sides import ORDER, Group, Match, Side
from .words import segment_words

_NUMBER = re.compile(r"\d{1,18}")
_MIRRORING_WORDS = frozenset({"up", "upconv", "upsample", "deconv", "decoder"})


def in_order_of_use(matches: Sequence[Match], file: Side, model: Side, places: Mapping[Layer, int]) -> list[Match]:
    """Returns the matches, with numbered layers of one shape paired by their order wherever only one side counts down.

    Such pairs become guesses. So do those of a decoder whose order is unknown, since it may count down too.
    `places` gives the place of each of the model's layers in its order of use.
    """
    families: dict[Hashable, list[Match]] = defaultdict(list)
    for match in cancellable(matches):
        paths = numberless(match.file_layer.path), numberless(match.model_layer.path)
        families[paths, signatures.squeezed(match.file_layer)].append(match)
    return [match for family in families.values() for match in _corrected(family, file, model, places)]


def _corrected(family: list[Match], file: Side, model: Side, places: Mapping[Layer, int]) -> list[Match]:
    if len(family) == 1:
        return family
    file_layers = file.by_number(match.file_layer for match in family)
    model_layers = model.by_number(match.model_layer for match in family)
    if file.ordered and not _first_varying_name(file_layers).isdigit():  # A list always holds its items in order.
        file_layers.sort(key=lambda layer: layer.position)
    if model.ordered:
        model_layers.sort(key=lambda layer: places[layer])
    directions = {_counts_down(file_layers, file), _counts_down(model_layers, model)}
    if directions == {True, False} and _is_only_run_backwards(family, model_layers):
        return [match._replace(reason=ORDER) for match in family]  # The file's model may run them backwards too.
    if directions == {True, False} or (directions == {True, None} and _numbers_changed(family)):
        return [Match(old, new, ORDER) for old, new in zip(file_layers, model_layers, strict=True)]
    if directions == {False, None} and _numbers_changed(family):
        layers, side = (model_layers, model) if file.ordered else (file_layers, file)
        if not side.ordered and not _MIRRORING_WORDS.isdisjoint(segment_words(_first_varying_name(layers))):
            return [match._replace(reason=ORDER) for match in family]
    return family


def _counts_down(layers: Group, side: Side) -> bool | None:
    """Returns whether the first number that varies falls from layer to layer, or None if their order is unknown."""
    if not side.ordered:
        return None
    columns = zip(*(_NUMBER.findall(side.counting_path(layer)) for layer in layers), strict=False)
    numbers = next(([*map(int, column)] for column in columns if len(set(column)) > 1), [])
    return bool(numbers) and numbers == sorted(numbers, reverse=True)


def _is_only_run_backwards(family: list[Match], model_layers: Group) -> bool:
    """Returns whether both sides number the layers alike, and the model uses them in another order than it lists."""
    return not _numbers_changed(family) and model_layers != sorted(model_layers, key=lambda layer: layer.position)


def _numbers_changed(family: list[Match]) -> bool:
    return any(_NUMBER.findall(match.file_layer.path) != _NUMBER.findall(match.model_layer.path) for match in family)


def _first_varying_name(layers: Group) -> str:
    """Returns the first segment in which the layers' paths differ, such as up2 or a list's index."""
    segments = zip(*(layer.path.split(".") for layer in layers), strict=False)
    return next((column[0] for column in segments if len(set(column)) > 1), "")
