"""Makes modules of the user's files in which a name is defined only when something asks for it.

A script's training, its downloads and its imports of absent packages therefore never run.
"""

from __future__ import annotations
import __future__

import ast
import builtins
import contextlib
import functools
import importlib
import itertools
import os
import sys
import types
from typing import Any, Iterator, MutableMapping

from . import confinement
from .imports import ImportFinder, file_of, place_in
from .scopes import Scope, names_in
from .sources import parse, read_code

# The user's modules get a prefix, so that their `utils` or `datasets` cannot shadow a library's.
PREFIX = "_user_code"
_loaders = itertools.count()


def load(root: str, file: str, name: str, line: int = 0) -> Any:
    """Returns one class, function or variable of a file."""
    return getattr(Loader(root, file, name, line).entry, name)


@functools.lru_cache(None)
def _tree(path: str) -> ast.Module:
    return parse(read_code(path) if os.path.isfile(path) else "", path)[1]


class Loader:
    """The modules of one project. Two loaders share nothing, so two projects may each have a `layers.py`."""

    def __init__(self, root: str, file: str, name: str = "", line: int = 0) -> None:
        self.finder = ImportFinder(root)
        self.modules: dict[str, LazyModule] = {}
        self._package = f"{PREFIX}{next(_loaders)}"
        self.entry = self.module(file, name, line)

    def module(self, place: str, name: str = "", line: int = 0) -> LazyModule:
        file = file_of(place)
        if file not in self.modules:
            stem = os.path.splitext(os.path.basename(file))[0]
            module_name = f"{self._package}_{len(self.modules)}_{stem}".replace(".", "_")
            self.modules[file] = LazyModule(module_name, _Definer(self, file, Scope(_tree(file), name, line)))
            sys.modules[module_name] = self.modules[file]  # Dataclasses and `inspect` look there.
        return self.modules[file]

    def forget(self) -> None:
        """Undoes the definitions of the model's own file, so that they are made anew when they are next needed."""
        names = vars(self.entry)
        for name in names["__builtins__"].scope.bindings:
            names.pop(name, None)

    def imported(self, importer: str, name: str, fromlist: Any = (), level: int = 0) -> Any:
        """Does the work of `__import__` for the user's file `importer`."""
        place = self.finder.find(importer, name, level)
        if place is None and level:
            raise ImportError(f"{os.path.basename(importer)} imports {'.' * level}{name}, which is not in the project")
        if place is None:
            return confinement.outside(functools.partial(_import_library, name, fromlist))
        for _ in range(0 if fromlist else name.count(".")):
            place = os.path.dirname(place)
        return self.module(place)


def _import_library(name: str, fromlist: Any) -> Any:
    try:
        return __import__(name, fromlist=fromlist or ())
    except ImportError:
        if fromlist or "." not in name:
            raise
        return __import__(name.partition(".")[0])  # A submodule that was dropped matters only if it is used.


class LazyModule(types.ModuleType):
    def __init__(self, name: str, definer: _Definer) -> None:
        super().__init__(name)
        definer.names = vars(self)
        vars(self).update(__file__=definer.file, __builtins__=definer, __package__="")

    def __getattr__(self, name: str) -> Any:
        try:
            return vars(self)["__builtins__"].define(name)
        except _Undefined:
            raise AttributeError(f"{os.path.basename(str(self.__file__))} does not define {name}") from None


class _Undefined(KeyError):
    pass


class _Definer(dict):  # type: ignore[type-arg]
    """Stands in for a module's builtins. Python asks it for each global that the module does not have yet."""

    def __init__(self, loader: Loader, file: str, scope: Scope) -> None:
        super().__init__({name: value for name, value in vars(builtins).items() if name not in scope.bindings})
        self.loader = loader
        self.file = file
        self.scope = scope
        self.names: dict[str, Any] = {}
        self._under_way: set[str] = set()
        self["__import__"] = self._import
        if "open" in self:
            self["open"] = confinement.open_file
        self["globals"] = lambda: _Globals(self)

    def __missing__(self, name: str) -> Any:
        try:
            return self.define(name)
        except _Undefined:
            return vars(builtins)[name]

    def define(self, name: str) -> Any:
        if name.startswith("__") and name not in self.scope.bindings:
            raise _Undefined(name)
        if name not in self._under_way:
            self._under_way.add(name)
            try:
                self._run_statements(name)
            except BaseException:
                self.names.pop(name, None)  # A value that is half made must not be found later.
                raise
            finally:
                self._under_way.remove(name)
        if name not in self.names and os.path.basename(self.file) == "__init__.py":
            if place := place_in(os.path.dirname(self.file), name):
                return self.loader.module(place)
        if name not in self.names:
            raise _Undefined(name)
        return self.names[name]

    def _run_statements(self, name: str) -> None:
        statements = self.scope.statements(name)
        if statements:
            # Annotations are left as text, since they often name packages that the model does not need.
            has_fields = any(isinstance(inner, ast.AnnAssign) for inner in getattr(statements[0], "body", ()))
            flags = 0 if has_fields else __future__.annotations.compiler_flag
            code = compile(ast.Module(statements, []), self.file, "exec", flags, dont_inherit=True)
            self._define_for_compilers(statements[0])
            with confinement.confined():
                exec(code, self.names)
        for star in reversed(self.scope.stars):
            if name not in self.names:
                self._take_from_star(star, name)

    def _define_for_compilers(self, statement: ast.stmt) -> None:
        """Defines a TorchScript function's globals beforehand, since the compiler reads them directly."""
        if any("jit" in ast.dump(decorator) for decorator in getattr(statement, "decorator_list", ())):
            for name in names_in(statement) - self.names.keys():
                with contextlib.suppress(_Undefined):
                    self.define(name)

    def _take_from_star(self, star: ast.ImportFrom, name: str) -> None:
        try:
            module = self.loader.imported(self.file, star.module or "", ["*"], star.level)
        except ImportError:
            return
        public = getattr(module, "__all__", None)
        is_public = name in public if public else not name.startswith("_")
        if is_public and hasattr(module, name):
            self.names[name] = getattr(module, name)

    def _import(self, name: str, _globals: Any = None, _locals: Any = None, fromlist: Any = (), level: int = 0) -> Any:
        # Compiled code imports through its caller's builtins too, and then expects the module in sys.modules.
        module = self.loader.imported(self.file, name, fromlist, level)
        if module is importlib and fromlist != []:
            return types.SimpleNamespace(**{**vars(importlib), "import_module": self._import_module})
        return module

    def _import_module(self, name: str, package: str | None = None) -> Any:
        module = name.lstrip(".")
        return self.loader.imported(self.file, module, ["__name__"], len(name) - len(module))


class _Globals(MutableMapping[str, Any]):
    """This is what `globals()` gives the user's code, which often looks a class up by its name."""

    def __init__(self, definer: _Definer) -> None:
        self._definer = definer

    def __getitem__(self, name: str) -> Any:
        return self._definer.names[name] if name in self._definer.names else self._definer.define(name)

    def __setitem__(self, name: str, value: Any) -> None:
        self._definer.names[name] = value

    def __delitem__(self, name: str) -> None:
        del self._definer.names[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._definer.scope.bindings)

    def __len__(self) -> int:
        return len(self._definer.scope.bindings)
