"""Every format that can be written, and what each can hold."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

from ...base.findings import BadRequest, Refusal
from ...base.frameworks import MINDSPORE, TORCH, Framework
from ...base.wording import is_unicode, short_list
from ...core.dtypes import UNTYPED_IN_TORCH
from ...core.tensor import Tensor
from ...core.tree import route_name, walk
from .flat_files import write_mindspore, write_npz, write_safetensors
from .tensor_stream import TensorStream
from .torch_files import write_legacy, write_zip

CODES = {
    "unsupported-tensor": "The chosen format, or an average, cannot hold this kind of tensor.",
}


@dataclass(frozen=True)
class Writer:
    name: str
    title: str
    suffix: str
    write: Callable[[BinaryIO, Any, TensorStream, Mapping[str, str]], None]
    holds: Callable[[Tensor], bool]
    flat: bool = True
    framework: Framework | None = None


def _in_torch(tensor: Tensor) -> bool:
    dtype = tensor.dtype
    return dtype.kind != "packed" or bool(dtype.storage) or dtype.name in UNTYPED_IN_TORCH


WRITERS = {
    writer.name: writer
    for writer in (
        Writer("torch", "PyTorch", ".pt", write_zip, _in_torch, False, TORCH),
        Writer("safetensors", "safetensors", ".safetensors", write_safetensors, lambda t: bool(t.dtype.safetensors)),
        # MindSpore reads a shape of [0] as a scalar, and leaves empty tensors out.
        Writer(
            "mindspore",
            "MindSpore",
            ".ckpt",
            write_mindspore,
            lambda t: bool(t.dtype.mindspore and t.count),
            True,
            MINDSPORE,
        ),
        Writer(
            "torch-legacy", "PyTorch before 1.6", ".pth", write_legacy, lambda t: bool(t.dtype.storage), False, TORCH
        ),
        Writer("npz", "NumPy", ".npz", write_npz, lambda t: t.dtype.in_numpy),
    )
}


def choose_writer(out: Path, name: str | None, framework: Framework) -> Writer:
    """`framework` is the target's, or else the source's; it decides what .ckpt means."""
    suffix = out.suffix.lower()
    by_suffix = {".safetensors": "safetensors", ".npz": "npz", ".ckpt": framework.format}
    if name and name not in WRITERS:
        raise BadRequest.of("bad-request", f"{name} is no format to write", f"Choose from {', '.join(WRITERS)}.")
    writer = WRITERS[name or by_suffix.get(suffix) or "torch"]
    # Both loaders go by the name, and would refuse such a file.
    taken_for_safetensors = suffix == ".safetensors" and writer.suffix != ".safetensors"
    refused_by_mindspore = writer.framework is MINDSPORE and out.suffix not in ("", MINDSPORE.suffix)
    if taken_for_safetensors or refused_by_mindspore:
        raise BadRequest.of(
            "bad-request", f"A {writer.title} file named {out.name} would not load", f"Use {writer.suffix}."
        )
    return writer


def require_fit(writer: Writer, tree: Any) -> None:
    unfit = {route_name(route): tensor.dtype.name for route, tensor in walk(tree) if not writer.holds(tensor)}
    if writer.flat:
        unfit |= _unfit_entries(writer, tree)
    if unfit:
        listed = short_list([f"{name} ({why})" for name, why in unfit.items()])
        detail = f"{listed}. Choose another format, or cast the floats."
        raise Refusal.of(
            "unsupported-tensor",
            f"A {writer.title} file cannot hold some tensors",
            detail,
            unfit,
            hint="--dtype casts them.",
        )


def _unfit_entries(writer: Writer, state: Mapping[str, Any]) -> dict[str, str]:
    unfit = {}
    for key, value in state.items():
        is_text = isinstance(value, str) and writer.framework is MINDSPORE
        if not (isinstance(value, Tensor) or is_text):
            unfit[key] = "not a dense tensor"
        elif key in ("", "__metadata__") or "\0" in key or not is_unicode(key):
            unfit[key] = "a name that it does not allow"
    return unfit
