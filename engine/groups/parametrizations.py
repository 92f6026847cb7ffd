"""Finds the layers of torch.nn.utils.parametrize. A file holds their tensors and never their formula."""

from collections.abc import Iterator

from ..core.names import child, leaf, parent
from .group import StateIndex, WeightGroup, undecodable


def parametrized(index: StateIndex, name: str) -> Iterator[tuple[str, str]]:
    """Yields pairs such as fc.weight and fc.parametrizations.weight.original, for each tensor of that last name."""
    for stored in index.named(name):
        holder = parent(stored)
        if leaf(parent(holder)) == "parametrizations":
            yield child(parent(parent(holder)), leaf(holder)), stored


def tensors_under(index: StateIndex, holder: str) -> list[str]:
    """Returns a parametrization's originals, and the tensors of each function in its chain."""
    paths = [holder, *(f"{holder}.{position}" for position in range(8))]
    return [key for path in paths for key in index.layers.get(path, ())]


def is_alone(index: StateIndex, holder: str, count: int) -> bool:
    """Returns whether the chain is one function with `count` tensors in all.

    A further function may have no tensors. torch.save still records its name, in the state dict's metadata.
    """
    has_second = f"{holder}.1" in (getattr(index.state, "metadata", None) or {})
    return len(tensors_under(index, holder)) == count and not has_second


def find(index: StateIndex) -> Iterator[WeightGroup]:
    """Yields every parametrization. Those that no earlier scheme has claimed cannot be computed."""
    for key, stored in (*parametrized(index, "original"), *parametrized(index, "original0")):
        pieces = index.present(tensors_under(index, parent(stored)))
        decode = undecodable("its formula is in the model's code. Call remove_parametrizations before saving")
        yield WeightGroup(key, "a parametrization", pieces, decode, is_quantized=False)
