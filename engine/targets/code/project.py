"""Reads a folder of the user's code on demand, and tells what a name in one of its files refers to."""

import ast
import os
import re
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any

from ...base.frozen import frozen
from ...base.progress import allow_cancel, report
from ...probe.child.user_code.imports import MOST_FILES, ImportFinder, file_of, place_in, project_files
from ...probe.child.user_code.scopes import FUNCTIONS, IMPORTS, Scope, bound_name, is_main_guard
from ...probe.child.user_code.sources import SUFFIXES, parse, read_code

CONFIG_SUFFIXES = (".json", ".yaml", ".yml", ".toml", ".ini", ".cfg", ".conf", ".config")
SETTINGS_SUFFIXES = (*CONFIG_SUFFIXES, ".sh", "README.md")
LARGEST_FILE = 2 << 20
LARGEST_NOTEBOOK = 64 << 20  # A notebook also holds its pictures.
MOST_HOPS = 12  # A name is followed through this many imports and aliases.
_NAMED = re.compile(r"(?P<file>.+\.(?:py|ipynb)):(?P<name>\w+(?:@\d+)?)", re.DOTALL)
_LEAVES = (ast.Name, ast.Constant, ast.expr_context, ast.operator)
_ROOT_MARKS = (".git", "pyproject.toml", "setup.py", "requirements.txt")


@frozen(eq=False)
class SourceFile:
    path: str
    text: str
    tree: ast.Module

    @cached_property
    def scope(self) -> Scope:
        return Scope(self.tree)

    @cached_property
    def script_scope(self) -> Scope:
        """Returns the names as they are when the file is run as a script."""
        guards = (node for node in self.tree.body if isinstance(node, ast.If) and is_main_guard(node))
        return Scope(self.tree, line=next((guard.body[0].lineno for guard in guards), 0))

    def site_of(self, statement: ast.stmt) -> "Site":
        """Returns the place of a statement at the top level of the file or of one of its functions."""
        top = next(node for node in self.tree.body if statement.lineno <= (node.end_lineno or 0))
        function = top if isinstance(top, FUNCTIONS) else None
        return Site(self, statement.lineno, function, is_scripted=is_main_guard(top))

    def calls_of(self, name: str) -> list[tuple["Site", ast.Call]]:
        """Returns the calls of a class or a function with this name, also under the name that an import gives it."""
        return self._index[0].get(name, [])

    def assignments_to(self, attribute: str) -> list[tuple["Site", ast.Assign]]:
        return self._index[1].get(attribute, [])

    @cached_property
    def _index(self) -> tuple[dict[str, list[Any]], dict[str, list[Any]]]:
        calls: dict[str, list[Any]] = {}
        assignments: dict[str, list[Any]] = {}
        aliases = {alias: name for name, alias in re.findall(r" (\w+) as (\w+)", self.text)}
        stack: list[tuple[ast.AST, Site]] = [(self.tree, Site(self, 0))]
        while stack:
            node, site = stack.pop()
            if isinstance(node, ast.Call):
                name = called_name(node)
                for known in {name, aliases.get(name, name)}:
                    calls.setdefault(known, []).append((replace(site, line=node.lineno), node))
            elif isinstance(node, ast.Assign) and isinstance(node.targets[0], ast.Attribute):
                assignments.setdefault(node.targets[0].attr, []).append((replace(site, line=node.lineno), node))
            elif isinstance(node, FUNCTIONS):
                site = replace(site, function=node)
            elif isinstance(node, ast.ClassDef):
                site = replace(site, owner=node)
            elif is_main_guard(node):
                site = replace(site, is_scripted=True)
            stack += [(child, site) for child in ast.iter_child_nodes(node) if not isinstance(child, _LEAVES)][::-1]
        return calls, assignments

    @cached_property
    def _inner_scopes(self) -> dict[ast.AST, Scope]:
        return {}

    def scope_of(self, node: ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef) -> Scope:
        """Returns the names that a function or a class of this file assigns."""
        if node not in self._inner_scopes:
            self._inner_scopes[node] = Scope(ast.Module(node.body, []))
        return self._inner_scopes[node]


@frozen()
class Site:
    """A place in the code, with the function and the class around it."""

    file: SourceFile
    line: int
    function: ast.FunctionDef | ast.AsyncFunctionDef | None = None
    owner: ast.ClassDef | None = None
    is_scripted: bool = False  # It lies under `if __name__ == "__main__"`.


@frozen()
class Symbol:
    """A class, a function or a variable of the project. If `node` is None, it is the module itself."""

    file: SourceFile
    name: str = ""
    node: ast.stmt | None = None


# A name refers to something in the project, to a library's dotted name such as "torch.nn.ReLU", or to nothing known.
Meaning = Symbol | str | None


def called_name(call: ast.Call) -> str:
    return getattr(call.func, "attr", None) or getattr(call.func, "id", "")


def split_spec(spec: str) -> tuple[Path, str | None]:
    """Returns the path and the class of `model.py:Net`. The class is None if the target is only a path."""
    named = _NAMED.fullmatch(spec)
    return (Path(named["file"]), named["name"]) if named else (Path(spec), None)


def root_of(path: Path) -> Path:
    """Returns the folder of the project that a file belongs to. A folder is its own project."""
    path = Path(os.path.abspath(path))
    if path.is_dir():
        return path
    folder = path.parent
    while (folder / "__init__.py").exists() and folder != folder.parent:
        folder = folder.parent
    near = [one for one in (folder, *folder.parents[:3]) if one not in (Path.home(), Path(one.anchor))]
    marked = (one for one in near if one == Path.cwd() or any((one / mark).exists() for mark in _ROOT_MARKS))
    return next(marked, folder)


class Project:
    def __init__(self, root: Path, only: Path | None = None) -> None:
        """Opens a project. With `only`, no other file is searched, though its imports are still followed."""
        self.root = str(root)
        self.finder = ImportFinder(self.root)
        self.unreadable: dict[str, str] = {}  # Each file that could not be parsed has the reason.
        self.models: dict[Symbol, Any] = {}  # `models.model_of` keeps what it has read here.
        self._only = only
        self._mentions: dict[str, list[str]] = {}
        self._files: dict[str, SourceFile | None] = {}
        self._bytes: dict[str, bytes] = {}

    @cached_property
    def paths(self) -> list[str]:
        if self._only:
            return [str(self._only)]
        paths = []
        for path in islice(project_files(self.root, (*SUFFIXES, *SETTINGS_SUFFIXES)), MOST_FILES):
            report("Listing the code")
            paths.append(path)
        return paths

    @cached_property
    def code_paths(self) -> list[str]:
        return [path for path in self.paths if path.endswith(SUFFIXES)]

    def relative(self, path: str) -> str:
        return Path(path).relative_to(self.root).as_posix() if Path(path).is_relative_to(self.root) else Path(path).name

    def data(self, path: str) -> bytes:
        """Returns a file's bytes, which are far quicker to search than to parse. A huge file counts as empty."""
        if path not in self._bytes:
            allow_cancel()
            self._bytes[path] = b""
            with suppress(OSError):
                if os.path.getsize(path) <= (LARGEST_NOTEBOOK if path.endswith(".ipynb") else LARGEST_FILE):
                    self._bytes[path] = Path(path).read_bytes()
        return self._bytes[path]

    def mentioning(self, word: str) -> list[str]:
        if word not in self._mentions:
            wanted = os.fsencode(word)
            self._mentions[word] = [path for path in self.code_paths if wanted in self.data(path)]
        return self._mentions[word]

    def file(self, path: str) -> SourceFile | None:
        if path not in self._files:
            allow_cancel()
            self._files[path] = None
            try:
                text = read_code(path) if self.data(path) else ""
                self._files[path] = SourceFile(path, *parse(text, path))
            except (OSError, SyntaxError, ValueError, AttributeError, TypeError, RecursionError, MemoryError) as error:
                self.unreadable[path] = str(error)
        return self._files[path]

    def meaning(self, file: SourceFile, node: ast.AST, hops: int = 0) -> Meaning:
        """Returns what a name or a dotted name refers to at the top level of a file."""
        if isinstance(node, ast.Name):
            return self.member(file, node.id, hops)
        if not isinstance(node, ast.Attribute):
            return None
        owner = self.meaning(file, node.value, hops)
        if isinstance(owner, str):
            return f"{owner}.{node.attr}"
        return self.member(owner.file, node.attr, hops) if owner and owner.node is None else None

    def member(self, file: SourceFile, name: str, hops: int = 0) -> Meaning:
        if hops > MOST_HOPS:
            return None
        chain = file.scope.chain(name)
        node = chain[0].node if chain else None
        found: Meaning = Symbol(file, name, node) if node else self._from_stars(file, name, hops)
        if isinstance(node, IMPORTS):
            found = self.imported(file, node, next(a for a in node.names if bound_name(a) == name), hops + 1)
        elif isinstance(node, ast.Assign) and len(chain) == 1 and isinstance(node.value, ast.Name | ast.Attribute):
            alias = self.meaning(file, node.value, hops + 1)
            found = alias if isinstance(alias, str) or (alias and not isinstance(alias.node, ast.Assign)) else found
        if found is None and os.path.basename(file.path) == "__init__.py":
            return self._module(place_in(os.path.dirname(file.path), name))
        return found

    def imported(self, file: SourceFile, node: ast.Import | ast.ImportFrom, alias: ast.alias, hops: int = 0) -> Meaning:
        if isinstance(node, ast.Import):
            place = self.finder.find(file.path, alias.name)
            for _ in range(0 if alias.asname else alias.name.count(".")):
                place = place and os.path.dirname(place)
            return self._module(place) if place else alias.name if alias.asname else bound_name(alias)
        place = self.finder.find(file.path, node.module or "", node.level)
        if place is None:
            return None if node.level else f"{node.module}.{alias.name}"
        module = self._module(place)
        if module and module.file is file:
            return self._module(place_in(place, alias.name))
        return self.member(module.file, alias.name, hops) if module else None

    def _module(self, place: str | None) -> Symbol | None:
        file = self.file(file_of(place)) if place else None
        return Symbol(file) if file else None

    def _from_stars(self, file: SourceFile, name: str, hops: int) -> Meaning:
        for star in reversed(file.scope.stars):
            # A chain of star imports may branch at each step, so it is followed less far.
            module = self._module(self.finder.find(file.path, star.module or "", star.level))
            if module and (found := self.member(module.file, name, hops + 3)):
                return found
        return None
