"""Replaces what a constructor may call and does not need here: a GPU, downloads, and weights from other files."""

from __future__ import annotations

import contextlib
import functools
import os
import sys
from typing import Any, Callable, Iterator

LARGEST_LOADED = 32 << 20  # A constructor may read a table of this many bytes, such as word vectors or anchors.
_DOWNLOADERS = (
    ("torch.hub", "load_state_dict_from_url"),
    ("torch.utils.model_zoo", "load_url"),
    ("torchvision.models._api", "load_state_dict_from_url"),
    ("timm.models._builder", "load_pretrained"),
)
_ABSENT = object()


class NoWeights(dict):  # type: ignore[type-arg]
    """Stands for weights that were not fetched. The checkpoint's own values would replace them anyway."""

    def __missing__(self, key: str) -> NoWeights:
        return NoWeights()


@contextlib.contextmanager
def replaced(owner: Any, name: str, value: Any) -> Iterator[None]:
    before = vars(owner).get(name, _ABSENT)
    setattr(owner, name, value)
    try:
        yield
    finally:
        if before is _ABSENT:
            delattr(owner, name)
        else:
            setattr(owner, name, before)


def forbid_downloads() -> None:
    for module, function in _DOWNLOADERS:
        if module in sys.modules:
            setattr(sys.modules[module], function, lambda *args, **kwargs: NoWeights())


@contextlib.contextmanager
def without_devices_or_weights() -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        if torch := sys.modules.get("torch"):
            nothing_lacks = torch.nn.modules.module._IncompatibleKeys([], [])
            stack.enter_context(replaced(torch, "load", functools.partial(_load, torch.load)))
            stack.enter_context(replaced(torch, "save", lambda *args, **kwargs: None))
            stack.enter_context(replaced(torch.nn.Module, "load_state_dict", lambda *args, **kwargs: nothing_lacks))
            stack.enter_context(replaced(torch.nn.Module, "cuda", lambda self, *args, **kwargs: self))
            stack.enter_context(replaced(torch.nn.Module, "to", _dtype_only(torch, torch.nn.Module.to)))
            stack.enter_context(replaced(torch.Tensor, "cuda", lambda self, *args, **kwargs: self))
            if hasattr(getattr(torch, "overrides", None), "TorchFunctionMode"):  # It came with torch 1.13.
                stack.enter_context(_cpu_mode(torch))
        if mindspore := sys.modules.get("mindspore"):
            for owner in (mindspore, mindspore.context):
                stack.enter_context(replaced(owner, "set_context", lambda **kwargs: None))
            stack.enter_context(replaced(mindspore, "load_checkpoint", lambda *args, **kwargs: NoWeights()))
            stack.enter_context(replaced(mindspore, "load_param_into_net", lambda *args, **kwargs: ([], [])))
        yield


def _load(load: Callable[..., Any], file: Any, *args: Any, **kwargs: Any) -> Any:
    """Stands in for torch.load. Whatever the constructor asks for, no pickle is loaded without restrictions."""
    with contextlib.suppress(Exception):
        if os.path.getsize(file) <= LARGEST_LOADED:
            return load(file, map_location="cpu", weights_only=True)
    return NoWeights()


def _dtype_only(torch: Any, move: Callable[..., Any]) -> Callable[..., Any]:
    def to(self: Any, *args: Any, **kwargs: Any) -> Any:
        dtypes = [value for value in (*args, *kwargs.values()) if isinstance(value, torch.dtype)]
        return move(self, dtypes[0]) if dtypes else self

    return to


def _cpu_mode(torch: Any) -> Any:
    def on_cpu(device: Any) -> Any:
        is_device = isinstance(device, (str, int, torch.device)) and not isinstance(device, bool)
        return "cpu" if is_device and str(device) != "meta" else device

    class CpuMode(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
        def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
            kwargs = kwargs or {}
            if "device" in kwargs:
                kwargs["device"] = on_cpu(kwargs["device"])
            if len(args) > 1 and getattr(function, "__name__", "") == "to":
                args = (args[0], on_cpu(args[1]), *args[2:])
            return function(*args, **kwargs)

    return CpuMode()
