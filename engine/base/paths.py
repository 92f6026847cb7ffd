"""Handles what differs about paths from one system to another."""

import glob
import os
import re
from collections.abc import Iterable
from pathlib import Path

WINDOWS = os.name == "nt"
LONG = 180  # Windows stops at 260 characters, and staging and a folder's files add to the path that was given
_EXTENDED = "\\\\?\\"
_RESERVED = re.compile(r'(con|prn|aux|nul|com[1-9]|lpt[1-9]) *(\..*)?|.*[. ]|.*[<>:"|?*].*', re.I | re.S)


def real_path(path: Path) -> Path:
    """Returns a path that can be compared: links are followed, and Windows' extended form is removed."""
    try:
        text = os.path.realpath(path)
    except OSError:  # Wine cannot resolve a long path
        path = Path(os.path.abspath(path))
        return real_path(path.parent) / path.name if path.name else path
    if text.startswith(f"{_EXTENDED}UNC"):
        return Path("\\" + text.removeprefix(f"{_EXTENDED}UNC"))
    return Path(text.removeprefix(_EXTENDED))


def is_same_path(a: Path, b: Path) -> bool:
    """Says whether two paths name the same place, even if there is nothing there yet."""
    return os.path.normcase(real_path(a)) == os.path.normcase(real_path(b))


def is_reserved(name: str) -> bool:
    """Says whether Windows would take the name for a device, or write the file under another name."""
    return bool(_RESERVED.fullmatch(name))


def extended(path: Path) -> Path:
    """Returns a long path in the form that frees it of Windows' limit on length."""
    text = os.path.abspath(path)
    if not WINDOWS or len(text) < LONG or text.startswith(_EXTENDED):
        return path
    is_share = text.startswith("\\\\")
    return Path(f"{_EXTENDED}UNC{text[1:]}" if is_share else _EXTENDED + text)


def expanded(paths: Iterable[Path]) -> list[Path]:
    """Expands wildcards, which Windows' shells pass on as typed. A path that exists, or matches nothing, is kept."""
    found: list[Path] = []
    for path in map(extended, paths):
        matches = [] if os.path.lexists(path) else sorted(glob.glob(str(path)))
        found += [Path(match) for match in matches] or [path]
    return found
