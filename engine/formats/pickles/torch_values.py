"""Turns the calls with which torch rebuilds its tensors into tensor references."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

from ...base.lazy_numpy import np
from ...core.blobs import Absent, Blob
from ...core.checksums import Checksum
from ...core.dtypes import BY_STORAGE, DTYPES, DType
from ...core.strides import row_major, view
from ...core.tensor import Tensor, byte_count, byte_swapped
from ...core.tree import Compound, Device, Size, Symbol
from ..unknown_types import of_unknown_type, unknown_dtype
from .machine import Name

SPARSE_PARTS = {
    "sparse_coo": ("indices", "values"),
    **dict.fromkeys(("sparse_csr", "sparse_csc", "sparse_bsr", "sparse_bsc"), ("compressed", "indices", "values")),
}
NESTED_PARTS = ("values", "sizes", "strides", "offsets")
_BY_CLASS = {
    "UntypedStorage": DTYPES["uint8"],
    **{kind + suffix: dtype for kind, dtype in BY_STORAGE.items() for suffix in ("Storage", "Tensor")},
}


@dataclass(slots=True)
class Storage:
    dtype: DType
    data: Blob  # as much of it as the file holds
    device: str
    checksums: tuple[Checksum, ...] = ()
    big_endian: bool = False

    def whole(self) -> Tensor:
        return tensor_in(self, 0, (self.data.size // self.dtype.size * self.dtype.block,), (1,))


def storage_dtype(name: Any) -> DType:
    """Returns the dtype of a class such as torch.FloatStorage or torch.cuda.HalfTensor."""
    if not isinstance(name, Name):
        raise ValueError("a storage without a type")
    if name.name not in _BY_CLASS:
        raise unknown_dtype(str(name))
    return _BY_CLASS[name.name]


def tensor_in(
    storage: Storage, offset: int, shape: Any, strides: Any, dtype: DType | None = None, requires_grad: bool = False
) -> Tensor:
    dtype = dtype or storage.dtype
    shape = tuple(shape)
    size = byte_count(dtype, shape)
    try:
        if type(storage.data) is Absent and size:
            raise EOFError
        if dtype.block > 1 or (offset == 0 and strides == _row_major(shape)):
            data = storage.data.part(0, size)
        elif all(type(number) is int for number in (offset, *strides)):
            data = view(storage.data, dtype.size, offset, shape, tuple(strides))
        else:
            raise ValueError("a stride is not a number")
    except EOFError:
        data = Absent(size)
    tensor = Tensor(dtype, shape, data, storage.device, storage.checksums, requires_grad=requires_grad)
    return byte_swapped(tensor) if storage.big_endian else tensor


_row_major = lru_cache(1024)(row_major)


def _dense(storage: Storage, offset: int, shape: Any, strides: Any, grad: Any = False, *rest: Any) -> Tensor:
    """Rebuilds a dense tensor. Flags after the hooks may say that the stored bytes are not yet the values."""
    return _with_flags(tensor_in(storage, offset, shape, strides, None, bool(grad)), rest[1:])


def _typed(
    storage: Storage, offset: int, shape: Any, strides: Any, grad: Any, _: Any, dtype: Any, *rest: Any
) -> Tensor:
    """Rebuilds a tensor of a newer dtype, which has no storage class and is named in the argument after the hooks."""
    if not isinstance(dtype, Symbol):
        return of_unknown_type(str(dtype), tuple(shape))
    return _with_flags(tensor_in(storage, offset, shape, strides, DTYPES[dtype.name], bool(grad)), rest)


def _with_flags(tensor: Tensor, extras: tuple[Any, ...]) -> Tensor:
    if tensor.is_absent or not extras or not isinstance(extras[0], dict):
        return tensor
    if extras[0].get("conj"):
        tensor = tensor.mapped(np.conj, tensor.dtype)
    if extras[0].get("neg"):
        tensor = tensor.mapped(np.negative, tensor.dtype)
    return tensor


def _quantized(storage: Storage, offset: int, shape: Any, strides: Any, quantization: Any, *_: Any) -> Tensor:
    # Before torch 1.4, each channel's numbers were lists.
    scheme = tuple(Tensor.of(np.array(item)) if isinstance(item, list) else item for item in quantization)
    return replace(tensor_in(storage, offset, shape, strides), quantization=scheme)


def _sparse(layout: str, data: tuple[Any, ...]) -> Compound:
    names = SPARSE_PARTS[layout.removeprefix("torch.")]
    shape, *coalesced = data[len(names) :]
    return _compound(layout.removeprefix("torch."), tuple(shape), names, data, coalesced[0] if coalesced else None)


def _compound(layout: str, shape: Any, names: tuple[str, ...], parts: Any, coalesced: Any = None) -> Compound:
    if not all(isinstance(part, Tensor) for part in parts[: len(names)]) or math.prod(map(int, shape)) < 0:
        raise ValueError(f"a {layout} tensor has a part that is no tensor")
    return Compound(layout, shape, dict(zip(names, parts[: len(names)], strict=True)), coalesced)


def _parameter(tensor: Any, grad: Any = True, *_: Any) -> Any:
    return replace(tensor, parameter=True, requires_grad=bool(grad)) if isinstance(tensor, Tensor) else tensor


def _meta(dtype: Symbol, shape: Any, *_: Any) -> Tensor:
    kind = DTYPES[dtype.name]
    return Tensor(kind, tuple(shape), Absent(byte_count(kind, tuple(shape)), "no-values"))


def _on_device(tensor: Tensor, dtype: Symbol, device: Any, *_: Any) -> Tensor:
    """Rebuilds a tensor that XLA or a like device saved through NumPy, which widens bfloat16."""
    kind = DTYPES[dtype.name]
    tensor = tensor if tensor.dtype == kind or tensor.is_absent else tensor.mapped(lambda values: values, kind)
    return replace(tensor, device=device.name if isinstance(device, Device) else str(device))


def from_old_state(state: Any, dtype: DType) -> Tensor:
    """Rebuilds a tensor from before torch 0.2, which was an empty instance that was then given its storage."""
    return _dense(*state[:4]) if state and state[0] is not None else Tensor.of(np.empty(0, dtype.numpy))


_UTILS: dict[str, Callable[..., Any]] = {
    "tensor": _dense,
    "tensor_v2": _dense,
    "tensor_v3": _typed,
    "qtensor": _quantized,
    "parameter": _parameter,
    "parameter_with_state": _parameter,
    "sparse_tensor": _sparse,
    "sparse_csr_tensor": _sparse,
    "nested_tensor": lambda *parts: _compound("nested", (), NESTED_PARTS, parts),
    "meta_tensor_no_storage": _meta,
    "device_tensor_from_numpy": _on_device,
    "device_tensor_from_cpu_tensor": _on_device,
    "xla_tensor": _on_device,
}
REBUILDERS: dict[Name, Callable[..., Any]] = {
    **{Name("torch._utils", f"_rebuild_{name}"): rebuild for name, rebuild in _UTILS.items()},
    Name("torch.nn.parameter", "Parameter"): _parameter,
    Name("torch.serialization", "_get_layout"): str,
    Name("torch", "Size"): Size,
    Name("torch", "device"): lambda *parts: Device(":".join(map(str, parts))),
    **{
        Name("torch.jit._pickle", name): lambda value, *_: value
        for name in ("build_intlist", "build_doublelist", "build_boollist", "build_tensorlist", "restore_type_tag")
    },
}
