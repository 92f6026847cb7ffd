"""torch.nn.utils.parametrize. A file holds a parametrization's tensors and never its formula."""

from collections.abc import Iterator

from ..core.names import child, leaf, parent
from .group import StateIndex, WeightGroup, undecodable


def parametrized(index: StateIndex, name: str) -> Iterator[tuple[str, str]]:
    """fc.weight with fc.parametrizations.weight.original, for each tensor of that last name."""
    for stored in index.named(name):
        holder = parent(stored)
        if leaf(parent(holder)) == "parametrizations":
            yield child(parent(parent(holder)), leaf(holder)), stored


def tensors_under(index: StateIndex, holder: str) -> list[str]:
    """Its originals, and the tensors of each function in its chain."""
    paths = [holder, *(f"{holder}.{position}" for position in range(8))]
    return [key for path in paths for key in index.layers.get(path, ())]


def find(index: StateIndex) -> Iterator[WeightGroup]:
    """Those that no other scheme has claimed."""
    for key, stored in (*parametrized(index, "original"), *parametrized(index, "original0")):
        pieces = index.present(tensors_under(index, parent(stored)))
        decode = undecodable("its formula is in the model's code. Call remove_parametrizations before saving")
        yield WeightGroup(key, "a parametrization", pieces, decode, is_quantized=False)
