"""Measures the time and peak memory of dequantizing to bfloat16, without the proof.

It needs Linux, GNU time and 2 GB of free disk.

Usage: python scripts/bench_dequantize.py [LAYERS]    Each layer is 4096 × 4096; the default is 32.
"""

import json
import os
import sys
import tempfile
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np
from bench_speed import DOCTOR, measure
from checkpoint_doctor.engine.core.tensor import Tensor
from checkpoint_doctor.engine.export.writers.registry import WRITERS
from checkpoint_doctor.engine.export.writers.tensor_stream import TensorStream
from numpy.typing import NDArray

SIZE = 4096
RANDOM = np.random.default_rng(0)


def bits(dtype: Any, *shape: int) -> NDArray[Any]:
    return np.frombuffer(RANDOM.bytes(int(np.prod(shape)) * np.dtype(dtype).itemsize), dtype).reshape(shape)


def scales(*shape: int) -> NDArray[Any]:
    return RANDOM.uniform(0.001, 0.01, shape).astype(np.float32)


def schemes() -> dict[str, dict[str, NDArray[Any]]]:
    state = json.dumps({"blocksize": 64, "shape": [SIZE, SIZE]}).encode()
    zeros = {"qzeros": bits(np.int32, SIZE // 128, SIZE // 8), "scales": scales(SIZE // 128, SIZE)}
    return {
        "fp8 blocks": {
            "weight": bits(np.int8, SIZE, SIZE).astype(ml_dtypes.float8_e4m3fn),
            "weight_scale_inv": scales(SIZE // 128, SIZE // 128),
        },
        "nf4": {
            "weight": bits(np.uint8, SIZE * SIZE // 2, 1),
            "weight.absmax": scales(SIZE * SIZE // 64),
            "weight.quant_map": np.linspace(-1, 1, 16, dtype=np.float32),
            "weight.quant_state.bitsandbytes__nf4": np.frombuffer(state, np.uint8),
        },
        "GPTQ": {"qweight": bits(np.int32, SIZE // 8, SIZE), **zeros},
        "AWQ": {"qweight": bits(np.int32, SIZE, SIZE // 8), **zeros},
        "MXFP4": {
            "proj_blocks": bits(np.uint8, 1, SIZE, SIZE // 32, 16),
            "proj_scales": np.full((1, SIZE, SIZE // 32), 120, np.uint8),
        },
    }


def main(layers: int) -> None:
    for scheme, pieces in schemes().items():
        tensors = {name: Tensor.of(values) for name, values in pieces.items()}
        state = {f"layers.{n}.{name}": tensor for n in range(layers) for name, tensor in tensors.items()}
        with Path("in.safetensors").open("wb") as file:
            WRITERS["safetensors"].write(file, state, TensorStream(state, ()), {})
        words = ["fix", "in.safetensors", "-o", "out.safetensors", "--dtype", "bfloat16", "--no-verify"]
        measure(f"{scheme}, {layers * SIZE * SIZE / 1e6:.0f} M weights", [*DOCTOR, *words])


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        main(int(sys.argv[1]) if len(sys.argv) > 1 else 32)
