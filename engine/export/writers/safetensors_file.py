"""Writes safetensors files."""

import json
import struct
from collections.abc import Mapping
from typing import Any, BinaryIO

from ...base.frameworks import MINDSPORE, TORCH
from ...core.tensor import Tensor
from .tensor_stream import TensorStream
from .writer import Loader, Writer


def write_safetensors(
    file: BinaryIO, state: Mapping[str, Tensor], stream: TensorStream, metadata: Mapping[str, str]
) -> None:
    """Streams the tensors. The safetensors library is not used, since it needs them all in memory at once."""
    names = sorted(state, key=lambda name: -state[name].dtype.size)  # wider first keeps each one aligned
    header: dict[str, Any] = {"__metadata__": dict(metadata)}
    offset = 0
    for name in names:
        dtype, shape = state[name].dtype.safetensors, state[name].shape
        shape = (*shape[:-1], shape[-1] * 2) if dtype == "F4" else shape
        end = offset + state[name].data.size
        header[name] = {"dtype": dtype, "shape": shape, "data_offsets": [offset, end]}
        offset = end
    text = json.dumps(header, separators=(",", ":")).encode()
    # Data that starts on a page boundary is copied faster.
    text += b" " * (-(len(text) + 8) % (4096 if offset > 1 << 24 else 8))
    file.write(struct.pack("<Q", len(text)) + text)
    for name in names:
        stream.copy(state[name], file)


SAFETENSORS = Writer(
    name="safetensors",
    title="safetensors",
    suffixes=(".safetensors",),
    write=write_safetensors,
    holds=lambda tensor: bool(tensor.dtype.safetensors),
    loaders=(
        Loader(TORCH, "safetensors.torch.load_file", ("from safetensors.torch import load_file",), "load_file({path})"),
        Loader(
            MINDSPORE,
            "mindspore.load_checkpoint",
            ("import mindspore",),
            'mindspore.load_checkpoint({path}, format="safetensors")',
        ),
    ),
    has_metadata=True,
    for_pretrained=True,
)
