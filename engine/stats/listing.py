"""Lists the tensors to measure. A quantized or reparametrized weight stands in place of its pieces."""

from dataclasses import field

from ..base.frozen import frozen
from ..base.progress import cancellable
from ..core.checkpoint import Checkpoint
from ..core.tensor import Tensor
from ..core.tree import route_name, walk
from ..groups.discovery import groups_of
from ..groups.group import WeightGroup


@frozen()
class Listing:
    """The listed tensors, by their full names as in `Checkpoint.tensors`."""

    tensors: dict[str, Tensor] = field(default_factory=dict)
    keys: dict[str, str] = field(default_factory=dict)  # It gives each weight's key within its set of weights.
    # It gives the group of each computed weight, and of each piece whose weight cannot be computed.
    groups: dict[str, WeightGroup] = field(default_factory=dict)
    part_of: dict[str, str] = field(default_factory=dict)  # It gives the weight that replaces each piece.


def list_weights(checkpoint: Checkpoint) -> Listing:
    listing = Listing()
    replacements: dict[str, dict[str, Tensor]] = {}
    for weights in checkpoint.weight_sets:
        home = route_name((*weights.route, ""))
        listing.keys.update((home + key, key) for key in cancellable(weights.tensors))
        for group in cancellable(groups_of(checkpoint, weights)):
            pieces = [home + route_name(route) for route, _ in walk(dict(group.pieces))]
            if group.problem:
                listing.groups.update(dict.fromkeys(pieces, group))
                continue
            computed = {home + key: tensor for key, tensor in group.weights.items()}
            replacements.update(dict.fromkeys(pieces, computed))
            listing.keys.update((home + key, key) for key in group.weights)
            listing.groups.update(dict.fromkeys(computed, group))
            listing.part_of.update(dict.fromkeys(pieces, home + group.key))
    for name, tensor in cancellable(checkpoint.tensors.items()):
        if name in replacements:
            listing.tensors.update(replacements[name])
        else:
            listing.tensors.setdefault(name, tensor)
    return listing
