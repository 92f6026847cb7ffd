"""Emits the protocol 2 pickle that torch.save would. The standard pickler insists on importing what it names."""

import pickle
import struct
from collections import Counter
from collections.abc import Iterable
from functools import partial
from itertools import chain
from typing import Any

from ...base.progress import allow_cancel
from ...core.blobs import Blob
from ...core.dtypes import DType
from ...core.strides import row_major
from ...core.tensor import Tensor
from ...core.tree import Compound, Device, Size, StateDict, Symbol


class _Later(partial[None]):
    """Stands for an argument that is no plain value. It writes its steps when its turn comes."""


def steps_of_scalar(value: bool | int | float | str | None) -> bytes:
    """Returns the steps that give this value. They leave the memo alone, so they fit into any pickle."""
    if not isinstance(value, str):
        return pickle.dumps(value, 2)[2:-1]
    text = value.encode("utf-8", "surrogatepass")
    return pickle.BINUNICODE + struct.pack("<I", len(text)) + text


class TorchPickler:
    """Tensors with the same bytes share a storage, so that tied weights stay tied.

    As in torch.save's files, a name or a text is spelled once and then referred to, which is far faster to load.
    """

    def __init__(self, legacy: bool) -> None:
        self.legacy = legacy
        self.storages: dict[tuple[Blob, DType], tuple[str, Tensor]] = {}
        self._code = bytearray()
        self._slots = 0
        # Each of these gives the steps that fetch a value from the memo again.
        self._names: dict[str, bytes] = {}
        self._texts: dict[str, bytes] = {}
        self._containers: dict[int, tuple[bytes, Any]] = {}  # The container is held, so that its id stays its own.

    def dumps(self, value: Any) -> bytes:
        self._code += pickle.PROTO + b"\2"
        self._save(value)
        self._code += pickle.STOP
        return bytes(self._code)

    def _save(self, value: Any) -> None:
        if type(value) is _Later:
            value()
        elif isinstance(value, str):
            self._text(value)
        elif value is None or isinstance(value, bool | int | float):
            self._code += steps_of_scalar(value)
        elif isinstance(value, Tensor):
            self._tensor(value)
            self._remember()
        elif id(value) in self._containers:
            self._code += self._containers[id(value)][0]
        else:
            self._container(value)
            self._containers[id(value)] = self._remember(), value

    def _remember(self) -> bytes:
        """Puts the latest value into the memo, and returns the step that fetches it."""
        slot = struct.pack("<I", self._slots)
        self._slots += 1
        self._code += pickle.LONG_BINPUT + slot
        return pickle.LONG_BINGET + slot

    def _text(self, text: str) -> None:
        if text in self._texts:
            self._code += self._texts[text]
            return
        self._code += steps_of_scalar(text)
        self._texts[text] = self._remember()

    def _name(self, dotted: str) -> None:
        if dotted in self._names:
            self._code += self._names[dotted]
            return
        module, _, name = dotted.rpartition(".")
        self._code += pickle.GLOBAL + f"{module}\n{name}\n".encode()
        self._names[dotted] = self._remember()

    def _marked(self, values: Iterable[Any], end: bytes) -> None:
        self._code += pickle.MARK
        for value in values:
            self._save(value)
        self._code += end

    def _tuple(self, *values: Any) -> None:
        if values:
            self._marked(values, pickle.TUPLE)
        else:
            self._code += pickle.EMPTY_TUPLE

    def _call(self, function: str, *args: Any) -> None:
        self._name(function)
        self._tuple(*args)
        self._code += pickle.REDUCE

    def _container(self, value: Any) -> None:
        if isinstance(value, Counter):
            self._call("collections.Counter", dict(value))
        elif isinstance(value, dict):
            self._dict(value)
        elif isinstance(value, Size):
            self._call("torch.Size", tuple(value))
        elif isinstance(value, tuple):
            self._tuple(*value)
        elif isinstance(value, list):
            self._code += pickle.EMPTY_LIST
            self._marked(value, pickle.APPENDS)
        elif isinstance(value, set):
            self._call("__builtin__.set", list(value))
        elif isinstance(value, bytes):
            self._call("_codecs.encode", value.decode("latin-1"), "latin1")
        elif isinstance(value, complex):
            self._call("__builtin__.complex", value.real, value.imag)
        elif isinstance(value, Symbol):
            self._name(repr(value))
        elif isinstance(value, Device):
            self._call("torch.device", value.name)
        elif isinstance(value, Compound):
            self._compound(value)
        else:
            self._text(str(value))  # a date or the like, which the default torch.load would refuse

    def _dict(self, value: dict[Any, Any]) -> None:
        if isinstance(value, StateDict):
            self._call("collections.OrderedDict")
        else:
            self._code += pickle.EMPTY_DICT
        self._marked(chain.from_iterable(value.items()), pickle.SETITEMS)
        if (metadata := getattr(value, "metadata", None)) is not None:
            self._save({"_metadata": metadata})
            self._code += pickle.BUILD

    def _compound(self, value: Compound) -> None:
        if value.layout == "nested":
            self._call("torch._utils._rebuild_nested_tensor", *value.parts.values())
            return
        layout = _Later(self._call, "torch.serialization._get_layout", f"torch.{value.layout}")
        coalesced = [] if value.coalesced is None else [value.coalesced]
        data = (*value.parts.values(), Size(value.shape), *coalesced)
        self._call("torch._utils._rebuild_sparse_tensor", layout, data)

    def _tensor(self, tensor: Tensor) -> None:
        allow_cancel()
        # Only floats can have a gradient; a flag on anything else would stop the file from loading.
        grad = tensor.requires_grad and tensor.dtype.kind in ("float", "complex")
        if tensor.parameter:
            plain = _Later(self._plain_tensor, tensor, False)
            self._call("torch._utils._rebuild_parameter", plain, grad, _Later(self._call, "collections.OrderedDict"))
        else:
            self._plain_tensor(tensor, grad)

    def _plain_tensor(self, tensor: Tensor, grad: bool) -> None:
        shape = _Later(self._tuple, *tensor.shape)
        strides = _Later(self._tuple, *row_major(tensor.shape))
        place = _Later(self._storage, tensor), 0, shape, strides
        rest = grad, _Later(self._call, "collections.OrderedDict")
        if tensor.quantization:
            self._call("torch._utils._rebuild_qtensor", *place, _Later(self._tuple, *tensor.quantization), *rest)
        elif tensor.dtype.storage:
            self._call("torch._utils._rebuild_tensor_v2", *place, *rest)
        else:
            dtype = _Later(self._name, f"torch.{tensor.dtype.name}")
            self._call("torch._utils._rebuild_tensor_v3", *place, *rest, dtype)

    def _storage(self, tensor: Tensor) -> None:
        dtype = tensor.dtype
        key, _ = self.storages.setdefault((tensor.data, dtype), (str(len(self.storages)), tensor))
        kind = _Later(self._name, f"torch.{dtype.storage}Storage" if dtype.storage else "torch.storage.UntypedStorage")
        fields: list[Any] = ["storage", kind, key, tensor.device, element_count(tensor)]
        if self.legacy:
            fields.append(None)  # It is no view.
        self._tuple(*fields)
        self._code += pickle.BINPERSID


def element_count(tensor: Tensor) -> int:
    """Returns the length of the tensor's storage. An untyped storage counts bytes."""
    return tensor.data.size // (tensor.dtype.size if tensor.dtype.storage else 1)
