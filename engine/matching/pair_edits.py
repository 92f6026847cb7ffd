"""The edits that carry out any choice of pairs."""

from collections.abc import Collection, Sequence

from ..base.edit import Edit
from ..base.pair import Pair
from ..base.progress import cancellable
from ..edits.keys import Rename
from ..edits.layout import Fuse, Split

SET_ASIDE = "unmatched."


def edits_for(pairs: Sequence[Pair], keys: Collection[str]) -> tuple[Edit, ...]:
    """`keys` are all that the file has. One that stays, under a name that a pair needs, gets a prefix."""
    renames = {pair.old[0]: pair.new[0] for pair in cancellable(pairs) if len(pair.old) == len(pair.new) == 1}
    needed = {key for pair in pairs for key in pair.new}
    names = {old: new for old, new in renames.items() if old != new}
    for key in cancellable(keys):
        if key in needed and key not in renames:
            names[key] = _free_name(key, keys)
    edits = [edit for pair in pairs for edit in pair.before]
    if names:
        edits.append(Rename(names))
    for pair in cancellable(pairs):
        old = [names.get(key, key) for key in pair.old]
        if len(pair.old) > 1:
            edits.append(Fuse(old, pair.new[0]))
        elif len(pair.new) > 1:
            edits.append(Split(old[0], pair.new, pair.sizes))
    return (*edits, *(edit for pair in pairs for edit in pair.after))


def _free_name(key: str, keys: Collection[str]) -> str:
    while key in keys:
        key = SET_ASIDE + key
    return key
