"""Works out the value of an expression in the user's code by reading alone. What it cannot follow is unknown."""

import ast
import operator
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import Any

from ...base.frozen import frozen
from ...core.candidates import Source
from ...probe.child.user_code.scopes import DEFINITIONS, names_in, root_name
from ...probe.child.user_code.settings import CODE, FILE
from .models import Model, given_in, model_of
from .project import Project, Site, SourceFile, Symbol, called_name
from .records import Record, literal_or_text

DEEPEST = 14
MOST_STEPS = 400
MOST_PARSERS = 30
_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Pow: operator.pow,
    ast.USub: operator.neg,
    ast.Not: operator.not_,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
}
_BUILTINS: dict[str, Callable[..., Any]] = {one.__name__: one for one in (int, float, bool, len, tuple, list, dict)}
_LAYER_CODE = re.compile(r"^(torch\.nn\.|mindspore\.(nn|ops)\.|functools\.partial$|torch\.(relu|tanh|sigmoid|float))")
_SETTINGS_CLASS = re.compile(r"conf|cfg|arg|param|setting|opt", re.IGNORECASE)


class Unknown(Exception):
    """Only running the code would tell."""


@frozen()
class Instance:
    """A call of one of the project's classes, such as a block or a settings object."""

    model: Model
    site: Site
    call: ast.Call


@frozen()
class Origin:
    source: Source
    detail: str = ""
    path: str | None = None
    line: int = 0


class Options:
    """The defaults of the project's command-line options."""

    def __init__(self, project: Project) -> None:
        self._project = project
        self._found: dict[tuple[str, SourceFile], list[tuple[Site, ast.expr]]] = {}
        self._by_file: dict[str, dict[str, tuple[Site, ast.expr]]] = {}

    def find(self, name: str, file: SourceFile) -> list[tuple[Site, ast.expr]]:
        """Returns the file's own option of this name, or else those of the files that it imports, or else all."""
        if (name, file) not in self._found:
            self._found[name, file] = [self._of(file)[name]] if name in self._of(file) else self._elsewhere(name, file)
        return self._found[name, file]

    def _elsewhere(self, name: str, file: SourceFile) -> list[tuple[Site, ast.expr]]:
        found = [self._of(other)[name] for other in self._files if name in self._of(other)]
        stems = {site: re.escape(site.file.path.replace("\\", "/").rpartition("/")[2][:-3]) for site, _ in found}
        imported = [pair for pair in found if re.search(rf"(import|from) .*\b{stems[pair[0]]}\b", file.text)]
        return imported or found

    @cached_property
    def _files(self) -> list[SourceFile]:
        paths = list(self._project.mentioning("add_argument"))[:MOST_PARSERS]
        return [file for file in map(self._project.file, paths) if file]

    def _of(self, file: SourceFile) -> dict[str, tuple[Site, ast.expr]]:
        if file.path not in self._by_file:
            options = self._by_file[file.path] = {}
            for site, call in file.calls_of("add_argument"):
                given = {keyword.arg: keyword.value for keyword in call.keywords}
                flags = [str(arg.value) for arg in call.args if isinstance(arg, ast.Constant)]
                name = getattr(given.get("dest"), "value", None) or max(flags, key=len, default="")
                switch = {"store_true": False, "store_false": True}.get(getattr(given.get("action"), "value", ""))
                default = given.get("default", None if "required" in given else ast.Constant(switch))
                if isinstance(default, ast.Constant) and isinstance(default.value, str) and "type" in given:
                    if ast.unparse(given["type"]) != "str":  # argparse converts a default that is text.
                        default = ast.Constant(literal_or_text(default.value))
                if default:
                    options[str(name).lstrip("-").replace("-", "_")] = site, default
        return self._by_file[file.path]


class Evaluator:
    """Evaluates expressions as if the program had been started with the settings in `records`."""

    def __init__(self, project: Project, options: Options, records: list[Record]) -> None:
        self._project = project
        self._options = options
        self._records = records
        self._origin: Origin | None = None
        self._steps = 0

    def evaluate(self, node: ast.expr, site: Site) -> tuple[Any, Origin | None]:
        """Returns the value, and its origin if that is a record or an option. Raises Unknown."""
        self._origin = None
        self._steps = 0
        try:
            return self._value(node, site, 0), self._origin
        except (TypeError, ValueError, LookupError, ArithmeticError) as error:
            raise Unknown from error

    def recorded(self, route: tuple[str, ...], near: dict[Record, Any] | None = None) -> tuple[Any, Origin]:
        for record in self._records:
            if found := record.find(route, (near or {}).get(record) or ()):
                return found[1], origin_in(record, found[0])
        raise Unknown

    def option(self, name: str, file: SourceFile) -> tuple[Any, Origin]:
        defaults = self._options.find(name, file)
        value = self._agreed([(default, site) for site, default in defaults], DEEPEST // 2)
        site = defaults[0][0]
        detail = f"--{name} in {self._project.relative(site.file.path)} line {site.line}"
        return value, Origin(Source.OPTION, detail, site.file.path, site.line)

    def _agreed(self, places: list[tuple[ast.expr, Site]], depth: int) -> Any:
        values = [self._value(node, site, depth) for node, site in places]
        if not values or any(value != values[0] for value in values):
            raise Unknown
        return values[0]

    def _value(self, node: ast.expr, site: Site, depth: int) -> Any:
        self._steps += 1
        if depth > DEEPEST or self._steps > MOST_STEPS:
            raise Unknown

        def value(inner: ast.expr) -> Any:
            result = self._value(inner, site, depth + 1)
            if isinstance(result, Instance):
                raise Unknown
            return result

        match node:
            case ast.Constant(value=None | bool() | int() | float() | str()):
                return node.value
            case ast.List() | ast.Tuple():
                return (list if isinstance(node, ast.List) else tuple)(map(value, node.elts))
            case ast.Dict() if all(node.keys):
                return {value(key): value(inner) for key, inner in zip(node.keys, node.values, strict=True) if key}
            case ast.BinOp():
                left, right = value(node.left), value(node.right)
                numbers = [abs(one) for one in (left, right) if isinstance(one, int | float)]
                # A huge power, or a list that is repeated a billion times, would hang the reading.
                largest = 1e12 if len(numbers) == 2 else 1000
                if max(numbers, default=0) > largest or (isinstance(node.op, ast.Pow) and abs(right) > 64):
                    raise Unknown
                return _OPERATORS[type(node.op)](left, right)
            case ast.UnaryOp():
                return _OPERATORS[type(node.op)](value(node.operand))
            case ast.Compare(ops=[op], comparators=[right]):
                return _OPERATORS[type(op)](value(node.left), value(right))
            case ast.IfExp():
                return self._value(node.body if value(node.test) else node.orelse, site, depth + 1)
            case ast.Name():
                return self._variable(node, site, depth + 1)
            case ast.Attribute() | ast.Subscript() | ast.Call():
                return self._looked_up(node, site, depth + 1)
        raise Unknown

    def _looked_up(self, node: ast.expr, site: Site, depth: int) -> Any:
        route = _route(node)
        try:
            return self._call(node, site, depth) if isinstance(node, ast.Call) else self._member(node, site, depth)
        except (Unknown, KeyError):
            if not route:
                raise Unknown from None
        # The owner comes from a parser or from a file, as in `args.heads` and `config["model"]["heads"]`.
        try:
            found, self._origin = self.recorded(route)
        except Unknown:
            found, self._origin = self.option(route[-1], site.file)
        return found

    def _variable(self, node: ast.Name, site: Site, depth: int) -> Any:
        function = site.function
        if function and (bindings := site.file.scope_of(function).bindings.get(node.id)):
            if earlier := [binding for binding in bindings if binding.node.lineno < site.line]:
                return self._assigned(earlier, node.id, site, depth)
        if function and any(arg.arg == node.id for arg in ast.walk(function.args) if isinstance(arg, ast.arg)):
            return self._agreed(list(self._passed(node.id, site)), depth + 2)
        if not function or site.file.path.endswith(".ipynb") or site.is_scripted:
            scope = site.file.script_scope if site.is_scripted else site.file.scope
            earlier = [binding for binding in scope.bindings.get(node.id, ()) if binding.node.lineno < site.line]
            if earlier and isinstance(earlier[-1].node, ast.Assign | ast.AnnAssign | ast.AugAssign):
                return self._assigned(earlier, node.id, site, depth)
        return self._global(node, site, depth)

    def _global(self, node: ast.expr, site: Site, depth: int) -> Any:
        meaning = self._project.meaning(site.file, node)
        if isinstance(meaning, Symbol) and isinstance(meaning.node, ast.Assign | ast.AnnAssign):
            return self._assigned(meaning.file.scope.chain(meaning.name), meaning.name, Site(meaning.file, 0), depth)
        is_layer = isinstance(meaning, str) and _LAYER_CODE.search(meaning)
        if is_layer or (isinstance(meaning, Symbol) and isinstance(meaning.node, DEFINITIONS)):
            return {CODE: ast.unparse(node), FILE: site.file.path}
        raise Unknown

    def _assigned(self, bindings: list[Any], name: str, site: Site, depth: int) -> Any:
        """Assignments in other branches of an `if` must agree, since any of them may have run."""
        last = bindings[-1]
        starts = [n for n, binding in enumerate(bindings) if binding.node is binding.top and not binding.is_change]
        is_beside = last.top.lineno <= site.line <= last.top.end_lineno
        places = []
        for binding in [last] if is_beside else bindings[starts[-1] if starts else 0 :]:
            node = binding.node
            if not isinstance(node, ast.Assign | ast.AnnAssign) or not node.value:
                raise Unknown
            target, value = node.targets[0] if isinstance(node, ast.Assign) else node.target, node.value
            if isinstance(target, ast.Tuple):
                index = [getattr(inner, "id", "") for inner in target.elts].index(name)
                is_pairwise = isinstance(value, ast.Tuple)
                value = value.elts[index] if is_pairwise else ast.Subscript(value, ast.Constant(index))  # type: ignore[attr-defined]
            elif not isinstance(target, ast.Name):
                raise Unknown
            places.append((value, replace(site, line=node.lineno)))
        return self._agreed(places, depth)

    def _passed(self, name: str, site: Site) -> Iterator[tuple[ast.expr, Site]]:
        """Yields what the callers of the function around `site` pass for one of its parameters."""
        assert site.function
        node = site.owner if site.owner and site.function.name == "__init__" else site.function
        callee = model_of(self._project, Symbol(site.file, node.name, node))
        parameters = callee.parameters[bool(site.owner) and node is site.function :]
        default = next((one.default for one in parameters if one.name == name), None)
        files = map(self._project.file, list(self._project.mentioning(f"{node.name}("))[:8])
        calls = [pair for file in files if file for pair in file.calls_of(node.name)]
        for caller, call in calls:
            given = given_in(call, parameters)
            if name not in given and (not default or has_spread(call)):
                raise Unknown
            yield (given[name], caller) if name in given else (default, Site(site.file, node.lineno))  # type: ignore[misc]
        if default and not calls:
            yield default, Site(site.file, node.lineno)

    def _member(self, node: ast.expr, site: Site, depth: int) -> Any:
        if isinstance(node, ast.Subscript):
            return self._value(node.value, site, depth)[self._value(node.slice, site, depth)]
        assert isinstance(node, ast.Attribute)
        if isinstance(node.value, ast.Name) and node.value.id == "self" and site.owner:
            return self._attribute(
                model_of(self._project, Symbol(site.file, site.owner.name, site.owner)), node.attr, depth
            )
        with suppress(Unknown):
            return self._global(node, site, depth)
        changes = [pair for pair in site.file.assignments_to(node.attr) if pair[0].function is site.function]
        if changes := [pair for pair in changes if ast.unparse(pair[1].targets[0]) == ast.unparse(node)]:
            return self._agreed([(change.value, place) for place, change in changes], depth)
        with suppress(Unknown):  # What a run recorded overrules the defaults of its settings class.
            found, origin = self.recorded(_route(node))
            if origin.source is Source.STORED:
                self._origin = origin
                return found
        meaning = self._project.meaning(site.file, node.value)
        if isinstance(meaning, Symbol) and isinstance(meaning.node, ast.ClassDef):
            return self._attribute(model_of(self._project, meaning), node.attr, depth)
        owner = self._value(node.value, site, depth)
        if not isinstance(owner, Instance):
            return owner[node.attr]
        given = given_in(owner.call, owner.model.parameters)
        if node.attr in given:
            return self._value(given[node.attr], owner.site, depth)
        if has_spread(owner.call):
            raise Unknown
        return self._attribute(owner.model, node.attr, depth)

    def _attribute(self, model: Model, name: str, depth: int) -> Any:
        for base in model.lineage:
            if not isinstance(base.node, ast.ClassDef):
                continue
            changes = (pair for pair in base.file.assignments_to(name) if pair[0].owner is base.node)
            places = [(change.value, place) for place, change in changes if root_name(change.targets[0]) == "self"]
            if places:
                return self._agreed(places, depth)
            if bindings := base.file.scope_of(base.node).bindings.get(name):
                return self._assigned(bindings, name, Site(base.file, 0), depth)
        raise Unknown

    def _call(self, node: ast.Call, site: Site, depth: int) -> Any:
        name = called_name(node)
        if isinstance(node.func, ast.Attribute) and name in ("to", "cuda", "cpu"):
            return self._value(node.func.value, site, depth)
        meaning = self._project.meaning(site.file, node.func)
        if isinstance(meaning, Symbol) and isinstance(meaning.node, DEFINITIONS):
            model = model_of(self._project, meaning)
            if model.is_model or (isinstance(meaning.node, ast.ClassDef) and _SETTINGS_CLASS.search(name)):
                return Instance(model, site, node)
        if isinstance(meaning, str) and _LAYER_CODE.search(meaning):
            is_closed = all(isinstance(self._project.member(site.file, one), str) for one in names_in(node))
            if is_closed:
                return {CODE: ast.unparse(node), FILE: site.file.path}
        if isinstance(node.func, ast.Attribute) and name == "get" and node.args:
            return self._value(node.func.value, site, depth)[self._value(node.args[0], site, depth)]
        function = dict if name in ("Namespace", "SimpleNamespace", "EasyDict", "edict") else _BUILTINS.get(name)
        if function is None or has_spread(node):
            raise Unknown
        arguments = [self._value(arg, site, depth) for arg in node.args]
        keywords = {str(keyword.arg): self._value(keyword.value, site, depth) for keyword in node.keywords}
        if any(isinstance(value, Instance) for value in (*arguments, *keywords.values())):
            raise Unknown
        return function(*arguments, **keywords)


def origin_in(record: Record, name: str) -> Origin:
    return Origin(record.source, f"{name} in {record.label}" if record.label else name, record.path)


def has_spread(call: ast.Call) -> bool:
    """Returns whether the call passes `*values` or `**settings`."""
    return any(isinstance(arg, ast.Starred) for arg in call.args) or any(not word.arg for word in call.keywords)


def _route(node: ast.expr) -> tuple[str, ...]:
    """Returns ("model", "heads") for `config["model"].heads`, and nothing for an expression that names no setting."""
    match node:
        case (
            ast.Attribute(value=owner, attr=name) | ast.Subscript(value=owner, slice=ast.Constant(value=str() as name))
        ):
            return (*_route(owner), name)
        case ast.Call(func=ast.Attribute(value=owner, attr="get" | "getint"), args=[ast.Constant(str() as name), *_]):
            return (*_route(owner), name)
        case ast.Call(func=ast.Name(id="getattr"), args=[owner, ast.Constant(str() as name), *_]):
            return (*_route(owner), name)
    return ()
