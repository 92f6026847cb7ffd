"""Stops any edit that would part the pieces of a weight."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from ..base.findings import Refusal
from ..base.wording import short_list
from ..core.checkpoint import Checkpoint
from ..core.lineage import Move, Step
from ..core.names import leaf
from ..core.tensor import Tensor
from .discovery import find_groups, groups_of
from .group import WeightGroup
from .layer import ACTIVATION_SCALES

DISPENSABLE = {*ACTIVATION_SCALES, "weight_format"}  # the weight is the same without them


class Parted(Refusal):
    """An edit would have changed some of a weight's pieces and not the others."""


def with_pieces(state: Mapping[Any, Any], keys: Iterable[str]) -> list[str]:
    """Returns the keys, with the name of a weight replaced by the names of all its pieces."""
    groups = {group.key: group for group in find_groups(state)}
    return list(dict.fromkeys(name for key in keys for name in (groups[key].pieces if key in groups else [key])))


def with_siblings(state: Mapping[Any, Any], keys: set[str]) -> set[str]:
    """Returns the keys, and all the pieces of each weight that has a piece among them."""
    return keys.union(*(group.pieces for group in find_groups(state) if not keys.isdisjoint(group.pieces)))


def lost_with(checkpoint: Checkpoint, is_lost: Callable[[Tensor], bool]) -> set[Tensor]:
    """Returns all the pieces of each weight that has a lost one."""
    lost: set[Tensor] = set()
    for weights in checkpoint.weight_sets:
        for group in groups_of(checkpoint, weights):
            pieces = [piece for piece in group.pieces.values() if isinstance(piece, Tensor)]
            if any(map(is_lost, pieces)):
                lost.update(pieces)
    return lost


def require_whole(before: Mapping[Any, Any], after: Mapping[Any, Any], steps: Sequence[Step]) -> None:
    """Requires that the steps from `before` to `after` have moved each group as one, or removed it whole."""
    groups = [group for group in find_groups(before) if len(group.pieces) > 1]
    if not groups:
        return
    places = {key: key for group in groups for key in group.pieces}  # from the name now to the name before
    changed: set[str] = set()
    for step in steps:
        _follow(step.moves, places, changed)
    names: dict[str, list[str]] = {}
    for name, origin in places.items():
        names.setdefault(origin, []).append(name)
    owners = {key: group for group in find_groups(after) for key in group.pieces}
    for group in groups:
        needed = [key for key in group.pieces if leaf(key) not in DISPENSABLE]
        if gone := [key for key in needed if key not in names]:
            if len(gone) < len(needed):
                raise _parted(group, f"Dropping {short_list(gone)} would change the weight. Drop all of its pieces")
        elif group.is_quantized and not changed.isdisjoint(needed):
            raise _parted(group, "Their values mean nothing apart. Leave them as they are")
        elif not _are_together(group, [names[key] for key in needed], owners):
            raise _parted(group, "They would no longer lie together. Rename the whole layer")


def _follow(moves: Iterable[Move], places: dict[str, str], changed: set[str]) -> None:
    lifted = {name: places.pop(name) for move in moves for name in move.old if isinstance(name, str) and name in places}
    for move in moves:
        origins = [lifted[name] for name in move.old if name in lifted]
        new = [name for name in move.new if isinstance(name, str)]
        changed.update(places[name] for name in new if name in places)  # written over
        if origins and new:
            places.update(dict.fromkeys(new, origins[0]))
            if not move.values_kept:
                changed.update(origins)


def _are_together(group: WeightGroup, names: list[list[str]], owners: Mapping[str, WeightGroup]) -> bool:
    """Returns whether the pieces still form a group. `names` has each piece's names, of which a tie gives several."""
    homes = [{owners.get(name) for name in alike} for alike in names]
    is_alike = all(owner and owner.scheme == group.scheme for owner in homes[0])
    return is_alike and all(home == homes[0] for home in homes)


def _parted(group: WeightGroup, advice: str) -> Parted:
    other_way = "dequantize" if group.is_quantized else "fold"
    detail = f"It is stored as {group.scheme}, in {short_list(group.pieces, 6)}. {advice}, or {other_way} it first."
    return Parted(Refusal.of(group.code, f"The pieces of {group.key} belong together", detail, group.pieces).findings)
