"""Fills a live nn.Module wherever its weights lie: in place, on the meta device, offloaded, or packed in four bits."""

import warnings
from collections import ChainMap
from collections.abc import Collection, Iterator, Mapping
from contextlib import ExitStack, suppress
from copy import deepcopy
from pathlib import Path
from typing import Any

import numpy as np

from ..base.findings import Refusal
from ..base.wording import short_list
from ..core.blobs import CHUNK
from ..core.dtypes import DTYPES
from ..core.names import child
from ..core.scratch import spill
from ..core.tensor import Tensor
from .child.raw import torch_bytes


def can_fill_in_place(model: Any) -> bool:
    """Returns whether load_state_dict would do nothing but copy values into the model's own tensors."""
    for module in model.modules():
        if module._load_state_dict_pre_hooks or module._load_state_dict_post_hooks or _offload_hook(module):
            return False
        loaders = (type(module)._load_from_state_dict, type(module).load_state_dict)
        if not all(loader.__module__.startswith("torch.nn.modules") for loader in loaders):
            return False
    own = _own_tensors(model)
    return all(id(value) in own and _is_plain(value) for value in model.state_dict(keep_vars=True).values())


def materialise(model: Any, undo: ExitStack) -> set[str]:
    """Gives memory to what is on the meta device and is not offloaded. Returns the keys of those tensors."""
    import torch

    offloaded = {id(tensor) for _, module in _offloaded(model) for tensor in _hooked_tensors(module)}
    state = model.state_dict(keep_vars=True)
    saved = {id(value) for value in state.values()}
    if lost := [
        name for name, buffer in model.named_buffers() if buffer.is_meta and id(buffer) not in saved | offloaded
    ]:
        detail = (
            f"{short_list(lost)} would stay without values. Build the model under accelerate.init_empty_weights(), "
            "which keeps buffers real."
        )
        raise Refusal.of(
            "load-failed", "The model has buffers on the meta device that no checkpoint holds", detail, lost
        )
    made: dict[int, Any] = {}  # This keeps a tied tensor tied.
    for module in model.modules():
        for table in (module._parameters, module._buffers):
            for name, old in table.items():
                if old is None or not old.is_meta or id(old) in offloaded:
                    continue
                if id(old) not in made:
                    empty = torch.empty_like(old, device="cpu")
                    made[id(old)] = (
                        torch.nn.Parameter(empty, old.requires_grad) if table is module._parameters else empty
                    )
                table[name] = made[id(old)]
                undo.callback(table.__setitem__, name, old)
    return {key for key, value in state.items() if id(value) in made}


def back_up(model: Any, undo: ExitStack, skipped: Collection[str]) -> None:
    """Copies the model's values to a temporary file, from which `undo` restores them."""
    import torch

    own = _own_tensors(model)
    packed = tuple(key for key, _ in _four_bit(model))  # These are replaced, and not written to.
    others = {}  # Only a layer's own load can put these back, as for a quantized layer.
    for key, value in model.state_dict(keep_vars=True).items():
        is_tensor = isinstance(value, torch.Tensor)
        if key in skipped or (is_tensor and (value.is_meta or torch.nn.parameter.is_lazy(value))):
            continue
        if id(value) in own and _is_plain(value):
            undo.callback(_copy_into, value, _spilled(value))
        elif not key.startswith(packed):
            others[key] = deepcopy(value)
    if others:
        undo.callback(_restore, model, others)


def fill(model: Any, tensors: Mapping[str, Tensor]) -> None:
    """Copies tensor by tensor, so that no second copy of the weights is ever in memory."""
    for key, place in model.state_dict(keep_vars=True).items():
        if key in tensors:
            _copy_into(place, tensors[key])


def load(model: Any, file: Path, kept: Collection[str], undo: ExitStack) -> None:
    """Loads a mapped file by the model's own load_state_dict, hooks and all. The `kept` keys keep their values."""
    import torch

    state = torch.load(str(file), weights_only=True, mmap=True)
    own = model.state_dict()
    state.update((key, own[key]) for key in kept if not own[key].is_meta)
    packed = {name: _load_four_bit(name, module, state, undo) for name, module in _four_bit(model)}
    for name, module in _offloaded(model):
        _load_offloaded(name, module, state, undo)
    state.update(packed)  # These are copied onto themselves.
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*to a meta parameter")  # Those are offloaded, and done already.
        model.load_state_dict(state, strict=True)


def _own_tensors(model: Any) -> set[int]:
    return {id(tensor) for tensor in (*model.parameters(), *model.buffers())}


def _is_plain(value: Any) -> bool:
    import torch

    if type(value) not in (torch.Tensor, torch.nn.Parameter):
        return False
    return value.layout == torch.strided and not value.is_quantized and not value.is_meta


def _spilled(value: Any) -> Tensor:
    flat = value.detach().reshape(-1)
    chunks = (bytes(torch_bytes(run.cpu())) for run in flat.split(CHUNK))
    return Tensor(DTYPES[str(value.dtype).removeprefix("torch.")], tuple(value.shape), spill(chunks))


def _copy_into(place: Any, tensor: Tensor) -> None:
    import torch

    if not tensor.count:
        return
    buffer, position = np.empty(tensor.data.size, np.uint8), 0
    for chunk in tensor.data.chunks():
        buffer[position : position + len(chunk)] = np.frombuffer(chunk, np.uint8)
        position += len(chunk)
    with torch.no_grad():
        place.copy_(torch.from_numpy(buffer).view(getattr(torch, tensor.dtype.name)).reshape(tensor.shape))


def _restore(model: Any, values: Mapping[str, Any]) -> None:
    state = model.state_dict()
    state.update(values)
    with suppress(Exception):  # A hook that refused the file may refuse this too, after the values are back.
        model.load_state_dict(state, strict=False)


def _four_bit(model: Any) -> Iterator[tuple[str, Any]]:
    """Finds bitsandbytes' layers by their weight's key. They can save their scales, but cannot load them."""
    for path, module in model.named_modules():
        weight = module._parameters.get("weight")
        if getattr(weight, "quant_state", None) is not None and hasattr(weight, "from_prequantized"):
            yield child(path, "weight"), module


def _load_four_bit(key: str, module: Any, state: dict[str, Any], undo: ExitStack) -> Any:
    old = module.weight
    statistics = {name: state.pop(name).clone() for name in list(state) if name.startswith(f"{key}.")}
    undo.callback(vars(module).update, dict(vars(module)))
    undo.callback(setattr, module, "weight", old)
    module.weight = type(old).from_prequantized(state[key].clone(), statistics, device=old.device, module=module)
    return module.weight.data


def _offload_hook(module: Any) -> Any:
    """Returns accelerate's hook, which brings the module's weights in before each call."""
    hook = getattr(module, "_hf_hook", None)
    return next((inner for inner in getattr(hook, "hooks", [hook]) if getattr(inner, "offload", False)), None)


def _offloaded(model: Any) -> Iterator[tuple[str, Any]]:
    return ((path, module) for path, module in model.named_modules() if _offload_hook(module))


def _hooked_tensors(module: Any) -> list[Any]:
    recurse = _offload_hook(module).place_submodules
    return [*module.parameters(recurse), *module.buffers(recurse)]


def _load_offloaded(path: str, module: Any, state: Mapping[str, Any], undo: ExitStack) -> None:
    """Points offloaded weights at the mapped file, so they take no memory and the offload folder is not touched."""
    hook = _offload_hook(module)
    values = {name: state[child(path, name)] for name in module.state_dict() if child(path, name) in state}
    undo.callback(setattr, hook, "weights_map", hook.weights_map)
    hook.weights_map = ChainMap(values, hook.weights_map)
