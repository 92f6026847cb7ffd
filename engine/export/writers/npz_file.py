"""Writes NumPy's .npz archives."""

import io
import zipfile
from collections.abc import Mapping
from typing import BinaryIO

from numpy.lib import format as npy

from ...base.frameworks import TORCH
from ...core.tensor import Tensor
from .tensor_stream import TensorStream
from .writer import Loader, Writer


def write_npz(file: BinaryIO, state: Mapping[str, Tensor], stream: TensorStream, _: Mapping[str, str]) -> None:
    with zipfile.ZipFile(file, "w") as archive:
        for name, tensor in state.items():
            header = io.BytesIO()
            fields = {"descr": tensor.dtype.numpy.str, "fortran_order": False, "shape": tensor.shape}
            npy.write_array_header_1_0(header, fields)
            with archive.open(zipfile.ZipInfo(f"{name}.npy"), "w", force_zip64=True) as member:
                member.write(header.getvalue())
                member.writelines(stream.chunks(tensor))


NPZ = Writer(
    name="npz",
    title="NumPy",
    suffixes=(".npz",),
    write=write_npz,
    holds=lambda tensor: tensor.dtype.in_numpy,
    loaders=(
        Loader(
            TORCH,
            "numpy.load",
            ("import numpy", "import torch"),
            "{name: torch.from_numpy(array) for name, array in numpy.load({path}).items()}",
            memory_factor=1.2,
        ),
    ),
)
