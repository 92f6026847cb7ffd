"""Finds the statements of a file that define one name, so that the rest of the file need not run."""

from __future__ import annotations

import ast
import copy
import sys
from typing import Any, Iterator, NamedTuple

FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
DEFINITIONS = (*FUNCTIONS, ast.ClassDef)
IMPORTS = (ast.Import, ast.ImportFrom)
# A call of one of these methods fills its object in, as `parser.add_argument(...)` does.
_FILLING_METHODS = ("add_argument", "set_defaults", "add_module", "append", "extend", "update", "setdefault", "add")
_BLOCKS = ("body", "orelse", "finalbody")


class Binding(NamedTuple):
    """A statement that gives a name its value, or that changes the value."""

    node: ast.stmt
    top: ast.stmt  # This is the top-level statement that holds `node`, or else `node` itself.
    is_change: bool  # It needs the earlier value, as `sizes["depth"] = 3` and `width *= 2` do.


class Scope:
    """The top-level names of a file, as they are when the model `name` at `line` is first used.

    Notebooks give one name several values in turn, which is why the moment matters. If the line lies in a function,
    then that function's statements count as top-level ones.
    """

    def __init__(self, tree: ast.Module, name: str = "", line: int = 0) -> None:
        self.bindings: dict[str, list[Binding]] = {}
        self.stars: list[ast.ImportFrom] = []
        self._entry = name, line
        imported = [node for node in tree.body if not is_main_guard(node)]
        scripted = [inner for node in tree.body if is_main_guard(node) for inner in node.body]  # type: ignore[attr-defined]
        for node in tree.body:
            if isinstance(node, FUNCTIONS) and node.lineno < line <= (node.end_lineno or 0):
                scripted = node.body
        for node in imported:
            self._index(node, node)
        # What a script binds under `if __name__ == "__main__"` only fills the gaps, unless the model is there too.
        is_scripted = any(node.lineno <= line <= (node.end_lineno or 0) for node in scripted)
        taken = () if is_scripted else set(self.bindings)
        for node in scripted:
            self._index(node, node, taken)
        self._moment = self._first_use([*imported, *scripted]) if line else sys.maxsize

    def chain(self, name: str) -> list[Binding]:
        """Returns the bindings that make up the name's value: one assignment, and the changes that follow it."""
        bindings = self.bindings.get(name, [])
        if all(isinstance(binding.node, ast.Import) and not _is_aliased(binding.node, name) for binding in bindings):
            return bindings  # Both `import a.b` and `import a.c` add to `a`.
        if name == self._entry[0] and self._entry[1]:
            return _model_chain(bindings, name, self._entry[1])
        earlier = [binding for binding in bindings if binding.node.lineno < self._moment]
        bindings = earlier or bindings
        starts = [n for n, binding in enumerate(bindings) if binding.node is binding.top and not binding.is_change]
        return bindings[starts[-1] :] if starts else bindings

    def statements(self, name: str) -> list[ast.stmt]:
        """Returns the statements that define the name, without whatever else their `if` or `with` blocks do."""
        chain = self.chain(name)
        if name == self._entry[0] and self._entry[1]:
            return [binding.node for binding in chain]
        wanted = {binding.node for binding in chain}
        tops = dict.fromkeys(binding.top for binding in chain)
        return [statement for top in tops for statement in _pruned([top], wanted, name)]

    def _index(self, node: Any, top: ast.stmt, taken: Any = ()) -> None:
        if isinstance(node, ast.ImportFrom) and node.names[0].name == "*":
            self.stars.append(node)
        for name, is_change in _names_set_by(node):
            is_in_loop = isinstance(top, ast.For) and not is_change  # Such a variable belongs to the loop's work.
            if name not in taken and not is_in_loop:
                self.bindings.setdefault(name, []).append(Binding(node, top, is_change))
        if isinstance(node, (ast.If, ast.Try, ast.With, ast.For, ast.ExceptHandler)):
            for block in (*_BLOCKS, "handlers"):
                for inner in getattr(node, block, ()):
                    self._index(inner, top, taken)

    def _first_use(self, statements: list[ast.stmt]) -> int:
        name, line = self._entry
        own = _model_chain(self.bindings.get(name, []), name, line)
        if own and not isinstance(own[0].node, DEFINITIONS):
            return own[-1].node.lineno
        later = (node for node in statements if node.lineno > line and not isinstance(node, DEFINITIONS))
        return min((node.lineno for node in later if name in names_in(node)), default=sys.maxsize)


def is_main_guard(node: ast.AST) -> bool:
    return isinstance(node, ast.If) and isinstance(node.test, ast.Compare) and "__name__" in names_in(node.test)


def names_in(node: ast.AST) -> set[str]:
    """Returns the names that a piece of code reads."""
    return {inner.id for inner in ast.walk(node) if isinstance(inner, ast.Name) and isinstance(inner.ctx, ast.Load)}


def bound_name(alias: ast.alias) -> str:
    return alias.asname or alias.name.partition(".")[0]


def root_name(node: ast.AST) -> str:
    """Returns `a` for `a.b[0].c`, and nothing for an expression that starts with no name."""
    while isinstance(node, (ast.Attribute, ast.Subscript)):
        node = node.value
    return node.id if isinstance(node, ast.Name) else ""


def _model_chain(bindings: list[Binding], name: str, line: int) -> list[Binding]:
    """Returns a model's definition with later changes, such as a new head. `model = train(model)` is left out."""
    chain = [binding for binding in bindings if binding.node.lineno == line][:1]
    if not chain:
        return chain
    for binding in bindings:
        if binding.node.lineno <= line:
            continue
        if not binding.is_change:
            break
        rebinds = any(getattr(target, "id", "") == name for target in getattr(binding.node, "targets", ()))
        if not rebinds and binding.top in (binding.node, chain[0].top):
            chain.append(binding)
    return chain


def _is_aliased(node: ast.Import, name: str) -> bool:
    return any(alias.asname == name for alias in node.names)


def _names_set_by(node: ast.AST) -> Iterator[tuple[str, bool]]:
    if isinstance(node, DEFINITIONS):
        yield node.name, False
    elif isinstance(node, IMPORTS):
        yield from ((bound_name(alias), False) for alias in node.names if alias.name != "*")
    elif isinstance(node, ast.AugAssign):
        yield root_name(node.target), True
    elif isinstance(node, (ast.Assign, ast.AnnAssign)) and node.value:
        targets = list(node.targets) if isinstance(node, ast.Assign) else [node.target]
        while targets:
            target = targets.pop()
            if isinstance(target, (ast.Tuple, ast.List)):
                targets += target.elts
            elif name := root_name(target):
                yield name, not isinstance(target, ast.Name) or name in names_in(node.value)
    elif isinstance(node, ast.Expr) and isinstance(node.value, ast.Call):
        method = node.value.func
        if isinstance(method, ast.Attribute) and (
            method.attr in _FILLING_METHODS or method.attr.startswith("register")
        ):
            if isinstance(method.value, ast.Name):
                yield method.value.id, True


def _pruned(block: list[Any], wanted: set[ast.stmt], name: str) -> list[Any]:
    kept = []
    for node in block:
        if not any(inner in wanted for inner in ast.walk(node)):
            continue
        copied = copy.copy(node)
        if isinstance(node, IMPORTS):
            copied.names = [alias for alias in node.names if bound_name(alias) == name]
        elif node in wanted:
            copied = _alone(node, name) if isinstance(node, ast.Assign) else node
        else:
            _prune_blocks(copied, wanted, name)
        kept.append(copied)
    return kept


def _alone(node: ast.Assign, name: str) -> ast.stmt:
    """Returns `a = 1` for `a, b = 1, 2`, since `b` may have another value by the time that `a` is needed."""
    names = [getattr(target, "id", None) for target in getattr(node.targets[0], "elts", ())]
    if name not in names or None in names:
        return node
    single = ast.parse(f"{name} = tuple(values)[{names.index(name)}]").body[0]
    if len(getattr(node.value, "elts", ())) == len(names):
        single.value = node.value.elts[names.index(name)]  # type: ignore[attr-defined]
    else:
        single.value.value.args = [node.value]  # type: ignore[attr-defined]
    return single


def _prune_blocks(node: Any, wanted: set[ast.stmt], name: str) -> None:
    # In `try: import apex; HAS_APEX = True`, the import is what decides the value.
    sets_flag = isinstance(node, ast.Try) and any(inner in wanted for inner in node.body if type(inner) is ast.Assign)
    tests = [inner for inner in node.body if isinstance(inner, IMPORTS)] if sets_flag else []
    for block in _BLOCKS:
        if hasattr(node, block):
            setattr(node, block, _pruned(getattr(node, block), wanted, name))
    node.body = [*tests, *node.body] or [ast.copy_location(ast.Pass(), node)]
    if isinstance(node, ast.Try):
        node.handlers = [copy.copy(handler) for handler in node.handlers]
        for handler in node.handlers:
            _prune_blocks(handler, wanted, name)
        if not node.handlers and not node.finalbody:
            node.finalbody = [ast.copy_location(ast.Pass(), node)]
