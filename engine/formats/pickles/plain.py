"""Turns an inert pickle into plain data and tensor references, and notes what that took."""

import codecs
from collections import Counter
from collections.abc import Callable
from pathlib import PurePosixPath, PureWindowsPath
from typing import Any

from ...base import limits
from ...base.lazy_pattern import lazy_pattern
from ...base.progress import allow_cancel
from ...core.blobs import Blob, Memory
from ...core.dtypes import DTYPES
from ...core.scratch import spill
from ...core.tensor import Tensor
from ...core.tree import Device, StateDict, Symbol
from .dense_records import Dense
from .loaders import loader_of, names_in
from .machine import DICT, FROZENSET, JOBLIB_ARRAY, PERSISTENT, SET, Call, LongText, Name, Pickle
from .models import is_module, state_dict
from .notes import Notes
from .numpy_values import is_numpy, joblib_value, numpy_value
from .quantized_layers import convolution_attributes
from .subclasses import put, unwrapped
from .torch_values import REBUILDERS, Storage, from_old_state, storage_dtype, tensor_in
from .vetting import QUANTIZATION_SCHEMES, is_dangerous

_DROPPED = object()
_SCALARS = {type(None), bool, int, float, str}
_PACKED_WEIGHTS = lazy_pattern(
    r"torch\.(_C\.)?ScriptObject$|__torch__\.torch\.classes\.(quantized|rnn|sparse|xnnpack)\."
)
_WRAPPER_SUBCLASS = Name("torch._utils", "_rebuild_wrapper_subclass")
_OLD_TENSOR = lazy_pattern(r"torch(\.cuda)?\.(Double|Float|Half|Long|Int|Short|Char|Byte)Tensor")
_ENCODE = Name("_codecs", "encode")
_MAPPINGS: dict[str, Any] = {"collections.OrderedDict": StateDict, "collections.Counter": Counter}


class Converter:
    def __init__(
        self,
        notes: Notes,
        persistent: Callable[[Any], Any],
        nested: Callable[[Blob, Notes], Any],
    ) -> None:
        """Takes `nested`, which gives the contents of bytes that are themselves a checkpoint, and else None."""
        self.notes = notes
        self.persistent = persistent
        self.nested = nested
        self.done: dict[int, Any] = {}
        self.open: set[int] = set()

    def note(self, loaded: Pickle) -> None:
        self.notes.names |= loaded.names
        self.notes.opcodes |= loaded.opcodes
        self.notes.dangerous |= {str(name) for name in loaded.names if is_dangerous(name)}

    def plain(self, loaded: Pickle) -> Any:
        self.note(loaded)
        self.notes.loader = self.notes.loader or loader_of(loaded)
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
        if type(node) is Dense:
            return self._dense(node)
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
            if type(value) is Tensor:
                self.notes.tensors[id(value.data)] = value
        elif type(node) in (list, tuple):
            value = type(node)([self.item(inner) for inner in node])
        else:
            value = self._leaf(node)
        self.notes.depth -= 1
        self.open.remove(key)
        self.done[key] = value
        return value

    def _dense(self, node: Dense) -> Tensor:
        if not len(self.done) % 1024:
            allow_cancel()
        tensor = tensor_in(self.persistent(node.pid), node.offset, node.shape, node.strides, None, node.requires_grad)
        self.done[id(node)] = self.notes.tensors[id(tensor.data)] = tensor
        return tensor

    def _leaf(self, node: Any) -> Any:
        if isinstance(node, Name):
            if node.module == "torch" and (node.name in DTYPES or node.name in QUANTIZATION_SCHEMES):
                return Symbol(node.name)
            return _DROPPED if is_dangerous(node) else str(node)
        if isinstance(node, LongText):
            return str(_whole(node.blob), "utf-8", "surrogatepass")
        return self._bytes(self.blob(node))

    def _bytes(self, blob: Blob) -> Any:
        inner = self.nested(blob, self.notes)
        return _whole(blob) if inner is None else inner

    def blob(self, node: Any) -> Blob:
        """Returns the bytes of a node, however its protocol spells them."""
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
            return self._rebuilt(rebuild, call)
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
        if function is JOBLIB_ARRAY:
            return joblib_value(call, self.item)
        if function.module.startswith("omegaconf.") and isinstance(call.state, Call):
            return self._config(call)
        if is_numpy(function):
            return numpy_value(call, self.item, self.blob)
        if _OLD_TENSOR.fullmatch(name):
            return from_old_state([self.convert(part) for part in call.state or ()], storage_dtype(function))
        if name == "builtins.complex":
            return complex(*call.args)
        if function.module.startswith("pathlib"):
            return str((PureWindowsPath if "Windows" in name else PurePosixPath)(*call.args))
        return self._object(call, name)

    def _rebuilt(self, rebuild: Callable[..., Any], call: Call) -> Any:
        args = [self.convert(argument) for argument in call.args]
        value = rebuild(*args)
        if args and type(args[0]) is Tensor and type(value) is Tensor:  # it lives on in the new one
            self.notes.tensors.pop(id(args[0].data), None)
        if call.function.name == "_rebuild_parameter_with_state":
            self.notes.leave("attributes", args[3:])
        return value

    def _drop(self, call: Call) -> Any:
        self.notes.leave("dropped", [self.item(call.args), self.item(call.state)])
        return _DROPPED

    def _subclass(self, call: Call) -> Any:
        rebuild, kind, args, state = call.args
        attributes = _merged(self.item(state))
        if rebuild == _WRAPPER_SUBCLASS:
            is_partial_sum = any("Partial" in name.name for name in names_in(state))
            return unwrapped(kind, tuple(self.item(args[2])), attributes, is_partial_sum, self.notes)
        self.notes.leave("attributes", attributes)
        self.done[-id(call)] = inner = Call(rebuild, args)  # kept alive, so that its id is not used again
        return self.convert(inner)

    def _config(self, call: Call) -> Any:
        """Unwraps OmegaConf, which puts each value in a node that also points to its parent."""
        for key, node in call.state.pairs:
            if key in ("_content", "_val"):
                return self.item(node)
        return self._object(call, str(call.function))

    def _mapping(self, call: Call, kind: Any) -> Any:
        mapping = kind({})
        if call.args and str(call.function) != "collections.defaultdict":
            given = self.item(call.args[0])
            pairs = given.items() if isinstance(given, dict) else given
            for key, value in pairs:
                mapping[_key(key, len(mapping))] = value
        for key, node in call.pairs:
            key = key if type(key) is str else _key(self.item(key), len(mapping))
            value = self.entry(node)
            if value is not _DROPPED:
                put(mapping, key, value)
        state = self.item(call.state)
        if isinstance(state, dict):
            if kind is StateDict and isinstance(state.get("_metadata"), dict):
                mapping.metadata = state["_metadata"]
            self.notes.leave("attributes", {key: value for key, value in state.items() if key != "_metadata"})
        return mapping

    def _object(self, call: Call, name: str) -> Any:
        state = _merged(self.item(call.state))
        args = self.item(call.args)
        if name == "copyreg._reconstructor":
            name = str(args[0])
            args = () if args[2] is None else args[2:]
        state = convolution_attributes(name, state)
        if is_module(state):
            return state_dict(name, state, self.notes)
        if name == "torch.nn.parameter.Parameter" or (name.endswith(".Variable") and isinstance(state, tuple)):
            return state[0]
        attributes = {} if state is None else state
        if not isinstance(attributes, dict):
            attributes = {"state": state}
        if _PACKED_WEIGHTS.match(name):
            self.notes.opaque[id(attributes)] = name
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


def _merged(state: Any) -> Any:
    """Joins an object's state, since one with slots pickles those apart from its __dict__."""
    if isinstance(state, tuple) and len(state) == 2 and all(isinstance(part, dict | None) for part in state):
        return {**(state[0] or {}), **(state[1] or {})}
    return state


def _key(value: Any, position: int) -> Any:
    """Returns a safe dict key. A deep tuple could overflow the stack when hashed, and an object has no plain form."""
    flat = isinstance(value, tuple) and all(type(item) in _SCALARS for item in value)
    if flat or type(value) in _SCALARS or isinstance(value, bytes | complex | Symbol | Device):
        return value
    return f"<{'tensor' if isinstance(value, Tensor) else 'object'} {position}>"


def _whole(blob: Blob) -> bytes:
    limits.enforce(blob.size, limits.HEADER_BYTES, "bytes in one pickled value")
    return blob.peek(0, blob.size)
