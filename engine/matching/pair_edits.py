"""Turns any choice of pairs into the edits that carry it out."""

from collections import defaultdict
from collections.abc import Collection, Sequence

from ..base.edit import Edit
from ..base.pair import Pair
from ..base.progress import cancellable
from ..edits.base import KeyEdit
from ..edits.guesses import Guess
from ..edits.keys import Rename
from ..edits.layout import Fuse, Split

SET_ASIDE = "unmatched."


def edits_for(pairs: Sequence[Pair], keys: Collection[str]) -> tuple[Edit, ...]:
    """Returns the edits for these pairs. `keys` are all of the file's keys.

    A key that has no pair gets a prefix if a pair needs its name.
    """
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
    after = [edit for pair in pairs for edit in pair.after if not isinstance(edit, Guess)]
    # An edit of the whole checkpoint is made once, however many pairs ask for it.
    of_the_whole = dict.fromkeys(edit for edit in after if not isinstance(edit, KeyEdit))
    return (*edits, *(edit for edit in after if isinstance(edit, KeyEdit)), *of_the_whole, *guesses_of(pairs))


def guesses_of(pairs: Sequence[Pair]) -> list[Guess]:
    """Returns one guess for each assumption that the pairs make, with all the keys that rest on it."""
    keys: dict[tuple[str, str], list[str]] = defaultdict(list)
    for pair in cancellable(pairs):
        for edit in pair.after:
            if isinstance(edit, Guess):
                keys[edit.code, edit.assumption] += edit.keys
    return [Guess(code, tuple(guessed), assumption) for (code, assumption), guessed in keys.items()]


def _free_name(key: str, keys: Collection[str]) -> str:
    while key in keys:
        key = SET_ASIDE + key
    return key
