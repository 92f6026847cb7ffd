"""Finds the user's Python interpreters, and which frameworks each has."""

import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from ..base.findings import BadRequest
from ..base.paths import WINDOWS
from ..base.progress import report
from .runner import ProbeFailed, run_job

IN_ENVIRONMENT = ("bin/python", "Scripts/python.exe", "python.exe")


@dataclass(frozen=True)
class Interpreter:
    path: str
    origin: str
    versions: dict[str, str]

    @property
    def frameworks(self) -> str:
        return ", ".join(f"{name} {v}" for name, v in self.versions.items() if name != "python") or "no framework"


def find_interpreters(near: Path | None = None) -> list[Interpreter]:
    """Those with a framework come first. `near` is a model file that the user chose, and so already trusts."""
    places: dict[str, str] = {}
    for path, origin in _places(near):
        if path.is_file():
            places.setdefault(str(path.absolute()), origin)  # not resolved: a venv's python is a link
    found = []
    for done, (executable, origin) in enumerate(places.items()):
        report("Looking for interpreters", done, len(places))
        with suppress(ProbeFailed, BadRequest):
            found.append(Interpreter(executable, origin, run_job(executable, "frameworks", {}, 20)))
    return sorted(found, key=lambda one: not one.versions.keys() & {"torch", "mindspore"})


def _places(near: Path | None) -> Iterator[tuple[Path, str]]:
    environments = [(os.environ.get("VIRTUAL_ENV"), "active venv"), (os.environ.get("CONDA_PREFIX"), "active conda")]
    if near:
        for folder in near.absolute().parents[:3]:
            environments += [(str(folder / name), "beside the model") for name in (".venv", "venv")]
    with suppress(OSError):
        listed = (Path.home() / ".conda/environments.txt").read_text(errors="replace").splitlines()
        environments += [(line.strip(), "conda") for line in listed]
    yield from ((Path(root, name), origin) for root, origin in environments if root for name in IN_ENVIRONMENT)
    if not getattr(sys, "frozen", False):
        yield Path(sys.executable), "this app's own"
    for folder in _path_folders():
        programs = filter(None, (_program(folder, name) for name in ("python", "python3")))
        if program := next(programs, None):
            yield program, "PATH"


def on_path(python: str) -> str:
    """A bare name is looked up here, since Windows would try the current folder first."""
    if Path(python).name != python:
        return python
    for folder in _path_folders():
        if program := _program(folder, python):
            return str(program)
    raise BadRequest.of("bad-request", f"{python} cannot be run", "It is not on PATH; give its full path.")


def _path_folders() -> list[Path]:
    """Never the current one, where a program may have come with a download."""
    return [folder for folder in map(Path, os.get_exec_path()) if folder.is_absolute()]


def _program(folder: Path, name: str) -> Path | None:
    path = folder / (f"{name.removesuffix('.exe')}.exe" if WINDOWS else name)
    return path if os.path.isfile(path) and os.access(path, os.X_OK) else None
