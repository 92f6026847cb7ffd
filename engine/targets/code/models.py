"""Reads what a class, a function or a variable would build: whether it is a model, its layers, and its parameters."""

import ast
import os
import re
from collections.abc import Iterator
from functools import cached_property

from ...base.frozen import frozen
from ...base.wording import short_list
from ...probe.child.user_code.scopes import DEFINITIONS, FUNCTIONS, Scope, names_in
from ..request import bad_target
from .project import CONFIG_SUFFIXES, Meaning, Project, SourceFile, Symbol, called_name

_MODEL_LIBRARIES = re.compile(r"^(torch\.(nn|jit)|mindspore\.nn|torchvision\.models|timm|transformers|diffusers)\b")
_NOT_MODELS = re.compile(r"Function$|^(object|paddle|jittor|chainer|mxnet)\b")
_PLAIN_BASES = re.compile(r"(^|\.)(Module|Cell|LightningModule|ScriptModule|ABC|object|\w*Mixin|PreTrainedModel)$")
_WHOLE_MODELS = re.compile(
    r"\.Sequential(Cell)?$|^torchvision\.models\.(?!.*Weights)|^timm\.(models\.)?create_model$|^segmentation_models_pytorch\."
)
_WEIGHTED_LAYER = re.compile(r"Linear|Dense|Conv|Norm|Embedding|LSTM|GRU|RNN|Parameter|Attention")
_LOADERS = ("load", "load_checkpoint", "load_file", "from_pretrained", "load_from_checkpoint")
_NOT_FIELDS = {"shape", "size", "lower", "upper", "get", "items", "append", "insert", "copy", "pop", "type", "split"}
_REGISTERING = ("register_buffer", "register_parameter", "add_module", "setattr", "insert_child_to_cell")
# A function that calls one of these trains, fetches or saves, so it is never run as a model's factory.
_WORK = re.compile(r"^(backward|step|zero_grad|fit|save.*|.*download.*|urlretrieve|DataLoader|read_csv|input|system)$")


@frozen()
class Parameter:
    name: str
    file: SourceFile
    function: ast.AST  # This is the constructor, or the dataclass, that declares it.
    default: ast.expr | None = None
    annotation: ast.expr | None = None

    @cached_property
    def takes_a_path(self) -> bool:
        """Returns whether the constructor reads a settings file through this parameter."""
        is_opened = re.search(rf"\b(open|load|Path|fromfile)\({self.name}\b", ast.unparse(self.function))
        default = str(getattr(self.default, "value", ""))
        is_for_weights = re.search("weight|ckpt|checkpoint|model|pretrain", self.name)
        return bool(is_opened and not is_for_weights) or default.endswith(CONFIG_SUFFIXES)

    @cached_property
    def fields_read(self) -> set[str]:
        """Returns the fields that the constructor reads, if this parameter takes a settings object."""
        fields = set()
        for node in ast.walk(self.function):
            if getattr(getattr(node, "value", None), "id", "") == self.name:
                key = getattr(node, "attr", None) or getattr(getattr(node, "slice", None), "value", None)
                if isinstance(key, str) and key not in _NOT_FIELDS:
                    fields.add(key)
        return fields


class Model:
    """Something in the code that may give a model. It also serves for the class of a settings object."""

    def __init__(self, project: Project, symbol: Symbol, depth: int = 0) -> None:
        assert symbol.node
        self.project = project
        self.file = symbol.file
        self.name = symbol.name
        self.node = symbol.node
        self._depth = depth

    @property
    def key(self) -> tuple[str, int]:
        return self.file.path, self.node.lineno

    @property
    def short_name(self) -> str:
        """Returns the name. One that its file defines more than once gets its line, as in Net@42."""
        chain = self.file.scope.chain(self.name)
        return self.name if chain and chain[0].node is self.node else f"{self.name}@{self.node.lineno}"

    @cached_property
    def lineage(self) -> list["Model"]:
        """Returns this, and then the project's classes that it derives from or that it returns."""
        return [self, *(one for model in self._parents if isinstance(model, Model) for one in model.lineage)]

    @cached_property
    def library_parents(self) -> list[str]:
        return [name for model in self.lineage for name in model._parents if isinstance(name, str)]

    @cached_property
    def is_model(self) -> bool:
        if any(model._does_work for model in self.lineage):
            return False
        if not any(isinstance(model.node, ast.ClassDef) for model in self.lineage):
            return any(map(_WHOLE_MODELS.search, self.library_parents))
        if any(model.loads_files for model in self.lineage):
            return False  # The class that it loads weights into is the candidate.
        has_forward = any(model.method("forward") or model.method("construct") for model in self.lineage)
        is_layer = any(_MODEL_LIBRARIES.search(name) or name.endswith("Module") for name in self.library_parents)
        others = [name for name in self.library_parents if not _NOT_MODELS.search(name)]
        return is_layer or (has_forward and bool(others))

    @property
    def framework(self) -> str:
        clues = self.library_parents or [ast.unparse(self.node)]
        return "mindspore" if any("mindspore" in clue for clue in clues) else "torch"

    @cached_property
    def attributes(self) -> dict[str, bool]:
        """Maps each attribute's name, in lower case, to whether it is plainly a layer with weights."""
        found: dict[str, bool] = {}
        for node in (node for model in self.lineage for node in ast.walk(model.node)):
            if isinstance(node, ast.Assign | ast.AnnAssign):
                is_layer = isinstance(node.value, ast.Call) and bool(_WEIGHTED_LAYER.search(called_name(node.value)))
                targets = node.targets if isinstance(node, ast.Assign) else [node.target]
                for target in (inner for one in targets for inner in getattr(one, "elts", [one])):
                    if isinstance(target, ast.Attribute) and isinstance(target.value, ast.Name):
                        found[target.attr.lower()] = found.get(target.attr.lower()) or is_layer
            elif isinstance(node, ast.Call) and called_name(node) in _REGISTERING:
                names = [arg.value for arg in node.args[:2] if isinstance(arg, ast.Constant)]
                found |= {str(name).lower(): False for name in names}
        return found

    @cached_property
    def handed_in(self) -> set[str]:
        """Returns the attributes that only keep an argument, as `self.network = network` does in a wrapper."""
        names = {parameter.name for parameter in self.parameters}
        assignments = (node for node in ast.walk(self.node) if isinstance(node, ast.Assign))
        kept = (node.targets[0] for node in assignments if getattr(node.value, "id", None) in names)
        return {target.attr.lower() for target in kept if isinstance(target, ast.Attribute)}

    @cached_property
    def has_hidden_names(self) -> bool:
        """Returns whether some layers get their names from a library, or only when the constructor runs."""
        calls = (node for model in self.lineage for node in ast.walk(model.node) if isinstance(node, ast.Call))
        computes_names = any(called_name(call) in ("setattr", "add_module", "__setattr__") for call in calls)
        return computes_names or not all(map(_PLAIN_BASES.search, self.library_parents))

    @cached_property
    def names_its_steps(self) -> bool:
        """Returns whether a Sequential gives its layers names, where it would otherwise number them."""
        return any(re.search("OrderedDict|add_module", ast.dump(model.node)) for model in self.lineage)

    @cached_property
    def loads_files(self) -> bool:
        """Returns whether this is a function that reads weights, which a program that calls it would need too."""
        calls = (node for node in ast.walk(self.node) if isinstance(node, ast.Call))
        return isinstance(self.node, FUNCTIONS) and any(called_name(call) in _LOADERS for call in calls)

    @property
    def takes_any_keyword(self) -> bool:
        function = self.node if isinstance(self.node, FUNCTIONS) else self.method("__init__")
        return bool(function and function.args.kwarg)

    @cached_property
    def words(self) -> set[str]:
        """Returns every word of the model's file, and of the files that it imports its blocks from."""
        files = [self.file]
        for file in files:
            meanings = (self.project.member(file, name) for name in file.scope.bindings) if len(files) < 12 else ()
            files += {meaning.file for meaning in meanings if isinstance(meaning, Symbol)} - set(files)
        return {word for file in files for word in re.findall(r"\w+", file.text)}

    def method(self, name: str) -> ast.FunctionDef | None:
        body = self.node.body if isinstance(self.node, ast.ClassDef) else []
        return next((node for node in body if isinstance(node, ast.FunctionDef) and node.name == name), None)

    @cached_property
    def parameters(self) -> list[Parameter]:
        """Returns the parameters in order. Those that `**kwargs` passes on to a base or a callee come last."""
        function = self.node if isinstance(self.node, FUNCTIONS) else self.method("__init__")
        inherited = next((model.parameters for model in self._parents if isinstance(model, Model)), [])
        if function is None:
            own = self._fields() if isinstance(self.node, ast.ClassDef) else []
            return (
                list({one.name: one for one in (*inherited, *own)}.values())
                if isinstance(self.node, ast.ClassDef)
                else []
            )
        spec = function.args
        positional = [*spec.posonlyargs, *spec.args][function is not self.node :]
        defaults = [*[None] * len(positional), *spec.defaults][len(spec.defaults) :]
        pairs = (*zip(positional, defaults, strict=True), *zip(spec.kwonlyargs, spec.kw_defaults, strict=True))
        own = [Parameter(arg.arg, self.file, function, default, arg.annotation) for arg, default in pairs]
        own += self._keywords_read(function, {one.name for one in own})
        for call in ast.walk(function) if spec.kwarg else ():
            if isinstance(call, ast.Call) and any(keyword.arg is None for keyword in call.keywords):
                taken = {*(one.name for one in own), *given_in(call, inherited)}
                return [*own, *(one for one in inherited if one.name not in taken)]
        return own

    def _keywords_read(self, function: ast.FunctionDef | ast.AsyncFunctionDef, taken: set[str]) -> list[Parameter]:
        """Returns the parameters that a constructor takes out of `**kwargs`, as in `kwargs.get("scale", 2)`."""
        found = {}
        for node in ast.walk(function) if function.args.kwarg else ():
            match node:
                case ast.Subscript(value=ast.Name(id=owner), slice=ast.Constant(value=str() as name), ctx=ast.Load()):
                    default = None
                case ast.Call(ast.Attribute(ast.Name(owner), "get" | "pop"), [ast.Constant(str() as name), *rest]):
                    default = rest[0] if rest else ast.Constant(None)
                case _:
                    continue
            if function.args.kwarg and owner == function.args.kwarg.arg and name not in taken:
                found[name] = Parameter(name, self.file, function, default)
        return list(found.values())

    def _fields(self) -> list[Parameter]:
        assert isinstance(self.node, ast.ClassDef)
        is_record = self.node.decorator_list or any("Tuple" in ast.dump(base) for base in self.node.bases)
        fields = [node for node in self.node.body if isinstance(node, ast.AnnAssign)] if is_record else []
        return [Parameter(ast.unparse(one.target), self.file, self.node, one.value, one.annotation) for one in fields]

    @cached_property
    def _parents(self) -> list["Model | str"]:
        if self._depth > 6:
            return []
        is_class = isinstance(self.node, ast.ClassDef)
        parents: list[Model | str] = []
        for node in self.node.bases if isinstance(self.node, ast.ClassDef) else self._results():
            meaning: Meaning = self.project.meaning(self.file, node)
            if isinstance(meaning, Symbol) and isinstance(meaning.node, DEFINITIONS):
                if meaning.node is not self.node:
                    parents.append(Model(self.project, meaning, self._depth + 1))
            elif isinstance(meaning, str) or is_class:
                parents.append(meaning if isinstance(meaning, str) else ast.unparse(node))
        return parents

    def _results(self) -> Iterator[ast.expr]:
        """Yields what is called to make a function's result, or a variable's value."""
        values = [getattr(self.node, "value", None)]
        if isinstance(self.node, FUNCTIONS):
            nodes = list(ast.walk(self.node))
            values = [node.value for node in nodes if isinstance(node, ast.Return)]
            returned = {value.id for value in map(_without_moves, values) if isinstance(value, ast.Name)}
            assignments = (node for node in nodes if isinstance(node, ast.Assign))
            values += [node.value for node in assignments if getattr(node.targets[0], "id", "") in returned]
        yield from (call.func for call in map(_without_moves, values) if isinstance(call, ast.Call))

    @cached_property
    def _does_work(self) -> bool:
        return isinstance(self.node, FUNCTIONS) and does_work(self.project, self.file, self.node)


def model_of(project: Project, symbol: Symbol) -> Model:
    if symbol not in project.models:
        project.models[symbol] = Model(project, symbol)
    model: Model = project.models[symbol]
    return model


def does_work(project: Project, file: SourceFile, function: ast.AST, depth: int = 0) -> bool:
    for call in (node for node in ast.walk(function) if isinstance(node, ast.Call)):
        if _WORK.search(called_name(call)):
            return True
        callee = project.meaning(file, call.func)
        if isinstance(callee, Symbol) and isinstance(callee.node, FUNCTIONS) and depth < 2:
            if does_work(project, callee.file, callee.node, depth + 1):
                return True
    return False


def models_in(project: Project, file: SourceFile) -> list[Model]:
    """Returns every definition of a model in the file, even one that a later cell of a notebook replaces."""
    scopes = [file.scope]
    for node in file.tree.body:
        if isinstance(node, FUNCTIONS) and node.body[-1].lineno > node.lineno:
            if any(isinstance(inner, ast.ClassDef | ast.Assign) for inner in node.body):
                scopes.append(file.scope_of(node))
    models = []
    for scope in scopes:
        for name, bindings in scope.bindings.items():
            for binding in bindings:
                if isinstance(binding.node, (*DEFINITIONS, ast.Assign)) and not binding.is_change:
                    models.append(model_of(project, Symbol(file, name, binding.node)))
    # A variable counts only if a library makes it. `net = Net(3)` is a call of Net, and Net is the candidate.
    return [
        model for model in models if model.is_model and (isinstance(model.node, DEFINITIONS) or not model.lineage[1:])
    ]


def named_model(project: Project, path: str, spelled: str) -> Model:
    """Returns the definition that `Net` or `Net@42` means in a file, following an import to where it leads."""
    name, _, line = spelled.partition("@")
    file = project.file(path)
    if file is None:
        raise bad_target(f"{os.path.basename(path)} cannot be read as Python", f"{project.unreadable[path]}.")
    if line:
        bindings = Scope(file.tree, name, int(line)).chain(name)
        symbol = Symbol(file, name, bindings[0].node) if bindings else None
    else:
        meaning = project.member(file, name)
        chain = file.scope.chain(name)
        symbol = meaning if isinstance(meaning, Symbol) and meaning.node else None
        symbol = symbol or (Symbol(file, name, chain[0].node) if chain else None)
    if symbol is None:
        names = [model.short_name for model in models_in(project, file)]
        detail = f"Its models are {short_list(names, 6)}." if names else "It defines no model."
        raise bad_target(f"{os.path.basename(path)} does not define {spelled}", detail)
    return Model(project, symbol)


def given_in(call: ast.Call, parameters: list[Parameter]) -> dict[str, ast.expr]:
    """Maps the names of the parameters to what a call passes for them."""
    given = {}
    for parameter, argument in zip(parameters, call.args, strict=False):
        if isinstance(argument, ast.Starred):
            break
        given[parameter.name] = argument
    return given | {keyword.arg: keyword.value for keyword in call.keywords if keyword.arg}


def constructor_globals(model: Model, *, indirect: bool = False) -> list[str]:
    """Returns the variables of the model's own file that its constructor, or that of one of its blocks, reads.

    With `indirect`, the variables that those are computed from count too.
    """
    scope = Scope(model.file.tree, model.name, model.node.lineno)
    names = [model.name]
    variables = []
    for name in names:
        for statement in scope.statements(name):
            if isinstance(statement, DEFINITIONS) or name == model.name:
                parts = [part for part in getattr(statement, "body", ()) if getattr(part, "name", "") == "__init__"]
                node = parts[0] if parts else statement
                local = {inner.arg for inner in ast.walk(node) if isinstance(inner, ast.arg)}
                local |= {n.id for n in ast.walk(node) if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store)}
                defaults = names_in(node.args) if isinstance(node, FUNCTIONS) else set()
                names += sorted(((names_in(node) - local) | defaults) - set(names))
            elif isinstance(statement, ast.Assign) and name not in variables:
                variables.append(name)
                names += sorted(names_in(statement) - set(names)) if indirect else []
    return variables


def _without_moves(node: ast.expr | None) -> ast.expr | None:
    """Returns `Net()` for `Net().to(device).eval()`."""
    while isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute):
        if node.func.attr not in ("to", "cuda", "cpu", "eval", "float", "train"):
            break
        node = node.func.value
    return node
