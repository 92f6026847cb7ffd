"""Loads an export with the stock loader, reports what came out, and loads that strictly into the model."""

from __future__ import annotations

import contextlib
import mmap
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Callable, Iterator

from .building import build_hollow, hollow, is_cell, is_user_code
from .loaders import careful_loading, load_files
from .mapped import MappedFiles
from .raw import mindspore_bytes, torch_bytes
from .user_code.confinement import confined, lock_for_good

try:  # several times faster, where the interpreter is our own
    from zlib_ng.zlib_ng import crc32
except ImportError:
    from zlib import crc32

RUN = 8 << 20  # bytes
LARGE = 1 << 16  # values; for fewer, a thread costs more than it saves
THREADS = 4


def run(request: dict[str, Any], send: Callable[..., None]) -> dict[str, Any]:
    target = request.get("target")
    is_mindspore = request["framework"] == "mindspore"
    files = request["files"]
    loader, loaded = load_files(request["loader"], files, request["framework"])
    if is_mindspore:
        crcs = [[name, crc32(mindspore_bytes(tensor))] for name, tensor in _tensors(loaded, (), {})]
    else:
        crcs = _torch_crcs(loaded, files)
    result = {"loader": loader, "tensors": crcs, "strict": False}
    if target:
        result.update(_run_first_snippet(request))
        if "snippet" in result:
            return {**result, "strict": True}
        # The fault may lie in the snippet and not in the export, so the model is built in our own way too.
        try:
            model = build_hollow(target)
        except ModuleNotFoundError as error:
            return {**result, "note": f"{error.name} is not installed"}
        if is_cell(model) != is_mindspore:
            return {**result, "note": "the model belongs to the other framework"}
        for key in request["weights"]:
            loaded = loaded[key]
        load_strictly(model, loaded)
        result["strict"] = True
    return result


def _run_first_snippet(request: dict[str, Any]) -> dict[str, Any]:
    """Returns the index of the first snippet that runs, or else the error of the last."""
    outcome: dict[str, Any] = {}
    if request["snippets"] and is_user_code(request["target"]):
        lock_for_good()
    for index, snippet in enumerate(request["snippets"]):
        try:
            with careful_loading(request["framework"]):
                _run_snippet(snippet, request["target"])
            return {"snippet": index}
        except (Exception, SystemExit) as error:
            outcome = {"snippet_error": f"{type(error).__name__}: {error}"}
    return outcome


def _run_snippet(snippet: dict[str, str], target: dict[str, Any]) -> None:
    names: dict[str, Any] = {"__name__": "snippet"}

    def construct() -> Any:
        exec(snippet["building"], names)
        return names["model"]

    exec(snippet["imports"], names)
    with confined() if is_user_code(target) else contextlib.nullcontext():
        hollow(construct, target["library"])
    exec(snippet["loading"], names)


def _torch_crcs(loaded: Any, files: list[str]) -> list[Any]:
    """Returns each tensor's checksum. Mapped pages are given back as they are read, so memory does not grow."""
    mapped = MappedFiles(files)

    def crc_of(tensor: Any) -> int:
        data, crc = memoryview(torch_bytes(tensor)).cast("B"), 0
        for start in range(0, len(data), RUN):
            run = data[start : start + RUN]
            crc = crc32(run, crc)
            if len(run) >= mmap.PAGESIZE:  # A smaller tensor shares its page with the next one.
                mapped.release(run)
        return crc

    names, tensors = [], []
    for name, tensor in _tensors(loaded, (), {}):
        names.append(name)
        tensors.append(tensor)
    with ThreadPoolExecutor(THREADS) as pool:
        large = {id(tensor): pool.submit(crc_of, tensor) for tensor in tensors if tensor.numel() > LARGE}
        return [[n, large[id(t)].result() if id(t) in large else crc_of(t)] for n, t in zip(names, tensors)]


def load_strictly(model: Any, state: dict[str, Any]) -> None:
    if not is_cell(model):
        model.load_state_dict(state, strict=True)
        return
    import mindspore

    parameters = {name: value for name, value in state.items() if not isinstance(value, str)}
    unfilled, _ = mindspore.load_param_into_net(model, parameters, strict_load=True)
    if unfilled:
        raise RuntimeError(f"MindSpore left these parameters unfilled: {unfilled}")


def _tensors(value: Any, route: tuple[Any, ...], seen: dict[int, Any]) -> Iterator[tuple[str, Any]]:
    """Yields each tensor under the name that the engine's own walk gives it."""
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
