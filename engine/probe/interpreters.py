"""Finds the user's Python interpreters, and which frameworks each has."""

import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from ..base.findings import BadRequest, Topic
from ..base.frozen import frozen
from ..base.paths import WINDOWS
from ..base.progress import report
from .runner import ProbeFailed, run_job

IN_ENVIRONMENT = ("bin/python", "Scripts/python.exe", "python.exe")


@frozen()
class Interpreter:
    path: str
    origin: str
    versions: dict[str, str]

    @property
    def frameworks(self) -> str:
        return ", ".join(f"{name} {v}" for name, v in self.versions.items() if name != "python") or "no framework"


def find_interpreters(near: Path | None = None) -> list[Interpreter]:
    """Returns those with a framework first. `near` is code that the user trusts, since its environment is run."""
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


def project_interpreter(path: Path) -> Path | None:
    """Returns the interpreter of the environment that lies in a project's folder. Nothing is run to find it."""
    folder = path.absolute() if path.is_dir() else path.absolute().parent
    for project in (folder, *folder.parents[:2]):
        for name in (".venv", "venv", "env", ".env", ".conda"):
            for program in IN_ENVIRONMENT:
                if (project / name / program).is_file():
                    return project / name / program
    return None


def _places(near: Path | None) -> Iterator[tuple[Path, str]]:
    environments = [(os.environ.get("VIRTUAL_ENV"), "active venv"), (os.environ.get("CONDA_PREFIX"), "active conda")]
    if near and (own := project_interpreter(near)):
        yield own, "beside the model"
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
    """Looks a bare name up on PATH, since Windows would try the current folder first."""
    if Path(python).name != python:
        return python
    for folder in _path_folders():
        if program := _program(folder, python):
            return str(program)
    detail = "It is not on PATH, so give its full path."
    raise BadRequest.of("bad-request", f"{python} cannot be run", detail, topic=Topic.ENVIRONMENT)


def _path_folders() -> list[Path]:
    """Returns PATH without the current folder, where a program may have come with a download."""
    return [folder for folder in map(Path, os.get_exec_path()) if folder.is_absolute()]


def _program(folder: Path, name: str) -> Path | None:
    path = folder / (f"{name.removesuffix('.exe')}.exe" if WINDOWS else name)
    return path if os.path.isfile(path) and os.access(path, os.X_OK) else None
