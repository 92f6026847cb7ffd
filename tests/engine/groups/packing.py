"""Quantizers for the schemes whose libraries need a GPU. Each gives the stored tensors and the weight they mean."""

import numpy as np
import torch

E2M1 = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6])


def words(numbers, bits):
    """Each row as one long integer, the first number lowest, cut into 32-bit words."""
    length = -(-numbers.shape[1] * bits // 32) * 4
    rows = [sum(n << (bits * i) for i, n in enumerate(row)).to_bytes(length, "little") for row in numbers.tolist()]
    return torch.from_numpy(np.frombuffer(b"".join(rows), np.int32).reshape(len(rows), -1).copy())


def grouped(bits, outputs=32, inputs=96, size=32, shuffled=False):
    numbers = torch.randint(1 << bits, (outputs, inputs))
    zeros = torch.randint(1 << bits, (outputs, inputs // size))
    scales = (torch.rand(outputs, inputs // size) / 50 + 0.01).half()
    groups = (torch.randperm(inputs) if shuffled else torch.arange(inputs)) // size
    return numbers, zeros, scales, groups, (numbers - zeros[:, groups]) * scales[:, groups].float()


def gptq(bits=4, version=1, shuffled=False):
    numbers, zeros, scales, groups, weight = grouped(bits, shuffled=shuffled)
    if version == 1:
        zeros = (zeros - 1) % (1 << bits)
    pieces = {"qweight": words(numbers, bits).T, "qzeros": words(zeros.T, bits), "scales": scales.T}
    return pieces | {"g_idx": groups.int()}, weight


def awq():
    numbers, zeros, scales, _, weight = grouped(4)
    order = torch.arange(32).reshape(-1, 8)[:, [0, 2, 4, 6, 1, 3, 5, 7]].flatten()
    return {"qweight": words(numbers[order].T, 4), "qzeros": words(zeros[order].T, 4), "scales": scales.T}, weight


def compressed(bits=4, shuffled=False):
    numbers, zeros, scales, groups, weight = grouped(bits, shuffled=shuffled)
    pieces = {
        "weight_packed": words(numbers, bits),
        "weight_scale": scales,
        "weight_zero_point": words(zeros.T, bits).T,
        "weight_shape": torch.tensor(numbers.shape),
    }
    return pieces | ({"weight_g_idx": groups.int()} if shuffled else {}), weight


def nvfp4(library):
    codes, scales = torch.randint(16, (8, 64)), (torch.rand(8, 4) * 100).to(torch.float8_e4m3fn)
    packed = (codes[:, 0::2] | codes[:, 1::2] << 4).byte()
    weight = E2M1[codes] * scales.float().repeat_interleave(16, 1) / 256
    if library == "modelopt":
        return {"weight": packed, "weight_scale": scales, "weight_scale_2": torch.tensor(1 / 256)}, weight
    return {"weight_packed": packed, "weight_scale": scales, "weight_global_scale": torch.tensor([256.0])}, weight


def scaled(shape, blocks, dtype=torch.float8_e4m3fn, name="weight_scale", stored_shape=None):
    numbers = (torch.randn(shape) * 30).clamp(-127, 127).to(dtype)
    scales = torch.rand([-(-size // block) for size, block in zip(shape, blocks, strict=True)]) / 100
    spread = scales
    for axis, block in enumerate(blocks):
        spread = spread.repeat_interleave(block, axis).narrow(axis, 0, shape[axis])
    stored = scales if stored_shape is None else scales.reshape(stored_shape)
    return {"weight": numbers, name: stored}, numbers.float() * spread


def in_layer(pieces, layer="fc"):
    return {f"{layer}.{name}": tensor.contiguous() for name, tensor in pieces.items()}
