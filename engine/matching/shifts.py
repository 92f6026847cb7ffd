"""Names that both sides have, and that do not mean the same layer."""

from collections import defaultdict
from collections.abc import Iterable

from ..base.progress import cancellable
from ..core.names import in_natural_order, parent, pattern
from .layers import Layer


def shifted_paths(file: dict[str, Layer], model: dict[str, Layer]) -> set[str]:
    """Of layers, or of containers with all that is in them."""
    return _renumbered(file, model) | _moved(file, model)


def _moved(file: dict[str, Layer], model: dict[str, Layer]) -> set[str]:
    """Shapes that clash by name and agree in turn, as where Swin downsamples after a stage or before the next."""
    clashing = {
        pattern(path) for path in cancellable(file) if path in model and file[path].shapes != model[path].shapes
    }
    kinds: list[dict[str, list[str]]] = [defaultdict(list), defaultdict(list)]
    for side, paths in zip((file, model), kinds, strict=True):
        for path in in_natural_order(side) if clashing else ():
            paths[pattern(path)].append(path)
    ours, theirs = kinds
    return {
        path
        for kind in clashing
        if [file[path].shapes for path in ours[kind]] == [model[path].shapes for path in theirs[kind]]
        for path in ours[kind]
    }


def _renumbered(file: Iterable[str], model: Iterable[str]) -> set[str]:
    """Children that are numbered differently on the two sides, as after a Dropout is put into a Sequential."""
    families: list[dict[str, set[str]]] = [defaultdict(set), defaultdict(set)]
    for paths, family in zip((file, model), families, strict=True):
        seen = set()
        for path in cancellable(paths):
            while path and path not in seen:
                seen.add(path)
                if path[-1].isdigit():
                    family[path.rstrip("0123456789")].add(path)
                path = parent(path)
    ours, theirs = families
    return {
        path
        for stem, members in ours.items()
        if len(members) == len(theirs.get(stem, ())) and members != theirs[stem]
        for path in members
    }
