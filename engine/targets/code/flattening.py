"""Gathers the definitions that a model needs, from any number of files, into the text of one file."""

import ast
import builtins
import copy
import os
import re
from collections.abc import Iterator, Mapping
from typing import Any

from ...probe.child.user_code.scopes import DEFINITIONS, FUNCTIONS, IMPORTS, Scope, bound_name, names_in
from .project import Project, SourceFile, Symbol

# The frameworks call these methods, so the user's code need not mention them.
_CALLED_BY_FRAMEWORKS = ("forward", "construct", "train", "eval", "reset_parameters", "state_dict", "load_state_dict")
_SCOPES = (*FUNCTIONS, ast.Lambda, ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)
_EVERYDAY = ("torch", "mindspore", "numpy", "math", "typing")


class Flattener:
    """A name that two files both use gets a number in the second, such as `Block_2`."""

    def __init__(self, project: Project, scopes: Mapping[str, Scope] | None = None) -> None:
        self._project = project
        self._scopes = dict(scopes or {})
        self._finals: dict[object, str] = {}
        self._imports: dict[str, None] = {}
        self._constants: list[str] = []  # These need no other definition, so they come first.
        self._texts: list[str] = []
        self._started: set[tuple[str, str]] = set()
        self._pending: list[Symbol] = []
        self.symbols: dict[str, Symbol] = {}  # These are the project's definitions, by their names in the text.
        self.packages: set[str] = set()
        self.settings_text = ""  # The code may look up a name that its arguments give as text.

    @property
    def imports(self) -> list[str]:
        return list(self._imports)

    @property
    def text(self) -> str:
        self._define_pending()
        imports = "\n".join(["from __future__ import annotations\n", *sorted(self._imports, key=_import_order)])
        constants = "\n".join(self._constants)
        return "\n\n\n".join([f"{imports.strip()}\n\n{constants}".strip(), *self._texts]) + "\n"

    def reserve(self, symbol: Symbol) -> str:
        """Returns the symbol's name in the text. Its definition is added when the text is made."""
        self._pending.append(symbol)
        name = self._final((symbol.file.path, symbol.name), symbol.name or _module_name(symbol.file))
        self.symbols[name] = symbol
        return name

    def preset(self, symbol: Symbol, source: str) -> None:
        """Defines a variable by its value, in place of the script's work that computed it."""
        self._started.add((symbol.file.path, symbol.name))
        self._texts.append(f"{self.reserve(symbol)} = {source}")

    def add_text(self, text: str) -> None:
        self._texts.append(text)

    def expression(self, text: str, file: SourceFile | None) -> str:
        """Returns an expression of a file, spelled with the names that it has in the text."""
        if file is None:
            self.add_import("import torch", "torch")
            return text
        return ast.unparse(self._rewritten(ast.parse(text, mode="eval"), file)[0])

    def add_import(self, line: str, package: str) -> None:
        self._imports[line] = None
        self.packages.add(package.partition(".")[0])

    def _final(self, identity: object, wanted: str) -> str:
        if identity not in self._finals:
            names = (wanted if number == 1 else f"{wanted}_{number}" for number in range(1, len(self._finals) + 2))
            self._finals[identity] = next(name for name in names if name not in self._finals.values())
        return self._finals[identity]

    def _define_pending(self) -> None:
        while self._pending:
            self._define(self._pending.pop(0))

    def _define(self, symbol: Symbol) -> None:
        if (symbol.file.path, symbol.name) in self._started:
            return
        self._started.add((symbol.file.path, symbol.name))
        if symbol.node is None:
            self._define_module(symbol)
            return
        file = symbol.file
        statements = self._scopes.get(file.path, file.scope).statements(symbol.name)
        for statement in statements:
            spare = self._spare_methods(statement, file)
            node = copy.deepcopy(statement)
            if isinstance(node, ast.ClassDef):
                node.body = [one for one in node.body if one.lineno not in spare] or [ast.Pass()]
            unchanged = ast.dump(node)
            if isinstance(node, DEFINITIONS):
                node.name = self._final((file.path, symbol.name), symbol.name)
            node, needed_now = self._rewritten(node, file)
            self._reserve_looked_up(statement, file)
            for other in needed_now:
                self._define(other)
            # An assignment or a decorator may call a function, whose globals must exist by then.
            if not isinstance(node, DEFINITIONS) or node.decorator_list:
                self._define_pending_functions(needed_now)
            is_verbatim = statement in file.tree.body and ast.dump(node) == unchanged and not spare
            is_constant = isinstance(node, ast.Assign) and not needed_now and statement is statements[0]
            texts = self._constants if is_constant else self._texts
            texts.append(_source(statement, file) if is_verbatim else ast.unparse(node))

    def _reserve_looked_up(self, statement: ast.stmt, file: SourceFile) -> None:
        """Adds the definitions that a statement names in text, if it uses `eval` or `globals()`."""
        if names_in(statement) & {"eval", "globals"}:
            texts = [node.value for node in ast.walk(statement) if isinstance(node, ast.Constant)]
            for word in re.findall(r"\w+", repr([*texts, self.settings_text])):
                if word in file.scope.bindings and isinstance(meaning := self._meaning(file, word), Symbol):
                    self.reserve(meaning)

    def _define_pending_functions(self, called: list[Symbol]) -> None:
        if any(isinstance(symbol.node, DEFINITIONS) for symbol in called):
            self._define_pending()

    def _define_module(self, module: Symbol) -> None:
        """Defines a namespace for a module that is passed around as a value, as a settings module is."""
        members = [self._project.member(module.file, name) for name in module.file.scope.bindings]
        own = [member for member in members if isinstance(member, Symbol) and member.node]
        fields = ", ".join(f"{member.name}={self.reserve(member)}" for member in own)
        for member in own:
            self._define(member)
        self.add_import("import types", "types")
        self._texts.append(f"{self.reserve(module)} = types.SimpleNamespace({fields})")

    def _spare_methods(self, node: ast.stmt, file: SourceFile) -> set[int]:
        """Returns the lines of the methods, such as `fit` or `plot`, that the model does not need and that would
        bring a script's variables or another package into the text."""
        methods = [one for one in node.body if isinstance(one, FUNCTIONS)] if isinstance(node, ast.ClassDef) else []
        if not any(method.name in ("forward", "construct") for method in methods):
            return set()
        needed = [one for one in methods if one.name.startswith("_") or one.name in _CALLED_BY_FRAMEWORKS]
        needed += [one for one in methods if one not in needed and self._is_self_contained(one, file)]
        outside = file.text.replace(ast.get_source_segment(file.text, node) or "", "")
        needed += [one for one in methods if one not in needed and self._is_called_by_a_model(one, outside, file)]
        for method in needed:
            used = {inner.attr for inner in ast.walk(method) if isinstance(inner, ast.Attribute)}
            needed += [one for one in methods if one.name in used and one not in needed]
        return {method.lineno for method in methods if method not in needed}

    def _is_called_by_a_model(
        self, method: ast.FunctionDef | ast.AsyncFunctionDef, text: str, file: SourceFile
    ) -> bool:
        texts = [text, *(one.file.text for one in self.symbols.values() if one.file is not file)]
        return any("self." in line and f".{method.name}(" in line for one in texts for line in one.split("\n"))

    def _is_self_contained(self, method: ast.AST, file: SourceFile) -> bool:
        meanings = (self._project.member(file, name.id) for name, _ in _global_names(method))
        return all(one is None or (isinstance(one, str) and one.partition(".")[0] in _EVERYDAY) for one in meanings)

    def _rewritten(self, node: Any, file: SourceFile) -> tuple[Any, list[Symbol]]:
        """Renames the globals in a statement, and also returns those that must be defined before it runs."""
        flattener, project = self, self._project
        is_deferred = dict(_global_names(node))
        needed_now: list[Symbol] = []

        def named(symbol: Symbol, place: ast.expr, root: ast.AST) -> ast.Name:
            if not is_deferred[root]:
                needed_now.append(symbol)
            return ast.Name(flattener.reserve(symbol), getattr(place, "ctx", ast.Load()))

        class Renamer(ast.NodeTransformer):
            def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
                root: ast.AST = node
                while isinstance(root, ast.Attribute):
                    root = root.value
                owner = project.meaning(file, node.value) if root in is_deferred else None
                member = project.meaning(file, node) if isinstance(owner, Symbol) and not owner.node else None
                return named(member, node, root) if isinstance(member, Symbol) else self.generic_visit(node)

            def visit_Name(self, node: ast.Name) -> ast.AST:
                meaning = flattener._meaning(file, node.id) if node in is_deferred else None
                if isinstance(meaning, Symbol):
                    return named(meaning, node, node)
                return ast.Name(meaning, node.ctx) if meaning else node

            def visit_ImportFrom(self, node: ast.ImportFrom) -> Any:
                members = [(bound_name(alias), project.imported(file, node, alias)) for alias in node.names]
                own = [f"{name} = {flattener.reserve(one)}" for name, one in members if isinstance(one, Symbol)]
                lines = [line for line in own if len(set(line.split(" = "))) > 1]
                return ast.parse("\n".join(lines) or "pass").body if own else node

        return ast.fix_missing_locations(Renamer().visit(node)), needed_now

    def _meaning(self, file: SourceFile, name: str, hops: int = 0) -> Symbol | str | None:
        """Returns the project's symbol, or else the name under which the text imports the library's object."""
        scope = self._scopes.get(file.path, file.scope)
        chain = scope.chain(name)
        if chain and not all(isinstance(binding.node, IMPORTS) for binding in chain):
            return Symbol(file, name, chain[0].node)
        meaning = self._project.member(file, name)
        if isinstance(meaning, Symbol):
            return meaning
        if meaning is None:
            for star in () if hasattr(builtins, name) else scope.stars:
                if not star.level and not self._project.finder.find(file.path, star.module or ""):
                    self.add_import(ast.unparse(star), star.module or "")
            return None
        final = self._final(meaning if "." not in meaning else (meaning, name), name)
        owner, _, last = meaning.rpartition(".")
        line = f"from {owner} import {last}" if owner else f"import {last}"
        self.add_import(line if final == last else f"{line} as {final}", meaning)
        for binding in chain:  # `import scipy.signal` also loads a submodule, if the file uses it.
            for alias in binding.node.names if isinstance(binding.node, ast.Import) else ():
                if not alias.asname and bound_name(alias) == name and f"{alias.name}." in file.text:
                    self.add_import(f"import {alias.name}", name)
        return final


def _global_names(node: ast.AST, local: frozenset[str] = frozenset(), *, is_deferred: bool = False) -> Iterator[Any]:
    """Yields each Name node that means a global, and whether it is read only once a function is called."""
    if isinstance(node, ast.Name) and node.id not in local:
        yield node, is_deferred
    inner = local
    if isinstance(node, _SCOPES):
        inner = local | _assigned_in(node)
    elif isinstance(node, ast.ClassDef):
        fields = frozenset().union(*(_assigned_in(one) for one in node.body if not isinstance(one, DEFINITIONS)))
        inner = local | fields | {one.name for one in node.body if isinstance(one, DEFINITIONS)}
    for field, value in ast.iter_fields(node):
        is_signature = isinstance(node, (*DEFINITIONS, ast.Lambda)) and field != "body"
        for child in value if isinstance(value, list) else [value]:
            if isinstance(child, ast.AST) and (
                field not in ("annotation", "returns") or isinstance(node, ast.AnnAssign)
            ):
                is_method = isinstance(node, ast.ClassDef) and isinstance(child, FUNCTIONS)
                is_later = is_deferred or (isinstance(node, (*FUNCTIONS, ast.Lambda)) and not is_signature)
                yield from _global_names(child, local if is_signature or is_method else inner, is_deferred=is_later)


def _assigned_in(scope: ast.AST) -> frozenset[str]:
    names, declared = set(), set()
    for node in ast.walk(scope):
        if isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Load):
            names.add(node.id)
        elif isinstance(node, ast.arg):
            names.add(node.arg)
        elif isinstance(node, DEFINITIONS) and node is not scope:
            names.add(node.name)
        elif isinstance(node, ast.alias):
            names.add(bound_name(node))
        elif isinstance(node, ast.Global):
            declared.update(node.names)
    return frozenset(names - declared)


def _source(statement: ast.stmt, file: SourceFile) -> str:
    """Returns a definition as the user wrote it, with its comments. Other statements may share a line."""
    if not isinstance(statement, DEFINITIONS):
        return ast.get_source_segment(file.text, statement) or ""
    first = min(node.lineno for node in (statement, *statement.decorator_list))
    return "\n".join(file.text.split("\n")[first - 1 : statement.end_lineno])


def _module_name(file: SourceFile) -> str:
    folder, name = os.path.split(file.path)
    return os.path.basename(folder) if name == "__init__.py" else os.path.splitext(name)[0]


def _import_order(line: str) -> tuple[bool, str]:
    return line.startswith("from"), line
