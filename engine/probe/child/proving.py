"""Loads an export with the stock loader, reports what came out, and loads that strictly into the model."""

from __future__ import annotations

import contextlib
import zlib
from typing import Any, Callable, Iterator

from .building import build_hollow, is_cell
from .raw import mindspore_bytes, torch_bytes


def run(request: dict[str, Any], send: Callable[..., None]) -> dict[str, Any]:
    target = request.get("target")
    framework = request["framework"]
    loader, loaded = (_load_mindspore if framework == "mindspore" else _load_torch)(request["format"], request["files"])
    to_bytes = mindspore_bytes if framework == "mindspore" else torch_bytes
    result = {
        "loader": loader,
        "tensors": [[name, zlib.crc32(to_bytes(tensor))] for name, tensor in _tensors(loaded, (), {})],
        "strict": False,
    }
    if target:
        try:
            model = build_hollow(target)
        except ModuleNotFoundError as error:
            return {**result, "note": f"{error.name} is not installed"}
        if is_cell(model) != (framework == "mindspore"):
            return {**result, "note": "the model belongs to the other framework"}
        for key in request["weights"]:
            loaded = loaded[key]
        load_strictly(model, loaded)
        result["strict"] = True
    return result


def load_strictly(model: Any, state: dict[str, Any]) -> None:
    if not is_cell(model):
        model.load_state_dict(state, strict=True)
        return
    import mindspore

    parameters = {name: value for name, value in state.items() if not isinstance(value, str)}
    unfilled, _ = mindspore.load_param_into_net(model, parameters, strict_load=True)
    if unfilled:
        raise RuntimeError(f"MindSpore left these parameters unfilled: {unfilled}")


def load_weights(model: Any, path: str) -> None:
    """Fills a real model from a bare state dict that we wrote."""
    loaded = _load_mindspore("mindspore", [path]) if is_cell(model) else _load_torch("torch", [path])
    load_strictly(model, loaded[1])


def _load_torch(form: str, files: list[str]) -> tuple[str, Any]:
    import torch

    if form == "safetensors":
        from safetensors.torch import load_file

        loader, parts = "safetensors.torch.load_file", [load_file(file) for file in files]
    elif form == "npz":
        import numpy

        loader, parts = "numpy.load", [{k: torch.from_numpy(v) for k, v in numpy.load(f).items()} for f in files]
    else:
        release = tuple(int(part) for part in torch.__version__.split(".")[:2])
        if release < (1, 13):
            raise ModuleNotFoundError("this torch cannot load with restrictions", name="torch 1.13 or later")
        mapped = {"mmap": True} if form == "torch" and release >= (2, 1) else {}
        loader, parts = "torch.load", [torch.load(file, weights_only=True, **mapped) for file in files]
    joined = parts[0] if len(parts) == 1 else {name: value for part in parts for name, value in part.items()}
    return f"{loader} (torch {torch.__version__})", joined


def _load_mindspore(form: str, files: list[str]) -> tuple[str, Any]:
    import mindspore

    # MindSpore 2.10's first exchange with NumPy 2 fails, and later ones work.
    with contextlib.suppress(SystemError):
        mindspore.Tensor([1.0]).asnumpy()
    options = {"format": "safetensors"} if form == "safetensors" else {"crc_check": True}
    loaded = {name: value for file in files for name, value in mindspore.load_checkpoint(file, **options).items()}
    return f"mindspore.load_checkpoint (MindSpore {mindspore.__version__})", loaded


def _tensors(value: Any, route: tuple[Any, ...], seen: dict[int, Any]) -> Iterator[tuple[str, Any]]:
    """Named as the engine's own walk names them."""
    parts: Any = ()
    if isinstance(value, (dict, list, tuple)):
        parts = value.items() if isinstance(value, dict) else enumerate(value)
    elif hasattr(value, "dtype"):
        layout = str(getattr(value, "layout", ""))
        if "sparse_coo" in layout:
            parts = zip(("indices", "values"), (value._indices(), value._values()))
        elif "sparse_" in layout:
            by_row = layout.endswith("r")
            indices = (value.crow_indices, value.col_indices) if by_row else (value.ccol_indices, value.row_indices)
            parts = zip(("compressed", "indices", "values"), (indices[0](), indices[1](), value.values()))
        elif getattr(value, "is_nested", False):
            parts = [("values", value.values()), ("sizes", value._nested_tensor_size())]
            parts += [("strides", value._nested_tensor_strides()), ("offsets", value._nested_tensor_storage_offsets())]
        else:
            yield "/".join(map(str, route)), value
            if getattr(value, "is_quantized", False) and "per_channel" in str(value.qscheme()):
                parts = [("scales", value.q_per_channel_scales()), ("zero_points", value.q_per_channel_zero_points())]
    if parts and id(value) not in seen:
        seen[id(value)] = value
        for key, child in parts:
            yield from _tensors(child, (*route, key), seen)
