"""Makes checkpoints of any size for the benchmarks, without a framework and in bounded memory."""

from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from checkpoint_doctor.engine.core.dtypes import DTYPES
from checkpoint_doctor.engine.core.tensor import Tensor, computed, encode
from checkpoint_doctor.engine.export.writers.registry import WRITERS
from checkpoint_doctor.engine.export.writers.tensor_stream import TensorStream
from numpy.typing import NDArray

Shapes = Mapping[str, tuple[int, ...]]
PERIOD = 1 << 21


def write(path: Path, shapes: Shapes, dtype: str = "bfloat16", form: str = "torch", seed: int = 0) -> Path:
    """Writes normally distributed values, under a module. prefix and tagged for a GPU."""
    return _write(path, {f"module.{name}": _normal(shape, dtype, seed) for name, shape in shapes.items()}, form)


def write_adapter(path: Path, shapes: Shapes, rank: int = 16) -> Path:
    """Writes a LoRA for each matrix of the file that `write` makes."""
    state = {}
    for name, (rows, columns) in shapes.items():
        layer = f"base_model.model.module.{name.removesuffix('.weight')}"
        state[f"{layer}.lora_A.weight"] = _normal((rank, columns), "float32")
        state[f"{layer}.lora_B.weight"] = _normal((rows, rank), "float32")
    return _write(path, state, "safetensors")


def write_fp8(path: Path, shapes: Shapes) -> Path:
    """Writes fp8 weights with a scale for each channel."""
    state = {}
    for name, shape in shapes.items():
        state[name] = _normal(shape, "float8_e4m3fn")
        state[f"{name}_scale"] = Tensor.of(np.full((shape[0], 1), 0.5, np.float32))
    return _write(path, state, "safetensors")


@cache
def _pool(dtype: str, seed: int) -> NDArray[Any]:
    return np.tile(encode(np.random.default_rng(seed).normal(0, 0.02, PERIOD), DTYPES[dtype]), 2)


def _normal(shape: tuple[int, ...], dtype: str, seed: int = 0) -> Tensor:
    kind, pool = DTYPES[dtype], _pool(dtype, seed)
    return Tensor(kind, shape, computed(kind, shape, lambda a, b: pool[a % PERIOD :][: b - a]), "cuda:0")


def _write(path: Path, state: Mapping[str, Tensor], form: str) -> Path:
    with open(path, "wb") as file:
        WRITERS[form].write(file, state, TensorStream(state, ()), {})
    return path


def layers(count: int, shape: tuple[int, ...]) -> Shapes:
    return {f"blocks.{n // 10}.layer{n % 10}.weight": shape for n in range(count)}
