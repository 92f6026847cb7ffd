"""The edits that carry out any choice of pairs."""

from collections.abc import Collection, Sequence

from ..base.edit import Edit
from ..base.pair import Pair
from ..base.progress import cancellable
from ..edits.base import KeyEdit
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
            edits.append(Fuse(old, pair.new[0], pair.axis))
        elif len(pair.new) > 1:
            edits.append(Split(old[0], pair.new, pair.sizes, pair.axis))
    after = [edit for pair in pairs for edit in pair.after]
    # An edit of the whole checkpoint is made once, however many pairs ask for it.
    of_the_whole = dict.fromkeys(edit for edit in after if not isinstance(edit, KeyEdit))
    return (*edits, *(edit for edit in after if isinstance(edit, KeyEdit)), *of_the_whole)


def _free_name(key: str, keys: Collection[str]) -> str:
    while key in keys:
        key = SET_ASIDE + key
    return key
