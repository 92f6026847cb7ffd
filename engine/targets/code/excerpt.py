"""Gives a model of the user's code as source text: the definitions that it needs, and the call that builds it.

Nothing here runs any of that code.
"""

import ast
import keyword
import os
import re
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from ...base.frozen import frozen
from ...core.architecture import Architecture
from ...probe.child.user_code.imports import file_of
from ...probe.child.user_code.scopes import DEFINITIONS, IMPORTS, Scope, is_main_guard
from ...probe.child.user_code.settings import CODE, FILE, MAKE, RECORD, Settings, fields_of, has_mark
from .flattening import Flattener
from .models import named_model
from .project import Project, SourceFile, Symbol, root_of, split_spec

# A top-level call of one of these only makes a value.
_HARMLESS_CALL = re.compile(
    r"^(torch\.(device|cuda\.is_available|backends\.mps\.is_available|tensor)|logging\.getLogger|os\.path\.\w+|"
    r"(collections|functools|typing|math|re|pathlib)\.[\w.]+|numpy\.array|dict|list|tuple|set|int|float|len|range)$"
)
_EITHER_WAY = '''class ModelSettings(dict):
    """The model reads its settings both as attributes and as items."""

    def __getattr__(self, name):
        if name not in self:
            raise AttributeError(name)
        return self[name]'''


@frozen()
class Excerpt:
    text: str
    files: tuple[Path, ...]
    definitions: tuple[str, ...]
    packages: tuple[str, ...]  # It imports these, which are not part of Python.


@frozen()
class ModelProgram:
    definitions: str  # This is one self-contained file.
    call: str  # This builds the model, after either `definitions` or `imports`.
    imports: tuple[str, ...] | None  # It is None where importing the user's files would do more than define names.
    import_root: Path | None


@frozen()
class ClassPlace:
    """A top-level class or function. `module` is its module's dotted name from `import_root`, if it has one."""

    file: Path
    name: str
    module: str | None
    import_root: Path


def excerpt_of(arch: str, root: Path | None = None) -> Excerpt:
    """Returns the code that building `file.py:Name` may run."""
    path, name = split_spec(arch)
    project = Project(root_of(root or path))
    model = named_model(project, os.path.abspath(path), name or "")
    flattener = Flattener(project, {model.file.path: Scope(model.file.tree, model.name, model.node.lineno)})
    flattener.reserve(Symbol(model.file, model.name, model.node))
    return _excerpt(flattener)


def excerpt_of_places(places: Sequence[ClassPlace]) -> Excerpt:
    """Returns one text for several classes and functions. Each keeps its name, unless two have the same."""
    project = Project(Path(os.path.commonpath([place.import_root for place in places])))
    flattener = Flattener(project)
    for place in places:
        model = named_model(project, str(place.file), place.name)
        flattener.reserve(Symbol(model.file, model.name, model.node))
    return _excerpt(flattener)


def find_classes(path: Path, name: str) -> list[ClassPlace]:
    """Returns each place in a folder, or in one file, that defines a class or a function with this name."""
    project = Project(root_of(path), only=None if path.is_dir() else Path(os.path.abspath(path)))
    places = []
    for file in filter(None, map(project.file, project.mentioning(name))):
        if any(isinstance(binding.node, DEFINITIONS) for binding in file.scope.chain(name)):
            root = _import_root(project, file) or project.root
            places.append(ClassPlace(Path(file.path), name, _module_name(file.path, root), Path(root)))
    return places


def is_harmless_to_import(file: Path) -> bool:
    """Returns whether importing the file, and the project's files that it imports, would only define names."""
    project = Project(root_of(file))
    source = project.file(os.path.abspath(file))
    return source is not None and all(_only_defines(project, one) for one in _imported_files(project, source))


def program_of(target: Architecture) -> ModelProgram | None:
    """Returns None for a model that is not from the user's code."""
    build = target.build
    if not target.found or not build:
        return None
    project = Project(Path(build["root"]))
    model = named_model(project, build["library"], f"{build['name']}@{build['line']}")
    flattener = Flattener(project, {model.file.path: Scope(model.file.tree, model.name, model.node.lineno)})
    call = flattener.reserve(Symbol(model.file, model.name, model.node))
    flattener.settings_text = build["settings"]
    settings = ast.literal_eval(build["settings"])
    needs_class = {RECORD: "both"} in settings.values()
    if needs_class:
        flattener.add_text(_EITHER_WAY)
    presets = [name for name in build["globals"] if name in settings]
    for name in presets:
        flattener.preset(Symbol(model.file, name, model.node), _source(flattener, project, settings, name))
        del settings[name]
    if not isinstance(model.node, ast.Assign) or isinstance(model.node.value, ast.Lambda | ast.Name) or settings:
        call += f"({_arguments(flattener, project, settings, '')})"
    # The call needs only these names. The definitions add many more.
    used, libraries = dict(flattener.symbols), flattener.imports
    for path, name in build["registered"]:
        flattener.expression(name, project.file(path))
    text = flattener.text
    root = _import_root(project, model.file)
    is_importable = not (presets or needs_class or build["registered"]) and model.short_name == model.name
    lines = _import_lines(project, used, root, flattener.packages) if root and is_importable else None
    return ModelProgram(text, call, (*libraries, *lines) if lines else None, Path(root) if root and lines else None)


def _excerpt(flattener: Flattener) -> Excerpt:
    text = flattener.text
    files = dict.fromkeys(Path(symbol.file.path) for symbol in flattener.symbols.values())
    packages = sorted(flattener.packages - sys.stdlib_module_names)
    return Excerpt(text, tuple(files), tuple(flattener.symbols), tuple(packages))


def _arguments(flattener: Flattener, project: Project, settings: Settings, owner: str) -> str:
    sources = {field: _source(flattener, project, settings, name) for field, name in fields_of(settings, owner).items()}
    # A name may come from a file, so one that is no plain identifier is written as text.
    return ", ".join(f"{k}={text}" if _is_identifier(k) else f"**{{{k!r}: {text}}}" for k, text in sources.items())


def _source(flattener: Flattener, project: Project, settings: Settings, name: str) -> str:
    value = settings[name]
    if has_mark(value, MAKE):
        maker = flattener.expression(value[MAKE], project.file(value[FILE]))
    elif value == {RECORD: "attributes"}:
        flattener.add_import("from argparse import Namespace", "argparse")
        maker = "Namespace"
    elif has_mark(value, RECORD):
        maker = "dict" if value[RECORD] == "items" else "ModelSettings"
    else:
        return _literal(flattener, project, value)
    return f"{maker}({_arguments(flattener, project, settings, name)})"


def _literal(flattener: Flattener, project: Project, value: Any) -> str:
    if has_mark(value, CODE):
        return flattener.expression(value[CODE], project.file(value[FILE]) if value[FILE] else None)
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key!r}: {_literal(flattener, project, inner)}" for key, inner in value.items()) + "}"
    if isinstance(value, list | tuple):
        items = ", ".join(_literal(flattener, project, inner) for inner in value)
        return f"[{items}]" if isinstance(value, list) else f"({items}{',' * (len(value) == 1)})"
    return repr(value)


def _import_lines(project: Project, used: dict[str, Symbol], root: str, packages: set[str]) -> list[str] | None:
    lines = []
    for final, symbol in used.items():
        module = _module_name(symbol.file.path, root)
        files = _imported_files(project, symbol.file)
        is_top_level = symbol.node in symbol.file.tree.body
        if not module or not is_top_level or not all(_only_defines(project, file) for file in files):
            return None
        # A package that the model does not need may well be absent.
        others = {name.partition(".")[0] for file in files for name, place in _imports(project, file) if not place}
        if others - packages - sys.stdlib_module_names - {"numpy", "torch"}:
            return None
        lines.append(f"from {module} import {symbol.name}" + (f" as {final}" if final != symbol.name else ""))
    return lines


def _imports(project: Project, file: SourceFile) -> Iterator[tuple[str, str | None]]:
    """Yields each module that a file imports as it loads, and its place if it is the project's."""
    for node in (binding.node for bindings in file.scope.bindings.values() for binding in bindings):
        if isinstance(node, ast.Import):
            yield from ((alias.name, project.finder.find(file.path, alias.name)) for alias in node.names)
    froms = [binding.node for bindings in file.scope.bindings.values() for binding in bindings]
    for node in (*froms, *file.scope.stars):
        if isinstance(node, ast.ImportFrom):
            module = node.module or ""
            yield "." * node.level + module, project.finder.find(file.path, module, node.level)
            for alias in node.names:
                inner = f"{module}.{alias.name}".lstrip(".")
                if place := project.finder.find(file.path, inner, node.level):
                    yield "." * node.level + inner, place


def _imported_files(project: Project, first: SourceFile) -> list[SourceFile]:
    files = [first]
    for file in files:
        paths = [file_of(place) for _, place in _imports(project, file) if place]
        paths += [
            str(folder / "__init__.py") for folder in Path(file.path).parents if folder.is_relative_to(project.root)
        ]
        for path in filter(os.path.isfile, paths):
            # A file that cannot be read stands as one that does script work.
            other = project.file(path) or SourceFile(path, "", ast.parse("unreadable()"))
            if all(other.path != known.path for known in files):
                files.append(other)
    return files


def _only_defines(project: Project, file: SourceFile) -> bool:
    def is_harmless(node: ast.AST) -> bool:
        if isinstance(node, (*IMPORTS, ast.FunctionDef, ast.Lambda)) or is_main_guard(node):
            return True
        if isinstance(node, ast.Call):
            meaning = project.meaning(file, node.func) or ast.unparse(node.func)
            is_field = meaning in ("dataclasses.field", "dataclasses.dataclass")
            if not is_field and not (isinstance(meaning, str) and _HARMLESS_CALL.search(meaning)):
                return False
        return not isinstance(node, ast.While | ast.Raise) and all(map(is_harmless, ast.iter_child_nodes(node)))

    return file.path.endswith(".py") and is_harmless(file.tree)


def _import_root(project: Project, file: SourceFile) -> str | None:
    """Returns the one folder that must be on sys.path, or None if the file's imports need several."""
    bases = set()
    depth = 0
    for one in _imported_files(project, file):
        for name, place in _imports(project, one):
            if found := place and not name.startswith(".") and project.finder.find_with_base(one.path, name):
                bases.add(found[1])
            elif one is file:
                depth = max(depth, len(name) - len(name.lstrip(".")))
    if bases:
        return bases.pop() if len(bases) == 1 else None
    folder = Path(file.path).parents[min(depth, len(Path(file.path).parents) - 1)]
    while (folder / "__init__.py").exists() and folder != folder.parent:
        folder = folder.parent
    return str(folder)


def _module_name(path: str, root: str) -> str | None:
    if not path.endswith(".py") or not Path(path).is_relative_to(root):
        return None
    parts = [part for part in Path(path).relative_to(root).with_suffix("").parts if part != "__init__"]
    is_valid = parts and all(map(_is_identifier, parts)) and parts[0] not in sys.stdlib_module_names
    return ".".join(parts) if is_valid else None


def _is_identifier(name: str) -> bool:
    return name.isidentifier() and not keyword.iskeyword(name)
