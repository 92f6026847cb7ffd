"""Writes torch.save's zip format, and its legacy format for torch before 1.6."""

import pickle
import struct
import zipfile
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any, BinaryIO

from ...base.frameworks import TORCH
from ...core.dtypes import UNTYPED_IN_TORCH
from ...core.tensor import Tensor
from ...formats.torch.torch_pickles import MAGIC
from .pickling import TorchPickler, element_count
from .tensor_stream import TensorStream
from .writer import Loader, Writer

ALIGNMENT = 64
_SYSTEM = {"protocol_version": 1001, "little_endian": True, "type_sizes": {"short": 2, "int": 4, "long": 4}}


def write_zip(file: BinaryIO, tree: Any, stream: TensorStream, _: Mapping[str, str]) -> None:
    pickler = TorchPickler(legacy=False)
    with zipfile.ZipFile(file, "w") as archive:
        for name, data in (("data.pkl", pickler.dumps(tree)), ("byteorder", b"little")):
            add_record(archive, file, f"archive/{name}", len(data), [data])
        for key, tensor in pickler.storages.values():
            add_record(archive, file, f"archive/data/{key}", tensor.data.size, stream.chunks(tensor))
        add_record(archive, file, "archive/version", 2, [b"3\n"])


def add_record(archive: zipfile.ZipFile, file: BinaryIO, name: str, size: int, chunks: Iterable[bytes]) -> None:
    """Adds a record uncompressed and aligned, so that torch can map it."""
    entry = zipfile.ZipInfo(name)
    large = size > 1 << 30
    header = 30 + len(name.encode()) + 4  # the fixed part, the name, and the start of the padding's field
    if large:
        header += 20  # the zip64 field
    padding = -(file.tell() + header) % ALIGNMENT
    entry.extra = b"FB" + struct.pack("<H", padding) + b"Z" * padding
    with archive.open(entry, "w", force_zip64=large) as record:
        record.writelines(chunks)
    entry.extra = b""  # the directory needs no padding


def write_legacy(file: BinaryIO, tree: Any, stream: TensorStream, _: Mapping[str, str]) -> None:
    pickler = TorchPickler(legacy=True)
    file.writelines(pickle.dumps(value, 2) for value in (MAGIC, 1001, _SYSTEM))
    file.write(pickler.dumps(tree))
    file.write(pickle.dumps([key for key, _ in pickler.storages.values()], 2))
    for _key, tensor in pickler.storages.values():
        file.write(struct.pack("<q", element_count(tensor)))
        stream.copy(tensor, file)


def _zip_holds(tensor: Tensor) -> bool:
    dtype = tensor.dtype
    return dtype.kind != "packed" or bool(dtype.storage) or dtype.name in UNTYPED_IN_TORCH


_TORCH_LOAD = Loader(TORCH, "torch.load", ("import torch",), "torch.load({path})")
TORCH_ZIP = Writer(
    name="torch",
    title="PyTorch",
    suffixes=(".pt", ".pth", ".th", ".bin", ".ckpt", ".pkl", ".tar"),
    write=write_zip,
    holds=_zip_holds,
    loaders=(_TORCH_LOAD,),
    flat=False,
    framework=TORCH,
    for_pretrained=True,
)
TORCH_LEGACY = replace(
    TORCH_ZIP,
    name="torch-legacy",
    title="PyTorch before 1.6",
    suffixes=(".pth", ".pt", ".th", ".bin", ".ckpt", ".pkl", ".tar"),
    write=write_legacy,
    holds=lambda tensor: bool(tensor.dtype.storage),
    loaders=(replace(_TORCH_LOAD, memory_factor=1.2),),
)
