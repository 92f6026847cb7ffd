"""Writes Python source that builds a model like a loaded one.

A layer of torch.nn becomes a call of its constructor. Any other module becomes a class that sets the same members.
That class inherits its forward if a library has it, and otherwise raises NotImplementedError: none is ever guessed.
Names and values come from a file, so they enter the source only as plain identifiers or through repr.
"""

from __future__ import annotations

import builtins
import contextlib
import functools
import sys
from collections import OrderedDict
from typing import Any, Iterator, NamedTuple

import torch
from torch import nn

from .literals import NoLiteral, is_plain_name, literal
from .stock_layers import OBSOLETE, UNCOMPARED, arguments_of, is_same_layer, is_stock

LINE_WIDTH = 88
LARGEST_TENSOR = 10_000  # A tensor that is in no state dict is written into the source, up to this many values.
RESERVED = {"torch", "nn", "torchvision", "timm", "OrderedDict", "build", "model", "self", "lost_hook", *vars(builtins)}
LOST_HOOK = """def lost_hook(*args):
    raise NotImplementedError("The pickled model had a hook here, and the file does not hold its code.")"""


class Call(NamedTuple):
    """An expression with parts. The start and the end are source text, such as "nn.Sequential(" and ")"."""

    start: str
    parts: tuple[tuple[str, Any], ...]  # Each has the text that precedes it, such as "bias=", and an expression.
    end: str = ")"


class Instance(NamedTuple):
    """An object of a generated class. Which members it passes depends on the other objects of that class."""

    kind: tuple[Any, ...]  # This is its class, and the role and name of each member.
    values: tuple[Any, ...]


class ModelSource:
    def __init__(self, model: Any) -> None:
        self.imports = {"import torch", "from torch import nn"}
        self.instances: dict[tuple[Any, ...], list[Instance]] = {}
        self.class_names: dict[tuple[Any, ...], str] = {}
        self.unknown_forwards: list[str] = []
        self.lost_hooks: list[str] = []
        self.left_out: list[str] = []  # No source can stand for these attributes.
        self.extras: dict[int, list[str]] = {}  # These attributes were added to a stock layer after it was made.
        self.described: dict[int, Any] = {}
        root = self._describe(model)
        self.text = self._module_text(model, root)

    # These methods turn modules into expressions.

    def _describe(self, module: Any) -> Any:
        if module is None:
            return "None"
        if id(module) not in self.described:
            described = self._container(module) or (self._stock_layer(module) if is_stock(module) else None)
            if described:
                self._note_extras(module, set())
            self.described[id(module)] = described or self._instance(module)
        return self.described[id(module)]

    def _container(self, module: Any) -> Call | None:
        is_sequential = isinstance(module, nn.Sequential) and type(module).forward is nn.Sequential.forward
        if module._parameters or module._buffers:
            return None
        if not (is_sequential or type(module) in (nn.ModuleList, nn.ModuleDict, nn.DataParallel)):
            return None
        # This is not children(), which skips a layer that is used twice.
        inner = {name: self._describe(layer) for name, layer in module._modules.items()}
        numbered = tuple(("", layer) for layer in inner.values())
        named = tuple((f"{name!r}: ", layer) for name, layer in inner.items())
        is_numbered = list(inner) == [str(number) for number in range(len(inner))]
        if type(module) is nn.DataParallel:
            return Call("nn.DataParallel(", numbered)
        if type(module) is nn.ModuleDict:
            return Call("nn.ModuleDict({", named, "})")
        if not is_sequential:
            return Call("nn.ModuleList([", numbered, "])") if is_numbered else None
        if is_numbered:
            return Call("nn.Sequential(", numbered)
        self.imports.add("from collections import OrderedDict")
        return Call("nn.Sequential(OrderedDict({", named, "}))")

    def _stock_layer(self, layer: Any) -> Any:
        """Returns the constructor's call, if making the layer that way gives the same layer."""
        with contextlib.suppress(Exception):
            args, keywords = arguments_of(layer)
            parts = [("", self._value(value)) for value in args]
            parts += [(f"{name}=", self._value(value)) for name, value in keywords.items()]
            call = self._with_torch_hooks(Call(f"nn.{type(layer).__name__}(", tuple(parts)), layer)
            with torch.device("meta"):
                built = eval(self._text(call), {"torch": torch, "nn": nn, "OrderedDict": OrderedDict})
            if is_same_layer(built, layer):
                self._note_extras(layer, {*vars(built), *built._buffers, *OBSOLETE.get(type(layer), ())})
                return call
        return None

    def _with_torch_hooks(self, expression: Any, layer: Any) -> Any:
        for hook in layer._forward_pre_hooks.values():
            wrapper = _wrapper_of(hook)
            if wrapper:
                function, keywords = wrapper
                if "prune" in function:
                    self.imports.add("import torch.nn.utils.prune")
                settings = [(f"{name}=", literal(value)) for name, value in keywords.items()]
                expression = Call(f"{function}(", (("", expression), *settings))
        return expression

    def _note_extras(self, layer: Any, usual: set[str]) -> None:
        if isinstance(layer, nn.DataParallel):
            usual = set(vars(layer))
        names = [name for name in vars(layer) if name not in UNCOMPARED | usual and not str(name).startswith("_")]
        self.extras.setdefault(id(layer), names)

    def _instance(self, module: Any) -> Instance:
        members: dict[tuple[str, str], Any] = {}
        for name, value in vars(module).items():
            is_bookkeeping = name in vars(nn.Module()) or name == "_backend" or str(name).startswith("__")
            if not is_bookkeeping and (expression := self._attribute(module, name, value)):
                members["attribute", name] = expression
        for name, tensor in module._parameters.items():
            gradient = "" if tensor is None or tensor.requires_grad else ", requires_grad=False"
            members["parameter", name] = "None" if tensor is None else f"nn.Parameter({_zeros(tensor)}{gradient})"
        for name, tensor in module._buffers.items():
            if name in module._non_persistent_buffers_set:
                members["unsaved buffer", name] = self._attribute(module, name, tensor) or "None"
            else:
                members["buffer", name] = "None" if tensor is None else _zeros(tensor)
        for name, inner in module._modules.items():
            members["module", name] = self._describe(inner)
        instance = Instance((type(module), *members), tuple(members.values()))
        self.instances.setdefault(instance.kind, []).append(instance)
        return instance

    def _attribute(self, module: Any, name: str, value: Any) -> str:
        try:
            return literal(value, self._object)
        except (NoLiteral, RecursionError):
            described = f"{type(module).__name__}.{name}"
            (self.lost_hooks if name == "forward" else self.left_out).append(described)
            return ""

    def _value(self, value: Any) -> Any:
        return self._describe(value) if isinstance(value, nn.Module) else literal(value, self._object)

    def _object(self, value: Any) -> str:
        """Spells the objects of torch that may be a setting."""
        if isinstance(value, torch.dtype):
            return str(value)
        if isinstance(value, torch.device):
            return f"torch.device({str(value)!r})"
        if isinstance(value, torch.Size):
            return f"torch.Size({list(value)})"
        if isinstance(value, torch.Tensor) and value.numel() <= LARGEST_TENSOR and not value.is_sparse:
            return f"torch.tensor({literal(value.tolist())}, dtype={value.dtype})"
        if isinstance(value, dict):
            return literal(dict(value), self._object)
        if isinstance(value, str):  # This is a member of an enum of texts.
            return repr(str.__str__(value))
        if type(value).__module__ == "numpy" and getattr(value, "ndim", 1) == 0:
            return literal(value.item())
        if isinstance(value, functools.partial):
            self.imports.add("import functools")
            arguments = f"*{literal(value.args, self._object)}, **{literal(value.keywords, self._object)}"
            return f"functools.partial({self._object(value.func)}, {arguments})"
        return self._library_name(value)

    def _library_name(self, value: Any) -> str:
        name = getattr(value, "__name__", "")
        if is_plain_name(name) and not hasattr(value, "pickled_name"):
            for spelling, module in (("nn", nn), ("nn.functional", nn.functional), ("torch", torch)):
                if getattr(module, name, None) is value:
                    return f"{spelling}.{name}"
            home = getattr(value, "__module__", "")
            if getattr(sys.modules.get(home), name, None) is value:
                self.imports.add(f"import {home}")
                return f"{home}.{name}"
        raise NoLiteral(name)

    # These methods turn expressions into text.

    def _module_text(self, model: Any, root: Any) -> str:
        classes = [self._class_text(kind) for kind in self.instances]
        afterwards = list(self._afterwards(model))
        call = self._text(root, 12)
        statements = [f"model = {call}", *afterwards, "return model"] if afterwards else [f"return {call}"]
        build = "def build():\n" + _indented("\n".join(statements))
        helpers = [LOST_HOOK] if self.lost_hooks else []
        imports = "\n".join(sorted(self.imports, key=lambda line: ("torch" in line, line.startswith("from"), line)))
        title = '"""Builds the model that the checkpoint held. Load its weights into build()."""'
        return "\n\n\n".join([f"{title}\n\n{imports}", *classes, *helpers, build]) + "\n"

    def _text(self, expression: Any, used: int = 8) -> str:
        if isinstance(expression, Instance):
            passed = self._parameters(expression.kind)
            parts = tuple((f"{name}=", expression.values[index]) for index, name in passed.items())
            expression = Call(f"{self._class_name(expression.kind)}(", parts)
        if not isinstance(expression, Call):
            return str(expression)
        items = [label + self._text(part, 12 + len(label)) for label, part in expression.parts]
        line = expression.start + ", ".join(items) + expression.end
        if len(line) + used <= LINE_WIDTH and "\n" not in line:
            return line
        return expression.start + "\n" + _indented("".join(f"{item},\n" for item in items)) + expression.end

    def _parameters(self, kind: tuple[Any, ...]) -> dict[int, str]:
        """Returns the members that differ among a class's objects, with the names of their parameters."""
        first, *others = self.instances[kind]
        parameters = {}
        for index, (_, name) in enumerate(kind[1:]):
            if any(other.values[index] != first.values[index] for other in others):
                is_usable = is_plain_name(name) and name not in RESERVED and not name.startswith("member_")
                parameters[index] = name if is_usable else f"member_{index}"
        return parameters

    def _class_name(self, kind: tuple[Any, ...]) -> str:
        if kind not in self.class_names:
            stem = kind[0].__name__ if is_plain_name(kind[0].__name__) else "Layer"
            members = {name for known in self.instances for _, name in known[1:]}
            name, number = stem, 1
            while name in RESERVED or name in members or name in self.class_names.values():
                number += 1
                name = f"{stem}{number}"
            self.class_names[kind] = name
        return self.class_names[kind]

    def _class_text(self, kind: tuple[Any, ...]) -> str:
        pickled_class, members = kind[0], kind[1:]
        parameters = self._parameters(kind)
        first_kind = next(known for known in self.instances if known[0] is pickled_class)
        is_lost = hasattr(pickled_class, "pickled_name")
        if first_kind != kind:  # This one has other members, and the same forward.
            base = self._class_name(first_kind)
        else:
            base = "nn.Module" if is_lost else self._library_name(pickled_class)
        body = [
            "super().__init__()" if base == "nn.Module" else "nn.Module.__init__(self)  # Only methods are inherited."
        ]
        for index, (role, name) in enumerate(members):
            value = parameters.get(index) or self._text(self.instances[kind][0].values[index], 16 + len(str(name)))
            body.append(_member_statement(role, name, value))
        methods = [f"def __init__({', '.join(['self', *parameters.values()])}):\n" + _indented("\n".join(body))]
        if is_lost and first_kind == kind:
            self.unknown_forwards.append(pickled_class.pickled_name)
            message = "The checkpoint does not hold this forward. Write it here."
            methods.append(f"def forward(self, *args, **kwargs):\n    raise NotImplementedError({message!r})")
        return f"class {self._class_name(kind)}({base}):\n" + _indented("\n\n".join(methods))

    def _afterwards(self, model: Any) -> Iterator[str]:
        """Yields the statements that share layers and weights, add attributes, and mark lost hooks."""
        floats = {tensor.dtype for tensor in model.parameters() if tensor.is_floating_point()}
        if len(floats) == 1 and floats != {torch.float32}:
            yield f"model.to({floats.pop()})"
        yield from self._afterwards_in(model, "model", {})

    def _afterwards_in(self, module: Any, place: str, places: dict[int, str]) -> Iterator[str]:
        places[id(module)] = place
        for name in self.extras.get(id(module), ()):
            if expression := self._attribute(module, name, vars(module)[name]):
                yield _assignment(place, name, expression)
        is_wrapped = not isinstance(self.described.get(id(module)), Instance) and id(module) in self.described
        for registering, hooks in (("pre_hook", module._forward_pre_hooks), ("hook", module._forward_hooks)):
            for hook in hooks.values():
                if not (is_wrapped and _wrapper_of(hook)):
                    self.lost_hooks.append(f"{getattr(hook, 'pickled_name', type(hook).__name__)} on {place}")
                    yield f"{place}.register_forward_{registering}(lost_hook)"
        for name, member in {**module._parameters, **module._modules}.items():
            if id(member) in places:
                here, first = _member_of(place, module, name), places[id(member)]
                statement = _assignment(place, name, first) if here.startswith("getattr(") else f"{here} = {first}"
                yield f"{statement}  # It is shared."
            elif isinstance(member, nn.Module):
                yield from self._afterwards_in(member, _member_of(place, module, name), places)
            elif member is not None:
                places[id(member)] = _member_of(place, module, name)


def _wrapper_of(hook: Any) -> tuple[str, dict[str, Any]] | None:
    """Returns the function of torch that adds such a hook to a layer, with its keywords."""
    home = type(hook).__module__
    if home == "torch.nn.utils.weight_norm":
        return "nn.utils.weight_norm", {"name": hook.name, "dim": hook.dim}
    if home == "torch.nn.utils.spectral_norm":
        settings = ("name", "n_power_iterations", "eps", "dim")
        return "nn.utils.spectral_norm", {name: getattr(hook, name) for name in settings}
    if home == "torch.nn.utils.prune":  # The mask itself is among the weights.
        return "nn.utils.prune.identity", {"name": hook._tensor_name}
    return None


def _zeros(tensor: Any) -> str:
    dtype = "" if tensor.dtype == torch.float32 else f", dtype={tensor.dtype}"
    return f"torch.zeros({tuple(tensor.shape)}{dtype})"


def _member_statement(role: str, name: str, value: str) -> str:
    if role.endswith("buffer"):
        return f"self.register_buffer({name!r}, {value}{', persistent=False' if role == 'unsaved buffer' else ''})"
    return _assignment("self", name, value)


def _assignment(owner: str, name: str, value: str) -> str:
    return f"{owner}.{name} = {value}" if is_plain_name(name) else f"setattr({owner}, {name!r}, {value})"


def _member_of(place: str, module: Any, name: str) -> str:
    if is_plain_name(name):
        return f"{place}.{name}"
    is_numbered = list(module._modules) == [str(number) for number in range(len(module._modules))]
    if is_numbered and type(module) in (nn.Sequential, nn.ModuleList) and name in module._modules:
        return f"{place}[{name}]"
    return f"getattr({place}, {name!r})"


def _indented(text: str) -> str:
    """Indents each line. Only a newline ends one, since repr leaves no other line break in a text."""
    return "\n".join(f"    {line}" if line else line for line in text.split("\n"))
