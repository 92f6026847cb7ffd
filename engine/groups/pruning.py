"""Reads the pruned weights of torch.nn.utils.prune and torch.ao.pruning, where weight = original × mask."""

from collections.abc import Iterator, Mapping
from functools import partial

from ..base.lazy_numpy import Array, np
from ..core.names import parent
from ..core.tensor import Tensor, can_decode, computed
from .group import StateIndex, WeightGroup, require
from .parametrizations import is_alone, parametrized

SCHEME = "a pruning mask"


def find(index: StateIndex) -> Iterator[WeightGroup]:
    names = [(key.removesuffix("_orig"), key, f"{key.removesuffix('_orig')}_mask") for key in index.ending("_orig")]
    for key, original in parametrized(index, "original"):
        if is_alone(index, parent(original), 2):
            names.append((key, original, f"{parent(original)}.0.mask"))
    for key, original, mask in names:
        pieces = index.present([original, mask])
        if len(pieces) == 2:
            yield WeightGroup(key, SCHEME, pieces, partial(_decode, key, pieces), is_quantized=False)


def _decode(key: str, pieces: Mapping[str, Tensor]) -> dict[str, Tensor]:
    original, mask = pieces.values()
    require(original.shape == mask.shape and original.dtype.kind == "float" and can_decode(mask.dtype))

    def make(start: int, stop: int) -> Array:
        return np.asarray(original.values(start, stop) * mask.values(start, stop))

    return {key: Tensor(original.dtype, original.shape, computed(original.dtype, original.shape, make))}


def pieces_for(weight: Tensor, like: WeightGroup) -> dict[str, Tensor]:
    """Returns the original and the mask for a weight. Each zero counts as pruned."""
    (original_key, _), (mask_key, mask) = like.pieces.items()
    mask_type = weight.dtype if mask.dtype.kind == "float" else mask.dtype
    return {original_key: weight, mask_key: weight.mapped(lambda values: values != 0, mask_type)}
