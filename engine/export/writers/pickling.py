"""Emits the protocol 2 pickle that torch.save would. The standard pickler insists on importing what it names."""

import pickle
import struct
from collections import Counter
from typing import Any

from ...base.progress import allow_cancel
from ...core.blobs import Blob
from ...core.dtypes import DType
from ...core.strides import row_major
from ...core.tensor import Tensor
from ...core.tree import Compound, Device, Size, StateDict, Symbol


class _Code(bytes):
    """Steps that are already pickled."""


def _name(dotted: str) -> _Code:
    module, _, name = dotted.rpartition(".")
    return _Code(pickle.GLOBAL + f"{module}\n{name}\n".encode())


class TorchPickler:
    """Tensors with the same bytes share a storage, so that tied weights stay tied."""

    def __init__(self, legacy: bool) -> None:
        self.legacy = legacy
        self.storages: dict[tuple[Blob, DType], tuple[str, Tensor]] = {}
        self.memo: dict[int, tuple[int, Any]] = {}

    def dumps(self, value: Any) -> bytes:
        return b"".join([pickle.PROTO, b"\2", self._code(value), pickle.STOP])

    def _code(self, value: Any) -> bytes | bytearray:
        if isinstance(value, _Code):
            return value
        if value is None or isinstance(value, bool | int | float):
            return pickle.dumps(value, 2)[2:-1]
        if isinstance(value, str):
            text = value.encode("utf-8", "surrogatepass")
            return pickle.BINUNICODE + struct.pack("<I", len(text)) + text
        if isinstance(value, Tensor):
            return self._tensor(value)
        if id(value) in self.memo:
            return pickle.LONG_BINGET + struct.pack("<I", self.memo[id(value)][0])
        code = self._container(value)
        self.memo[id(value)] = len(self.memo), value
        code += pickle.LONG_BINPUT + struct.pack("<I", len(self.memo) - 1)
        return code

    def _all(self, start: bytes, values: Any, end: bytes) -> bytearray:
        """Pickles values between two marks. The buffer grows in place, since copying a large one would hold the GIL."""
        code = bytearray(start + pickle.MARK)
        for value in values:
            code += self._code(value)
        code += end
        return code

    def _tuple(self, *values: Any) -> _Code:
        return _Code(self._all(b"", values, pickle.TUPLE))

    def _call(self, function: str, *args: Any) -> _Code:
        return _Code(_name(function) + self._tuple(*args) + pickle.REDUCE)

    def _container(self, value: Any) -> bytes | bytearray:
        if isinstance(value, Counter):
            return self._call("collections.Counter", dict(value))
        if isinstance(value, dict):
            start = self._call("collections.OrderedDict") if isinstance(value, StateDict) else pickle.EMPTY_DICT
            code = self._all(start, (part for item in value.items() for part in item), pickle.SETITEMS)
            if (metadata := getattr(value, "metadata", None)) is not None:
                code += self._code({"_metadata": metadata}) + pickle.BUILD
            return code
        if isinstance(value, Size):
            return self._call("torch.Size", self._tuple(*value))
        if isinstance(value, tuple):
            return self._tuple(*value)
        if isinstance(value, list):
            return self._all(pickle.EMPTY_LIST, value, pickle.APPENDS)
        if isinstance(value, set):
            return self._call("__builtin__.set", list(value))
        if isinstance(value, bytes):
            return self._call("_codecs.encode", value.decode("latin-1"), "latin1")
        if isinstance(value, complex):
            return self._call("__builtin__.complex", value.real, value.imag)
        if isinstance(value, Symbol):
            return _name(repr(value))
        if isinstance(value, Device):
            return self._call("torch.device", value.name)
        if isinstance(value, Compound):
            return self._compound(value)
        return self._code(str(value))  # a date or the like, which the default torch.load would refuse

    def _compound(self, value: Compound) -> bytes:
        if value.layout == "nested":
            return self._call("torch._utils._rebuild_nested_tensor", *value.parts.values())
        layout = self._call("torch.serialization._get_layout", f"torch.{value.layout}")
        coalesced = [] if value.coalesced is None else [value.coalesced]
        data = self._tuple(*value.parts.values(), Size(value.shape), *coalesced)
        return self._call("torch._utils._rebuild_sparse_tensor", layout, data)

    def _tensor(self, tensor: Tensor) -> bytes:
        allow_cancel()
        dtype = tensor.dtype
        key, _ = self.storages.setdefault((tensor.data, dtype), (str(len(self.storages)), tensor))
        kind = _name(f"torch.{dtype.storage}Storage" if dtype.storage else "torch.storage.UntypedStorage")
        fields = ["storage", kind, key, tensor.device, element_count(tensor)]
        pid = self._tuple(*fields, None) if self.legacy else self._tuple(*fields)  # None: it is no view
        place = _Code(pid + pickle.BINPERSID), 0, self._tuple(*tensor.shape), self._tuple(*row_major(tensor.shape))
        # Only floats can have a gradient; a flag on anything else would stop the file from loading.
        grad = tensor.requires_grad and dtype.kind in ("float", "complex")
        rest = grad and not tensor.parameter, self._call("collections.OrderedDict")
        if tensor.quantization:
            code = self._call("torch._utils._rebuild_qtensor", *place, self._tuple(*tensor.quantization), *rest)
        elif dtype.storage:
            code = self._call("torch._utils._rebuild_tensor_v2", *place, *rest)
        else:
            code = self._call("torch._utils._rebuild_tensor_v3", *place, *rest, _name(f"torch.{dtype.name}"))
        return self._call("torch._utils._rebuild_parameter", code, grad, rest[1]) if tensor.parameter else code


def element_count(tensor: Tensor) -> int:
    """Returns the length of the tensor's storage. An untyped storage counts bytes."""
    return tensor.data.size // (tensor.dtype.size if tensor.dtype.storage else 1)
