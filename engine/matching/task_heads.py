"""Finds pairs that would pass off the last layer of a deeper head as a trained head."""

from collections.abc import Sequence

from ..core.names import numberless, parent
from .layers import Layer
from .sides import Match, Side
from .signatures import without_ones
from .words import words

_HEAD_WORDS = frozenset({"head", "language"})


def cut_off_heads(matches: Sequence[Match], file: Side, model: Side) -> set[Match]:
    """Returns the pairs of heads in which one side feeds its layer from another layer that has no partner.

    The file's `fc.3` has the shape of the model's `fc`, but it was trained on the outputs of `fc.0`.
    """
    if not file.free and not model.free:
        return set()
    last = _previous_matrix(model, None)
    heads = [match for match in matches if match.model_layer is last or _is_named_head(match, file, model)]
    return {
        match
        for match in heads
        if _has_unpaired_feeder(match.file_layer, file) or _has_unpaired_feeder(match.model_layer, model)
    }


def _is_named_head(match: Match, file: Side, model: Side) -> bool:
    return not _HEAD_WORDS.isdisjoint(file.words([match.file_layer]) | model.words([match.model_layer]))


def _is_matrix(layer: Layer) -> bool:
    return len(layer.weight_shape) > 1


def _previous_matrix(side: Side, layer: Layer | None) -> Layer | None:
    """Returns the matrix that is defined just before the layer, or the last one of all, if the order is known."""
    if not side.ordered:
        return None
    earlier = [one for one in side.layers.values() if _is_matrix(one) and (not layer or one.position < layer.position)]
    return max(earlier, key=lambda one: one.position, default=None)


def _has_unpaired_feeder(head: Layer, side: Side) -> bool:
    if not _is_matrix(head):
        return False
    container = parent(head.path)
    for layer in side.free:
        if layer.weight_shape[:1] != head.weight_shape[1:2] or "auxiliary" in words(layer.path, None):
            continue
        if side.ordered and layer.position > head.position:
            continue
        is_in_container = bool(container) and layer.path.startswith(f"{container}.")
        is_namesake = numberless(layer.path) == numberless(head.path)
        is_square = len(set(without_ones(layer.weight_shape))) == 1 and _is_matrix(layer)
        is_bottleneck = is_square and "language" not in side.words([head]) and _leads_to(layer, head, side)
        if is_in_container or is_namesake or is_bottleneck:
            return True
    return False


def _leads_to(layer: Layer, head: Layer, side: Side) -> bool:
    if side.ordered:
        return layer is _previous_matrix(side, head)
    return not {"pooler", "bottleneck", "head"}.isdisjoint(words(layer.path, None))
