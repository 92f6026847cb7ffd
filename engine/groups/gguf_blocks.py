"""Reads GGUF's block types. Each block holds its own scales, so such a group has one piece."""

from collections.abc import Iterator
from functools import partial

from ..core.tensor import Tensor, can_decode
from .group import StateIndex, WeightGroup, require
from .rows import FLOAT32


def find(index: StateIndex) -> Iterator[WeightGroup]:
    for key, tensor in index.narrow.items():
        if tensor.dtype.kind == "packed" and tensor.dtype.name.isupper():
            yield WeightGroup(key, f"GGUF {tensor.dtype.name}", {key: tensor}, partial(_decode, key, tensor))


def _decode(key: str, blocks: Tensor) -> dict[str, Tensor]:
    require(can_decode(blocks.dtype), "the gguf library has no dequantizer for that type")
    return {key: blocks.mapped(lambda values: values, FLOAT32)}
