"""Builds the rows of the Keys page: the file's keys beside the model's, grouped by layer and by pattern."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import field
from enum import Enum
from typing import NamedTuple

from ....engine.base.findings import Finding, Refusal
from ....engine.base.frozen import frozen
from ....engine.base.pair import Pair
from ....engine.base.progress import cancellable
from ....engine.base.wording import counted
from ....engine.checks.diagnosis import Diagnosis
from ....engine.core.architecture import Architecture
from ....engine.core.checkpoint import Checkpoint
from ....engine.core.names import parent, pattern
from ....engine.core.shape import Shape
from ....engine.edits.keys import RenamePattern
from ...common.tree import Node, folded

PairId = tuple[tuple[str, ...], tuple[str, ...]]  # It identifies a pair from one diagnosis to the next.


class KeyState(Enum):
    """The states of a key in the order in which they are listed, each with its words and its colour."""

    CLASH = "Name clash", "error"
    UNEXPECTED = "Only in the file", "error"
    MISSING = "Only in the model", "error"
    MISMATCH = "Other shape", "warning"
    RENAMED = "To be renamed", "info"
    FITS = "Fits", "muted"
    NO_TARGET = "", "muted"


class KeyRow(NamedTuple):
    """A row stands for one key, or for all the keys of a layer or of a pattern."""

    state: KeyState
    ours: str
    our_shape: Shape | None
    theirs: str
    their_shape: Shape | None
    evidence: str = ""
    is_guess: bool = False
    pairs: frozenset[PairId] = frozenset()  # The row's tick accepts or rejects these pairs.
    repeats: int = 0  # It counts the layers, if the row stands for a pattern.


@frozen()
class Keys:
    shapes: Mapping[str, Shape | None] = field(default_factory=dict)
    target: Architecture | None = None
    # It says what the pending fixes make of each key.
    proposed: Mapping[str, Sequence[str]] = field(default_factory=dict)
    review: Finding | None = None  # This is the pending fix whose pairs can be ticked.
    pairs: Mapping[str, Pair] = field(default_factory=dict)  # These are that fix's pairs, by the model's key.
    relaid: Collection[str] = ()  # The values of these keys of the model are fused, split or transposed on the way.
    our_share: float = 0.5  # The file's names take this share of the room for names.

    @property
    def offered(self) -> Sequence[Pair]:
        return self.review.fix.pairs if self.review and self.review.fix else ()


class KeyQuery(NamedTuple):
    text: str = ""
    problems_only: bool = False
    rename: RenamePattern | None = None


class KeyListing(NamedTuple):
    nodes: Sequence[Node]
    preview: str = ""  # It says what the typed pattern would do.
    can_rename: bool = False


def pair_id(pair: Pair) -> PairId:
    return pair.old, pair.new


def keys_of(checkpoint: Checkpoint, diagnosis: Diagnosis, target: Architecture | None) -> Keys:
    paired = [(step, step.fix.pairs) for step in diagnosis.steps if step.fix and step.fix.pairs]
    review, offered = paired[0] if paired else (None, ())
    every = (pair for _, pairs in paired for pair in pairs)
    relaid = {key for pair in every if pair.layout or len(pair.old) != len(pair.new) for key in pair.new}
    pairs = {key: pair for pair in offered for key in pair.new}
    shapes = checkpoint.weights.shapes
    proposed = _proposed(checkpoint, diagnosis.fixed)
    return Keys(shapes, target, proposed, review, pairs, relaid, _our_share(shapes, target.slots if target else shapes))


def _our_share(ours: Collection[str], theirs: Collection[str]) -> float:
    tick = 6  # The tick and the indent take about so many characters.
    our_length = max(map(len, ours), default=0) + tick
    their_length = max(map(len, theirs), default=0)
    return min(max(our_length / (our_length + their_length), 0.35), 0.65)


def _proposed(checkpoint: Checkpoint, fixed: Checkpoint) -> dict[str, list[str]]:
    # It maps each present name to the file's keys that it holds.
    held: dict[object, list[str]] = {key: [key] for key in checkpoint.weights.shapes}
    for step in fixed.steps[len(checkpoint.steps) :]:
        if step.drops_the_rest:
            break
        if step.home != checkpoint.weights.route:
            continue
        moves = [move for move in step.moves if move.old and move.new]
        lifted = {name: held.get(name, []) for move in cancellable(moves) for name in move.old}
        for name in lifted:
            held.pop(name, None)
        for move in cancellable(moves):
            sources = [key for name in move.old for key in lifted[name]]
            held.update(dict.fromkeys(move.new, sources))
    proposed: dict[str, list[str]] = {}
    for place, keys in cancellable(held.items()):
        for key in keys:
            proposed.setdefault(key, []).append(str(place))
    return proposed


def key_nodes(keys: Keys, query: KeyQuery) -> KeyListing:
    try:
        typed = query.rename.names(keys.shapes) if query.rename else {}
    except Refusal as refusal:
        return KeyListing((), refusal.findings[0].detail)
    rows = list(_rows(keys, typed))
    wanted = query.text.casefold()
    groups: dict[KeyState, dict[tuple[str, str], dict[tuple[str, str], list[Node]]]] = {state: {} for state in KeyState}
    for row in cancellable(rows):
        if query.problems_only and row.state in (KeyState.FITS, KeyState.NO_TARGET):
            continue
        if wanted and wanted not in f"{row.ours} {row.theirs} {pattern(row.ours)}".casefold():
            continue
        layer = _layer_of(row)
        layers = groups[row.state].setdefault((pattern(layer[0]), pattern(layer[1])), {})
        layers.setdefault(layer, []).append(Node(row.ours, row))
    nodes = []
    for patterns in groups.values():
        for layers in cancellable(patterns.values()):
            members = [_group(layer, leaves, repeats=0) for layer, leaves in cancellable(layers.items())]
            names = _shared([ours for ours, _ in layers]), _shared([theirs for _, theirs in layers])
            nodes.append(_group(names, members, repeats=len(members)))
    if not typed:
        return KeyListing(folded(nodes), "No key matches." if query.rename else "")
    if clashes := sum(row.state is KeyState.CLASH for row in rows):
        return KeyListing(folded(nodes), f"{counted(clashes, 'name')} would clash.")
    preview = f"{counted(len(typed), 'key')} would change"
    if keys.target:
        preview += f"; {sum(new in keys.target.slots for new in typed.values()):,} of them are then the model's"
    return KeyListing(folded(nodes), f"{preview}.", can_rename=True)


def _rows(keys: Keys, typed: Mapping[str, str]) -> Iterator[KeyRow]:
    """Yields a row for each key. A pattern that is being typed is previewed in place of the pending fixes."""
    slots = keys.target.slots if keys.target else {}
    proposed = {old: [new] for old, new in typed.items()} if typed else keys.proposed
    uses = Counter(new for key in keys.shapes for new in proposed.get(key, (key,)))
    for key, shape in cancellable(keys.shapes.items()):
        for new in proposed.get(key, (key,)):
            slot = slots.get(new)
            pair = None if typed else keys.pairs.get(new)
            if typed and uses[new] > 1:
                state = KeyState.CLASH
            elif keys.target and not slot:
                state = KeyState.UNEXPECTED
            elif slot and slot.shape not in (None, shape) and new not in keys.relaid:
                state = KeyState.MISMATCH
            elif new != key or pair:
                state = KeyState.RENAMED
            else:
                state = KeyState.FITS if slot else KeyState.NO_TARGET
            theirs = new if slot or (new != key and (typed or not keys.target)) else ""
            row = KeyRow(state, key, shape, theirs, slot.shape if slot else None)
            if pair:
                evidence = ", ".join(filter(None, [pair.layout, pair.reason]))
                row = row._replace(evidence=evidence, is_guess=pair.is_guess, pairs=frozenset([pair_id(pair)]))
            yield row
    for key, slot in slots.items():
        if key not in uses:
            yield KeyRow(KeyState.MISSING, "", None, key, slot.shape)


def _layer_of(row: KeyRow) -> tuple[str, str]:
    """Returns both keys' layers, or the keys themselves if they have none or differ only at their ends."""
    ours, theirs = parent(row.ours), parent(row.theirs)
    if ours == theirs and row.ours != row.theirs:
        return row.ours, row.theirs
    return ours or row.ours, theirs or row.theirs


def _shared(names: list[str]) -> str:
    """Returns the names' pattern. Only the indices that vary become *, so layer2 → stages.1 stays visible."""
    columns = zip(*(name.split(".") for name in names), strict=False)
    return ".".join(segments[0] if len(set(segments)) == 1 else "*" for segments in columns)


def _group(names: tuple[str, str], members: list[Node], repeats: int) -> Node:
    """Returns a parent row. A layer shows its largest tensor's shape, and a pattern the shape its layers share."""
    if len(members) == 1:
        return members[0]
    rows: list[KeyRow] = [member.value for member in members]
    shown = max(rows, key=lambda row: len(row.our_shape or row.their_shape or ()))
    if repeats and any((row.our_shape, row.their_shape) != (shown.our_shape, shown.their_shape) for row in rows):
        shown = shown._replace(our_shape=None, their_shape=None)
    weakest = next((row for row in rows if row.is_guess), shown)
    pairs = frozenset(pair for row in rows for pair in row.pairs)
    row = KeyRow(
        shown.state,
        names[0],
        shown.our_shape,
        names[1],
        shown.their_shape,
        weakest.evidence,
        weakest.is_guess,
        pairs,
        repeats,
    )
    return Node(names[0], row, folded(members))
