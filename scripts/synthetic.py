"""Checkpoints of any size for the benchmarks, made without a framework and in bounded memory."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
from checkpoint_doctor.engine.core.dtypes import DTYPES
from checkpoint_doctor.engine.core.tensor import Tensor, computed, encode
from checkpoint_doctor.engine.export.writers.registry import WRITERS
from checkpoint_doctor.engine.export.writers.tensor_stream import TensorStream

Shapes = Mapping[str, tuple[int, ...]]
PERIOD = 1 << 21


def write(path: Path, shapes: Shapes, dtype: str = "bfloat16", form: str = "torch") -> Path:
    """Normal values, under a module. prefix and tagged for a GPU."""
    kind = DTYPES[dtype]
    pool = np.tile(encode(np.random.default_rng(0).normal(0, 0.02, PERIOD), kind), 2)

    def tensor(shape: tuple[int, ...]) -> Tensor:
        return Tensor(kind, shape, computed(kind, shape, lambda a, b: pool[a % PERIOD :][: b - a]), "cuda:0")

    state = {f"module.{name}": tensor(shape) for name, shape in shapes.items()}
    with open(path, "wb") as file:
        WRITERS[form].write(file, state, TensorStream(state, ()), {})
    return path


def layers(count: int, shape: tuple[int, ...]) -> Shapes:
    return {f"blocks.{n // 10}.layer{n % 10}.weight": shape for n in range(count)}
