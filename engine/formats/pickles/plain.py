"""Turns an inert pickle into plain data and tensor references, and notes what that took."""

import codecs
import re
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import PurePosixPath, PureWindowsPath
from typing import Any

from ...base import limits
from ...base.progress import allow_cancel
from ...core.blobs import Blob, Memory
from ...core.dtypes import DTYPES
from ...core.names import child
from ...core.scratch import spill
from ...core.tensor import Tensor
from ...core.tree import Compound, Device, StateDict, Symbol, like
from .machine import DICT, FROZENSET, PERSISTENT, SET, Call, LongText, Name, Pickle
from .numpy_values import is_numpy, numpy_value
from .torch_values import REBUILDERS, Storage, from_old_state, storage_dtype
from .vetting import QUANTIZATION_SCHEMES, is_dangerous

_DROPPED = object()
_SCALARS = {type(None), bool, int, float, str}
_MODULE_PARTS = ("_parameters", "_buffers", "_modules")
_OLD_TENSOR = re.compile(r"torch(\.cuda)?\.(Double|Float|Half|Long|Int|Short|Char|Byte)Tensor")
_ENCODE = Name("_codecs", "encode")
_MAPPINGS: dict[str, Any] = {"collections.OrderedDict": StateDict, "collections.Counter": Counter}


@dataclass
class Notes:
    """Shared by a pickle and all those nested in it."""

    names: set[Name] = field(default_factory=set)
    opcodes: set[int] = field(default_factory=set)
    dangerous: set[str] = field(default_factory=set)
    modules: set[str] = field(default_factory=set)  # classes of the models that became state dicts
    left_behind: dict[str, Any] = field(default_factory=dict)
    cycles: int = 0
    entries: int = 0
    depth: int = 0


class Converter:
    def __init__(
        self,
        notes: Notes,
        persistent: Callable[[Any], Any],
        nested: Callable[[Blob, Notes], Any],
    ) -> None:
        """`nested` gives the contents of bytes that are themselves a checkpoint, else None."""
        self.notes, self.persistent, self.nested = notes, persistent, nested
        self.done: dict[int, Any] = {}
        self.open: set[int] = set()
        self.modules: set[int] = set()

    def note(self, loaded: Pickle) -> None:
        self.notes.names |= loaded.names
        self.notes.opcodes |= loaded.opcodes
        self.notes.dangerous |= {str(name) for name in loaded.names if is_dangerous(name)}

    def plain(self, loaded: Pickle) -> Any:
        self.note(loaded)
        return self.item(loaded.value)

    def item(self, node: Any) -> Any:
        value = self.entry(node)
        return None if value is _DROPPED else value

    def entry(self, node: Any) -> Any:
        value = self.convert(node)
        return value.whole() if isinstance(value, Storage) else value

    def convert(self, node: Any) -> Any:
        if type(node) in _SCALARS:
            return node
        if (key := id(node)) in self.done:
            return self.done[key]
        if key in self.open:
            self.notes.cycles += 1
            return _DROPPED
        self.open.add(key)
        self.notes.depth += 1
        if self.notes.depth > limits.NESTING:
            limits.enforce(self.notes.depth, limits.NESTING, "levels of nesting")
        if not len(self.done) % 1024:
            allow_cancel()
        if type(node) is Call:
            value = self._call(node)
        elif type(node) in (list, tuple):
            value = type(node)([self.item(inner) for inner in node])
        else:
            value = self._leaf(node)
        self.notes.depth -= 1
        self.open.remove(key)
        self.done[key] = value
        return value

    def _leaf(self, node: Any) -> Any:
        if isinstance(node, Name):
            known = node.module == "torch" and (node.name in DTYPES or node.name in QUANTIZATION_SCHEMES)
            return Symbol(node.name) if known else _DROPPED if is_dangerous(node) else str(node)
        if isinstance(node, LongText):
            return str(_whole(node.blob), "utf-8", "surrogatepass")
        return self._bytes(self.blob(node))

    def _bytes(self, blob: Blob) -> Any:
        inner = self.nested(blob, self.notes)
        return _whole(blob) if inner is None else inner

    def blob(self, node: Any) -> Blob:
        """Bytes, however this protocol spells them."""
        if isinstance(node, Call) and node.function == _ENCODE:
            text = node.args[0]
            if not isinstance(text, LongText):
                return Memory(text.encode("latin-1"))
            return spill(part.encode("latin-1") for part in codecs.iterdecode(text.blob.chunks(), "utf-8"))
        if isinstance(node, Call) and str(node.function) in ("builtins.bytes", "builtins.bytearray"):
            if len(node.args) == 2:
                return self.blob(Call(_ENCODE, node.args))
            return self.blob(node.args[0]) if node.args else Memory(b"")
        if isinstance(node, str):  # Python 2
            return Memory(node.encode("utf-8", "surrogateescape"))
        if isinstance(node, bytes | Blob):
            return Memory(node) if isinstance(node, bytes) else node
        raise ValueError("bytes were expected")

    def _call(self, call: Call) -> Any:
        function = call.function
        if function is PERSISTENT:
            return self.persistent(call.args[0])
        if not isinstance(function, Name):
            # The result of one call is called in turn. Old files name a model's class by a persistent id.
            if isinstance(function, Call) and self.convert(function) is _DROPPED:
                return self._drop(call)
            return self._object(call, str(self.item(function))[:200] if isinstance(function, Call) else "object")
        if rebuild := REBUILDERS.get(function):
            return rebuild(*[self.convert(argument) for argument in call.args])
        name = str(function)
        if function is DICT or name in _MAPPINGS or name in ("builtins.dict", "collections.defaultdict"):
            return self._mapping(call, _MAPPINGS.get(name, dict))
        if is_dangerous(function):
            return self._drop(call)
        if name == "builtins.getattr" and not (isinstance(call.args[1], str) and "__" not in call.args[1]):
            self.notes.dangerous.add(name)  # the way to a function's globals
            return self._drop(call)
        if function in (SET, FROZENSET) or name in ("builtins.set", "builtins.frozenset"):
            items = self.item(call.args[0] if call.args else call.items)
            return set(items) if all(type(item) in _SCALARS for item in items) else list(items)
        if function == _ENCODE or name in ("builtins.bytes", "builtins.bytearray"):
            return self._bytes(self.blob(call))
        if name == "torch.storage._load_from_bytes":
            return self.nested(self.blob(call.args[0]), self.notes)
        if name in ("torch._tensor._rebuild_from_type_v2", "torch._tensor._rebuild_from_type"):
            return self._subclass(call)
        if is_numpy(function):
            return numpy_value(call, self.item, self.blob)
        if _OLD_TENSOR.fullmatch(name):
            return from_old_state([self.convert(part) for part in call.state or ()], storage_dtype(function))
        if name == "builtins.complex":
            return complex(*call.args)
        if function.module.startswith("pathlib"):
            return str((PureWindowsPath if "Windows" in name else PurePosixPath)(*call.args))
        return self._object(call, name)

    def _drop(self, call: Call) -> Any:
        self._leave("dropped", [self.item(call.args), self.item(call.state)])
        return _DROPPED

    def _leave(self, owner: str, value: Any) -> None:
        self.notes.left_behind[f"({owner} {len(self.notes.left_behind)})"] = value

    def _subclass(self, call: Call) -> Any:
        rebuild, _, args, state = call.args
        if rebuild == Name("torch._utils", "_rebuild_wrapper_subclass"):
            return self.item(state)  # no storage of its own: its attributes are all there is
        self._leave("attributes", self.item(state))
        self.done[-id(call)] = inner = Call(rebuild, args)  # kept alive, so that its id is not used again
        return self.convert(inner)

    def _mapping(self, call: Call, kind: Any) -> Any:
        given = self.item(call.args[0]) if call.args and str(call.function) != "collections.defaultdict" else ()
        mapping = kind({})
        for key, value in given.items() if isinstance(given, dict) else given:
            mapping[_key(key, len(mapping))] = value
        for key, node in call.pairs:
            key = key if type(key) is str else _key(self.item(key), len(mapping))
            if (value := self.entry(node)) is not _DROPPED:
                mapping[key] = value
        if call.state is not None and isinstance(state := self.item(call.state), dict):
            if kind is StateDict and isinstance(state.get("_metadata"), dict):
                mapping.metadata = state["_metadata"]
            self._leave("attributes", {key: value for key, value in state.items() if key != "_metadata"})
        return mapping

    def _object(self, call: Call, name: str) -> Any:
        state, args = self.item(call.state), self.item(call.args)
        if name == "copyreg._reconstructor":
            name, args = args[0], args[2:] if args[2] is not None else ()
        if isinstance(state, tuple) and len(state) == 2 and all(isinstance(s, dict | None) for s in state):
            state = {**(state[0] or {}), **(state[1] or {})}  # __dict__ and __slots__
        if isinstance(state, dict) and all(isinstance(state.get(part), dict) for part in _MODULE_PARTS):
            return self._state_dict(name, state)
        if name == "torch.nn.parameter.Parameter" or (name.endswith(".Variable") and isinstance(state, tuple)):
            return state[0]
        attributes = state if isinstance(state, dict) else {} if state is None else {"state": state}
        if call.pairs:
            return self._mapping_of(call) | {k: v for k, v in attributes.items() if k != "_metadata"}
        if call.items:
            items = self.item(call.items)
            return {**attributes, "items": items} if attributes else items
        if not attributes and args:  # an enum, a named tuple, a subclass of str
            return args[0] if len(args) == 1 else args
        if args:
            return {"args": args[0] if len(args) == 1 else args, **attributes}
        return attributes

    def _mapping_of(self, call: Call) -> Any:
        self.done[-id(call)] = bare = Call(DICT)
        bare.pairs = call.pairs
        return self.convert(bare)

    def _state_dict(self, name: str, attributes: dict[Any, Any]) -> StateDict:
        """What the module's own state_dict() would give, unless its class overrides that."""
        self.notes.modules.add(name)
        transient = attributes.get("_non_persistent_buffers_set") or ()
        own = {**attributes["_parameters"], **attributes["_buffers"]}
        state = StateDict()
        for key, value in own.items():
            if isinstance(value, Tensor | Compound | dict) and key not in transient:
                bare = replace(value, parameter=False, requires_grad=False) if isinstance(value, Tensor) else value
                state[str(key)] = bare
        for path, module in attributes["_modules"].items():
            if id(module) in self.modules:
                state.update((child(str(path), key), value) for key, value in module.items())
            elif module is not None:  # a quantized layer keeps its weights in a form of its own
                state[child(str(path), "_packed_params")] = module
        self.notes.entries += len(state)
        limits.enforce(self.notes.entries, limits.TENSORS * 8, "entries in a pickled model")
        rest = {key: value for key, value in attributes.items() if key not in _MODULE_PARTS}
        self._leave(name, like(rest, [*rest.items(), *((key, own[key]) for key in own if key in transient)]))
        self.modules.add(id(state))
        return state


def _key(value: Any, position: int) -> Any:
    """Only flat values are hashed; a deep tuple could overflow the stack, and an object has no plain form."""
    flat = all(type(item) in _SCALARS for item in value) if isinstance(value, tuple) else False
    if flat or type(value) in _SCALARS or isinstance(value, bytes | complex | Symbol | Device):
        return value
    return f"<{'tensor' if isinstance(value, Tensor) else 'object'} {position}>"


def _whole(blob: Blob) -> bytes:
    limits.enforce(blob.size, limits.HEADER_BYTES, "bytes in one pickled value")
    return blob.peek(0, blob.size)
