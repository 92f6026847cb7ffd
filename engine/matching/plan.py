"""Turns paired layers into the edits that give a file the model's names."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from itertools import pairwise

from ..base.edit import Edit
from ..base.progress import cancellable
from ..core.architecture import Architecture, Shape
from ..core.names import child, is_regenerated, leaf, natural_order, parent
from ..edits.keys import Rename
from ..edits.layout import Fuse, Reshape, Split
from .layers import Layer, Shapes, layers_of
from .pairing import Pairing


@dataclass
class Plan:
    names: dict[str, str] = field(default_factory=dict)
    fusions: list[Fuse] = field(default_factory=list)
    splits: list[Split] = field(default_factory=list)
    reshapes: list[Reshape] = field(default_factory=list)
    reasons: dict[str, tuple[str, str]] = field(default_factory=dict)  # the file's key → what it becomes, and why

    @property
    def edits(self) -> tuple[Edit, ...]:
        return (*([Rename(self.names)] if self.names else []), *self.fusions, *self.splits, *self.reshapes)


def has_real_order(keys: Iterable[str], dtypes: Mapping[str, object]) -> bool:
    """Sorted keys tell nothing, even in a format that keeps order: they may have come from one that does not."""
    names = list(keys)
    by_dtype: dict[object, list[str]] = {}
    for key in names:
        by_dtype.setdefault(dtypes.get(key), []).append(key)
    if all(group == sorted(group) for group in by_dtype.values()):
        return False
    if all(natural_order(a) <= natural_order(b) for a, b in pairwise(names)):
        return False
    # A module lists its tensors together, so a layer that comes back later means that they were shuffled.
    layers = [parent(key) for key in names if leaf(key) in ("weight", "bias")]
    return 1 + sum(a != b for a, b in pairwise(layers)) <= max(len(set(layers)), 1)


def match(shapes: Shapes, target: Architecture, ordered: bool) -> Plan:
    wanted = {key: slot.shape for key, slot in target.slots.items()}
    pairing = Pairing(layers_of(shapes), layers_of(wanted), ordered and target.ordered)
    _forget_copies(pairing, target, of_known_only=True)
    pairing.settle()
    if pairing.file.free and _forget_copies(pairing, target, of_known_only=False):
        pairing.settle()
    plan = Plan()
    for ours, theirs, why in cancellable(pairing.pairs):
        _add(plan, ours, theirs, why)
    _add_loose_buffers(plan, pairing, shapes, wanted)
    # A key that keeps its name, for want of a partner, must not be overwritten.
    while blocked := [old for old, new in plan.names.items() if new in shapes and new not in plan.names]:
        for old in blocked:
            del plan.names[old], plan.reasons[old]
    _add_reshapes(plan, shapes, wanted)
    return plan


def _forget_copies(pairing: Pairing, target: Architecture, of_known_only: bool) -> bool:
    """A file may leave out a tied copy, so such a layer need not find a partner."""
    paired = {key for _, layer, _ in pairing.pairs for key in layer.keys.values()}
    copies: set[str] = set()
    for tie in target.ties:
        copies.update(tie if paired.intersection(tie) else () if of_known_only else tie[1:])
    if of_known_only:  # unless the file does hold a second table of that shape
        held = {shape for layer in pairing.file.free for shape in layer.shapes.values()}
        copies = {key for key in copies if target.slots[key].shape not in held}
    before = len(pairing.model.free)
    pairing.model.free = [layer for layer in pairing.model.free if not copies.issuperset(layer.keys.values())]
    return len(pairing.model.free) < before


def _add(plan: Plan, ours: Layer, theirs: Layer, why: str) -> None:
    for role, key in ours.keys.items():
        if role not in theirs.keys:
            continue
        if ours.parts:
            parts = [part.keys[role] for part in ours.parts]
            plan.fusions.append(Fuse(parts, theirs.keys[role]))
            plan.reasons |= dict.fromkeys(parts, (theirs.keys[role], "fused in the order query, key, value"))
        elif theirs.parts:
            parts = [part.keys[role] for part in theirs.parts]
            shape = ours.shapes[role] or (0,)
            sizes = [(part.shapes[role] or (shape[0] // len(parts),))[0] for part in theirs.parts]
            plan.splits.append(Split(key, parts, sizes, 0 if shape[0] == sum(sizes) else 1))
            plan.reasons[key] = " + ".join(parts), "split in that order"
        elif key != theirs.keys[role]:
            plan.names[key], plan.reasons[key] = theirs.keys[role], (theirs.keys[role], why)
    for name, key in ours.counters.items():
        if theirs.counters.get(name, key) != key:
            plan.names[key], plan.reasons[key] = theirs.counters[name], (theirs.counters[name], why)


def _add_loose_buffers(plan: Plan, pairing: Pairing, shapes: Shapes, wanted: Shapes) -> None:
    """A buffer that lies beside layers and in none, like Swin's relative_position_index, goes where they go."""
    loose = [
        key
        for key in cancellable(shapes)
        if is_regenerated(key, shapes[key]) and parent(key) not in pairing.file.layers
    ]
    homes = defaultdict(set)
    for ours, theirs, _ in cancellable(pairing.pairs if loose else ()):
        homes[parent(ours.path)].add(parent(theirs.path))
    taken = set(plan.names.values())
    for key in loose:
        places = {child(home, leaf(key)) for home in homes[parent(key)]} & wanted.keys()
        if len(places) == 1 and (new := places.pop()) != key and new not in taken and wanted[new] == shapes[key]:
            plan.names[key], plan.reasons[key] = new, (new, "neighbours")
            taken.add(new)


def _add_reshapes(plan: Plan, shapes: Shapes, wanted: Mapping[str, Shape | None]) -> None:
    """MindSpore's Conv1d has an extra axis, and a 1×1 convolution is a linear layer."""
    for key, shape in shapes.items():
        new = plan.names.get(key, key)
        goal = wanted.get(new)
        if shape is not None and goal is not None and len(shape) != len(goal):
            if [n for n in shape if n != 1] == [n for n in goal if n != 1]:
                plan.reshapes.append(Reshape(new, goal))
                plan.reasons.setdefault(key, (new, "the same values with other axes of size one"))
