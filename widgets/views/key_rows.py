"""The rows of the Keys view: the file's keys beside the model's, grouped by pattern."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from ...engine.base.findings import Refusal
from ...engine.base.progress import cancellable
from ...engine.base.wording import counted
from ...engine.core.architecture import Architecture, Shape
from ...engine.core.names import pattern
from ...engine.edits.keys import RenamePattern
from ..common.tree import Node, folded

# In the order in which they are listed, each with its tone.
STATES = {
    "✖ name clash": "error",
    "✖ only in the file": "error",
    "✖ only in the model": "error",
    "✖ shape differs": "error",
    "→ would be renamed": "info",
    "✔ fits": "",
    "": "",
}
CLASH, UNEXPECTED, MISSING, MISMATCH, RENAMED, FITS, NO_TARGET = STATES


class KeyRow(NamedTuple):
    state: str
    ours: str
    our_shape: Shape | None
    theirs: str
    their_shape: Shape | None
    members: int = 0  # if it stands for a group


@dataclass(frozen=True)
class Keys:
    shapes: Mapping[str, Shape | None]
    target: Architecture | None
    proposed: Mapping[str, Sequence[str]]  # what the pending fixes would make of each key
    reshaped: Collection[str] = ()  # keys that those fixes also fuse, split or turn


def key_nodes(keys: Keys, text: str, problems_only: bool, rename: RenamePattern) -> tuple[Sequence[Node], str, bool]:
    """The rows, a line on what the pattern would do, and whether it can be applied."""
    slots = keys.target.slots if keys.target else {}
    try:
        typed = rename.names(keys.shapes) if rename.old or rename.new else {}
    except Refusal as refusal:
        return (), refusal.findings[0].detail, False
    proposed = {old: [new] for old, new in typed.items()} if typed else keys.proposed
    rows, taken, clashes = [], set(), 0
    for key, shape in cancellable(keys.shapes.items()):
        for new in proposed.get(key, (key,)):
            slot = slots.get(new)
            clash = bool(typed) and new in taken
            state = RENAMED if new != key else FITS if slot else NO_TARGET
            if clash or (keys.target and not (slot and (slot.shape in (None, shape) or key in keys.reshaped))):
                state = CLASH if clash else MISMATCH if slot else UNEXPECTED
            rows.append(KeyRow(state, key, shape, new if slot or new != key else "", slot.shape if slot else None))
            taken.add(new)
            clashes += clash
    rows += [KeyRow(MISSING, "", None, key, slot.shape) for key, slot in slots.items() if key not in taken]
    wanted = text.casefold()
    groups: dict[str, dict[tuple[str, str], list[Node]]] = {state: {} for state in STATES}
    for row in cancellable(rows):
        if (wanted in f"{row.ours} {row.theirs}".casefold() or wanted in pattern(row.ours).casefold()) and not (
            problems_only and row.state in (FITS, NO_TARGET)
        ):
            groups[row.state].setdefault((pattern(row.ours), pattern(row.theirs)), []).append(Node(row.ours, row))
    nodes = [_group(names, members) for group in groups.values() for names, members in cancellable(group.items())]
    if not typed:
        return folded(nodes), "No key matches." if rename.old else "", False
    fits = f"; {sum(new in slots for new in typed.values()):,} of them are then the model's" if keys.target else ""
    line = (
        f"{counted(clashes, 'name')} would clash." if clashes else f"{counted(len(typed), 'key')} would change{fits}."
    )
    return folded(nodes), line, not clashes


def _group(names: tuple[str, str], members: list[Node]) -> Node:
    if len(members) == 1:
        return members[0]
    first = members[0].value
    uniform = all((m.value.our_shape, m.value.their_shape) == (first.our_shape, first.their_shape) for m in members)
    ours, theirs = (first.our_shape, first.their_shape) if uniform else (None, None)
    return Node(names[0], KeyRow(first.state, names[0], ours, names[1], theirs, len(members)), folded(members))
