"""Decides which file of a project an import means, without importing anything."""

from __future__ import annotations

import contextlib
import importlib.util
import os
import sys
from typing import Iterator, Sequence

MOST_FILES = 30_000
MOST_FILES_A_FOLDER = 2000  # A folder that starts with this many other files holds data.
_NOT_CODE = ("__pycache__", "node_modules", "site-packages", "dist-packages", "__MACOSX")
_FRAMEWORKS = ("torch", "torchvision", "mindspore", "numpy")


def project_files(root: str, suffixes: tuple[str, ...]) -> Iterator[str]:
    """Yields a project's files, the shallowest first. Hidden folders, environments and data sets are passed over."""
    folders = [root]
    for folder in folders:
        if len(folders) > MOST_FILES:
            return
        files: list[str] = []
        inner: list[str] = []
        others = 0
        with contextlib.suppress(OSError), os.scandir(folder) as entries:
            for entry in entries:
                if entry.name in ("pyvenv.cfg", "conda-meta") and folder != root:
                    files, inner = [], []
                    break
                if entry.name.startswith(".") or entry.name in _NOT_CODE:
                    continue
                if entry.is_dir(follow_symlinks=False):
                    inner.append(entry.path)
                elif entry.name.endswith(suffixes) and entry.is_file():
                    files.append(entry.path)
                else:
                    others += 1
                    if others > MOST_FILES_A_FOLDER and folder != root and not files:
                        break
        yield from sorted(files)
        if len(inner) < MOST_FILES_A_FOLDER // 4:  # More subfolders than that are the classes of a data set.
            folders += sorted(inner)


class ImportFinder:
    """A module's place is its file, or its folder if it is a package."""

    def __init__(self, root: str) -> None:
        self.root = root
        self._code_folders: list[str] | None = None
        self._found: dict[tuple[str, str], tuple[str, str] | None] = {}

    def find(self, importer: str, module: str, level: int = 0) -> str | None:
        """Returns the place of a module that the file `importer` imports, or None if it is not the project's."""
        if not level:
            found = self.find_with_base(importer, module)
            return found[0] if found else None
        folder = importer
        for _ in range(level):
            folder = os.path.dirname(folder)
        return place_in(folder, module) if module else folder

    def find_with_base(self, importer: str, module: str) -> tuple[str, str] | None:
        """Returns a module's place, and the folder that must be on sys.path for this absolute import to work."""
        if (importer, module) not in self._found:
            places = ((place_in(base, module), base) for base in self._bases(importer, module.partition(".")[0]))
            found = ((place, base) for place, base in places if place and place != importer and _holds_code(place))
            self._found[importer, module] = next(found, None)
        return self._found[importer, module]

    def _bases(self, importer: str, top: str) -> Iterator[str]:
        if top in _FRAMEWORKS or top in getattr(sys, "stdlib_module_names", sys.builtin_module_names):
            return
        folder = os.path.dirname(importer)
        while len(folder) > len(self.root):
            yield folder
            folder = os.path.dirname(folder)
        yield from (self.root, os.path.join(self.root, "src"))
        if _is_installed(top):
            return
        # Scripts often extend sys.path, or are run from a folder above the one that was chosen.
        yield from (os.path.dirname(self.root), os.path.dirname(os.path.dirname(self.root)), os.getcwd())
        if self._code_folders is None:
            self._code_folders = list(dict.fromkeys(map(os.path.dirname, project_files(self.root, (".py",)))))
        yield from sorted(self._code_folders, key=lambda one: -shared_length(one.split(os.sep), importer.split(os.sep)))


def shared_length(first: Sequence[str], second: Sequence[str]) -> int:
    """Returns how many parts two paths have in common at their start."""
    return next((n for n, (a, b) in enumerate(zip(first, second)) if a != b), min(len(first), len(second)))


def place_in(folder: str, module: str) -> str | None:
    path = os.path.join(folder, *module.split("."))
    if os.path.isfile(os.path.join(path, "__init__.py")):
        return path
    if os.path.isfile(path + ".py"):
        return path + ".py"
    return path if os.path.isdir(path) else None


def file_of(place: str) -> str:
    """Returns the file that holds a module's code. A folder without __init__.py is a package too, and has none."""
    return os.path.join(place, "__init__.py") if os.path.isdir(place) else place


def _holds_code(place: str) -> bool:
    return os.path.isfile(place) or any(project_files(place, (".py",)))


def _is_installed(name: str) -> bool:
    try:
        spec = importlib.util.find_spec(name)
    except (ImportError, ValueError):
        return False
    return bool(spec and spec.origin)
