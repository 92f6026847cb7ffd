"""Defines what a format says about itself, and the three kinds of reader that the registry lists."""

from collections.abc import Callable
from dataclasses import KW_ONLY

from ..base.frozen import frozen
from ..core.checkpoint import Checkpoint
from .source import Archive, Open, Source


@frozen()
class Format:
    name: str  # This is `Checkpoint.format`, which scripts see in replies.
    title: str  # People see this name.
    _: KW_ONLY
    loader: str = "its own library"  # This is what users load such a file with.
    suffixes: tuple[str, ...] = ()  # A name with one of these promises this format, or another that lists it too.


@frozen()
class FileReader:
    """Reads one run of bytes, which it recognises by their start."""

    matches: Callable[[Source], bool]
    read: Open
    formats: tuple[Format, ...]  # `read` gives one of these.


@frozen()
class ArchiveReader:
    """Reads a format that is one zip or tar, which it recognises by the names of the members."""

    matches: Callable[[Archive], bool]
    read: Callable[[Archive, Open], Checkpoint]
    formats: tuple[Format, ...]


@frozen()
class FolderReader:
    """Reads a format that is a folder. If someone has packed the folder, it is read inside that archive."""

    matches: Callable[[Archive], bool]
    read: Callable[[Archive, Open], Checkpoint]
    formats: tuple[Format, ...]


Reader = FileReader | ArchiveReader | FolderReader
