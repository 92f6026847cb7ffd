"""Reads classes and attributes from the inert form of a pickle."""

from collections.abc import Iterator
from typing import Any

from ...core.blobs import Blob
from ...formats.containers.archives import SIGNATURE, open_zip
from ...formats.pickles.machine import PERSISTENT, Call, LongText, Name, Pickle, unpickle
from ...formats.source import small
from ...formats.torch.torch_pickles import is_legacy, legacy_pickles, torch_root

_RECONSTRUCTOR = Name("copyreg", "_reconstructor")


def main_pickle(blob: Blob, *, locate: bool = False) -> Pickle:
    """Returns the pickle that holds the saved object, in a torch file of either format or a plain pickle."""
    head = blob.peek(0, 32)
    if head.startswith(SIGNATURE):
        archive = open_zip(blob)
        return unpickle(archive.under(torch_root(archive) or "")["data.pkl"], locate=locate)
    return legacy_pickles(blob, locate)[-1] if is_legacy(head) else unpickle(blob, locate=locate)


def class_of(made: Any) -> Name | None:
    if not isinstance(made, Call):
        return None
    kind = made.args[0] if made.function == _RECONSTRUCTOR and made.args else made.function
    if isinstance(kind, Call) and kind.function is PERSISTENT:  # A legacy file gives a class with its source text.
        kind = kind.args[0][1]
    return kind if isinstance(kind, Name) else None


def entries_of(mapping: Any) -> dict[str, Any]:
    """Returns a pickled dict's entries that have text as their key. Python 2 gave an OrderedDict a list of pairs."""
    if not isinstance(mapping, Call):
        return {}
    given = mapping.args[0] if mapping.args and isinstance(mapping.args[0], list) else []
    pairs = [pair for pair in (*given, *mapping.pairs) if isinstance(pair, list | tuple) and len(pair) == 2]
    return {key: value for key, value in pairs if isinstance(key, str)}


def embedded_sources(loaded: Pickle) -> Iterator[tuple[Name, str]]:
    """Yields each class whose source text a legacy file holds, with that text."""
    for reference in loaded.references:
        match reference:
            case ("module", Name() as name, _, str() as text):
                yield name, text
            case ("module", Name() as name, _, LongText(blob) | (Blob() as blob)):
                yield name, small(blob).decode(errors="replace")
