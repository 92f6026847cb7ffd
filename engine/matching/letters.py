"""Reads letters that stand for indices, as in RegNet's f.a, f.b and f.c, or Caffe's res2a_branch2c."""

import re
from collections import defaultdict
from collections.abc import Iterable
from string import ascii_lowercase

from ..base.progress import cancellable

_LETTER = re.compile(r"(?<![^.\d])[a-z](?![^._])")


def counting_letters(paths: Iterable[str]) -> dict[str, str]:
    """Returns each path that has such letters, mapped to the same path with numbers in their place."""
    lettered = [path for path in cancellable(paths) if _LETTER.search(path)]
    siblings = defaultdict(set)
    for path in cancellable(lettered):
        for letter in _LETTER.finditer(path):
            siblings[path[: letter.start()]].add(letter[0])
    # Only a run from a to c or beyond counts: a and c may be an actor and a critic.
    stems = {stem for stem, found in siblings.items() if found == set(ascii_lowercase[: max(len(found), 3)])}

    def number(letter: re.Match[str]) -> str:
        counts = letter.string[: letter.start()] in stems
        return f"_{ascii_lowercase.index(letter[0])}" if counts else letter[0]

    return {path: _LETTER.sub(number, path) for path in cancellable(lettered)}
