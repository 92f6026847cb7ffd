"""Finds where the classes that a pickle names live today. It reads the user's code, and runs none of it."""

import ast
import os
import sys
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from ..base.findings import BadRequest, Finding
from ..base.wording import short_list
from ..core.checkpoint import Checkpoint
from ..export.objects.exporting import ClassPlaces, missing_classes
from ..export.objects.graph import embedded_sources, main_pickle
from ..export.objects.old_layers import name_today
from ..export.snippets.snippet import module_beside
from ..formats.pickles.machine import Name
from ..probe.client import Probe
from ..probe.runner import ProbeFailed
from ..targets.code.excerpt import ClassPlace, excerpt_of_places, find_classes, is_harmless_to_import
from ..targets.code.project import root_of, split_spec
from ..targets.kinds.user_code import holds_code
from ..targets.request import TargetRequest

CODES = {
    "ambiguous-class": "The chosen code has several different classes with a name that the pickle needs.",
    "changed-class": "A legacy file holds a class's source text, and the chosen code's class has other methods.",
}
# The copy is for a machine that has these, even if this one has not.
_ALWAYS_THERE = {"torch", "numpy", *sys.stdlib_module_names}


@dataclass
class FoundClasses:
    places: dict[Name, ClassPlace] = field(default_factory=dict)
    absent: tuple[Name, ...] = ()  # No code was chosen, and no installed package has these.
    findings: list[Finding] = field(default_factory=list)

    def homes(self, out: Path) -> list[ClassPlaces]:
        """Returns the ways to give the pickle its classes: from the user's files, or from a file beside `out`."""
        if not self.places:
            return [ClassPlaces(absent=self.absent)]
        places = list(dict.fromkeys(self.places.values()))
        choices = []
        if all(map(_is_importable, places)):
            moved = {old: Name(place.module or "", place.name) for old, place in self.places.items()}
            choices.append(ClassPlaces(moved, tuple(dict.fromkeys(place.import_root for place in places))))
        if len({place.name for place in places}) == len(places):
            moved = {old: Name(module_beside(out).stem, place.name) for old, place in self.places.items()}
            choices.append(ClassPlaces(moved, definitions=excerpt_of_places(places).text))
        return choices


def find_pickled_classes(source: Checkpoint, code: TargetRequest | None, probe: Probe) -> FoundClasses:
    """Looks in `code` for each class or function that the pickle names and that no installed package has."""
    path, chosen_name = _code_path(code) if code else (None, None)
    wanted = _names_not_installed(source, root_of(path) if path else None, probe)
    if not path:
        return FoundClasses(absent=tuple(wanted))
    found = FoundClasses()
    if not wanted:
        detail = "Every class that the pickle names is installed."
        found.findings.append(Finding("unused-option", "warning", "The chosen code was not used", detail))
    if code and (code.args or code.config) and not code.search:
        detail = "A pickled model is not built again, so it keeps the settings that it was saved with."
        found.findings.append(Finding("unused-option", "warning", "The model's arguments were not used", detail))
    search = _Search(source, path)
    outermost = next((module.kind for module in source.modules if module.kind in map(str, wanted)), "")
    missing = []
    for name in wanted:
        places = search.best_places(name, chosen_name if chosen_name and str(name) == outermost else name.name)
        if not places:
            missing.append(name)
        elif len({_behaviour(_definition(place)) for place in places}) > 1:
            found.findings.append(_ambiguous(name, places))
        else:
            found.places[name] = search.take(max(places, key=_is_importable))
            if search.has_changed(name, found.places[name]):
                found.findings.append(_changed(name, found.places[name]))
    if missing:
        found.findings.append(missing_classes(missing, is_error=True, place=Path(os.path.abspath(path)).name))
    return found


def _code_path(code: TargetRequest) -> tuple[Path, str | None]:
    path, name = split_spec(code.spec)
    if not (os.path.exists(path) and holds_code(path)):
        detail = "A pickled model has its own layers and settings. Choose the folder or file that defines its classes."
        raise BadRequest.of("bad-request", "The target of a pickled model must be its code", detail)
    return path, name and name.partition("@")[0]


def _names_not_installed(source: Checkpoint, root: Path | None, probe: Probe) -> list[Name]:
    """Returns the names with each model's class before those of its parts. A package in `root` is the user's."""
    if source.pickled is None or source.format == "torchscript":  # TorchScript holds its own classes.
        return []
    order = {kind: number for number, kind in enumerate(dict.fromkeys(module.kind for module in source.modules))}
    names = sorted(main_pickle(source.pickled).names, key=lambda name: (order.get(str(name), len(order)), str(name)))
    names = [name for name in names if _package(name_today(name)) not in _ALWAYS_THERE]
    if not names:
        return []
    installed = {}
    with suppress(ProbeFailed):  # The standalone app may have no interpreter to ask.
        installed = probe.run("programs.packages", {"packages": sorted(set(map(_package, names)))}, probe.timeout)

    def is_elsewhere(place: Path) -> bool:
        return not root or not place.is_relative_to(root) or "site-packages" in place.parts

    others = {package for package, place in installed.items() if is_elsewhere(Path(place))}
    return [name for name in names if _package(name) not in others]


def _package(name: Name) -> str:
    return name.module.partition(".")[0]


class _Search:
    def __init__(self, source: Checkpoint, path: Path) -> None:
        assert source.pickled
        self.source, self.path = source, path
        self.saved_texts = dict(embedded_sources(main_pickle(source.pickled)))
        self.files_in_use: set[Path] = set()  # The classes that were taken so far need these files.

    def best_places(self, name: Name, current_name: str) -> list[ClassPlace]:
        """Returns the definitions that the evidence favours equally. Each test only narrows those before it."""
        places = find_classes(self.path, current_name) or find_classes(root_of(self.path), current_name)
        old_path = tuple(name.module.split("."))
        tests: list[Callable[[ClassPlace], float]] = [
            lambda place: name in self.saved_texts and not self.has_changed(name, place),
            lambda place: place.file.with_suffix("").parts[-len(old_path) :] == old_path,
            lambda place: place.file in self.files_in_use,
            lambda place: self._share_of_members(name, place),
        ]
        for test in tests:
            if len(places) > 1:
                scores = [test(place) for place in places]
                places = [place for place, score in zip(places, scores, strict=True) if score == max(scores)]
        return places

    def take(self, place: ClassPlace) -> ClassPlace:
        self.files_in_use.update(excerpt_of_places([place]).files)
        return place

    def has_changed(self, name: Name, place: ClassPlace) -> bool:
        """Tells whether the class has other methods than the text that a legacy file keeps of it."""
        with suppress(KeyError, SyntaxError, ValueError, IndexError, RecursionError, MemoryError):
            return _behaviour(ast.parse(self.saved_texts[name]).body[0]) != _behaviour(_definition(place))
        return False

    def _share_of_members(self, name: Name, place: ClassPlace) -> float:
        """Returns how far the attributes that a class sets agree with the pickled layers and settings."""
        module = next((module for module in self.source.modules if module.kind == str(name)), None)
        if not module:
            return 0
        inner = [other.path.rpartition(".") for other in self.source.modules if other.model == module.model]
        pickled = {leaf for parent, _, leaf in inner if parent == module.path and leaf} | set(module.settings)
        attributes = [node for node in ast.walk(_definition(place)) if isinstance(node, ast.Attribute)]
        assigned = {node.attr for node in attributes if isinstance(node.ctx, ast.Store)}
        return len(pickled & assigned) / len(pickled | assigned) if pickled else 0


def _is_importable(place: ClassPlace) -> bool:
    return bool(place.module) and is_harmless_to_import(place.file)


def _definition(place: ClassPlace) -> ast.stmt:
    nodes = ast.parse(excerpt_of_places([place]).text).body
    return next(node for node in reversed(nodes) if getattr(node, "name", "") == place.name)


def _behaviour(definition: ast.stmt) -> str:
    """Returns what a definition does once it is unpickled. Its constructor and its docstrings play no part."""
    functions = definition.body if isinstance(definition, ast.ClassDef) else [definition]
    parts = []
    for function in functions:
        if isinstance(function, ast.FunctionDef) and function.name != "__init__":
            body = function.body[1:] if ast.get_docstring(function) is not None else function.body
            parts.append(f"{function.name}: {[ast.dump(statement) for statement in body]}")
    return "\n".join(sorted(parts))


def _ambiguous(name: Name, places: list[ClassPlace]) -> Finding:
    files = short_list([os.path.relpath(place.file, place.import_root) for place in places])
    detail = f"They are in {files}, and may compute different things. Choose the file that has the right one."
    title = f"Several different classes could be {name}"
    return Finding("ambiguous-class", "error", title, detail, (str(name),), hint="Name it with --arch.")


def _changed(name: Name, place: ClassPlace) -> Finding:
    detail = (
        f"The file holds this class's source text, and its methods differ from those in {place.file.name}. "
        "The model will compute what today's code says."
    )
    hint = "--to code writes the saved text out, so that you can compare."
    title = f"{place.name} has changed since the model was saved"
    return Finding("changed-class", "warning", title, detail, (str(name),), hint=hint, is_caveat=True)
