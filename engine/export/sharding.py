"""Splits a state dict into shards, named and indexed as the Hugging Face libraries do it."""

import json
from pathlib import PurePath
from typing import Any

from ..base.findings import Refusal
from ..core.tensor import Tensor

Parts = dict[str, Any]  # the content of each file, by its name


def shards(state: Any, name: str, most: int | None) -> Parts:
    """Splits a state dict into files of at most `most` bytes. If everything fits into one, that is called `name`."""
    if not most:
        return {name: state}
    if not all(isinstance(value, Tensor) for value in state.values()):
        raise Refusal.of("unsupported-tensor", "Only dense tensors can be written as shards")
    parts: list[dict[str, Tensor]] = [{}]
    size = 0
    for key, tensor in state.items():
        if parts[-1] and size + tensor.data.size > most:
            parts.append({})
            size = 0
        parts[-1][key] = tensor
        size += tensor.data.size
    if len(parts) == 1:
        return {name: state}
    whole = PurePath(name)
    return {f"{whole.stem}-{n:05}-of-{len(parts):05}{whole.suffix}": part for n, part in enumerate(parts, 1)}


def index_name(name: str) -> str:
    return f"{name}.index.json"


def index_and_shards(name: str, parts: Parts) -> list[str]:
    return [*parts, index_name(name)] if len(parts) > 1 else [name]


def index_of(parts: Parts) -> bytes:
    tensors = [tensor for part in parts.values() for tensor in part.values()]
    totals = {"total_size": sum(t.data.size for t in tensors), "total_parameters": sum(t.count for t in tensors)}
    places = {key: name for name, part in parts.items() for key in part}
    return json.dumps({"metadata": totals, "weight_map": places}, indent=2).encode()
