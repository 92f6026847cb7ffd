"""What differs about paths from one system to another."""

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
    """For comparing paths: with links followed, and never in the extended form."""
    try:
        text = os.path.realpath(path)
    except OSError:  # Wine cannot resolve a long path
        path = Path(os.path.abspath(path))
        return real_path(path.parent) / path.name if path.name else path
    if text.startswith(f"{_EXTENDED}UNC"):
        return Path("\\" + text.removeprefix(f"{_EXTENDED}UNC"))
    return Path(text.removeprefix(_EXTENDED))


def is_same_path(a: Path, b: Path) -> bool:
    """Also for paths at which there is nothing yet."""
    return os.path.normcase(real_path(a)) == os.path.normcase(real_path(b))


def is_reserved(name: str) -> bool:
    """Whether Windows would take the name for a device, or write the file under another."""
    return bool(_RESERVED.fullmatch(name))


def extended(path: Path) -> Path:
    """A long path in the form that frees it of Windows' limit."""
    text = os.path.abspath(path)
    if not WINDOWS or len(text) < LONG or text.startswith(_EXTENDED):
        return path
    is_share = text.startswith("\\\\")
    return Path(f"{_EXTENDED}UNC{text[1:]}" if is_share else _EXTENDED + text)


def expanded(paths: Iterable[Path]) -> list[Path]:
    """Windows' shells pass wildcards on as they were typed. A path that exists, or matches nothing, stays as it is."""
    found: list[Path] = []
    for path in map(extended, paths):
        matches = [] if os.path.lexists(path) else sorted(glob.glob(str(path)))
        found += [Path(match) for match in matches] or [path]
    return found
