"""Reads fp8 or int8 beside a scale for the tensor, for each channel or for each block."""

from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

from ..core.names import child, leaf, parent
from ..core.tensor import Tensor
from . import fp4
from .affine import along_axis, block_sizes, dequantized, powers_of_two
from .group import StateIndex, WeightGroup, require
from .layer import activation_scales, require_known

# What follows the weight's name in the name of its scale. Each multiplies, "_inv" too.
SUFFIXES = ("_scale_inv", "_scale", "_scaler")
# The names of a scale beside "weight": ComfyUI's, DeepSeek's own code's and gpt-fast's.
SIBLINGS = ("scale_weight", "scale", "scales")


def find(index: StateIndex) -> Iterator[WeightGroup]:
    for stored, tensor in index.narrow.items():
        if tensor.dtype.size != 1 or tensor.dtype.kind not in ("float", "int") or not tensor.shape:
            continue
        key, scales = _names(stored)
        scale = next(iter(index.present(scales)), None)
        if scale:
            pieces = index.present([stored, scale, f"{key}_zero_point", f"{key}_g_idx"])
            pieces |= activation_scales(index, key)
            scheme = f"{'fp8' if tensor.dtype.kind == 'float' else tensor.dtype.name} with scales"
            yield WeightGroup(key, scheme, pieces, partial(_decode, index, key, stored, scale, pieces))
    for marker in index.named("scaled_fp8"):  # tells ComfyUI to look for scales
        yield WeightGroup(marker, "fp8 with scales", index.present([marker]), dict)


def _names(stored: str) -> tuple[str, list[str]]:
    """Returns the weight's plain name, and the names that its scale may have."""
    if leaf(stored) == "_data":  # optimum-quanto
        return parent(stored), [child(parent(stored), "_scale")]
    key = stored.removesuffix("_quantized")  # ONNX Runtime
    scales = [key + suffix for suffix in SUFFIXES]
    if leaf(key) == "weight":
        scales += [child(parent(key), name) for name in SIBLINGS]
    return key, scales


def _decode(
    index: StateIndex, key: str, stored: str, scale_key: str, pieces: Mapping[str, Tensor]
) -> dict[str, Tensor]:
    require_known(index, key, pieces)
    numbers, scale, zero = pieces[stored], powers_of_two(pieces[scale_key]), pieces.get(f"{key}_zero_point")
    is_mx = pieces[scale_key].dtype.name in ("uint8", "float8_e8m0fnu")
    if numbers.dtype.kind == "int" and (is_mx or index.method == "fp8"):
        return {key: fp4.scaled_pairs(numbers, scale)}
    require(numbers.dtype.name != "uint8" or zero, "its unsigned bytes have no zero point, so they may be packed")
    rank = len(numbers.shape)
    if scale.count == 1 or len(scale.shape) == 1:
        axis = _channel_axis(numbers, scale, is_onnx=stored.endswith("_quantized"))
        scale = along_axis(scale, rank, axis)
        zero = zero and along_axis(zero, rank, axis)
    blocks = block_sizes(numbers.shape, scale.shape, _stated_blocks(index.settings))
    return {key: dequantized(numbers, scale, zero, blocks, pieces.get(f"{key}_g_idx"))}


def _channel_axis(numbers: Tensor, scale: Tensor, is_onnx: bool) -> int:
    """Returns the axis that the scales lie along. Outputs come first, except in the matrices of ONNX's MatMul."""
    if scale.count == 1:
        return 0
    axes = [axis for axis, size in enumerate(numbers.shape) if size == scale.count]
    require(axes, "its scales fit none of its axes")
    require(not is_onnx or len(numbers.shape) != 2 or len(axes) == 1, "its scales fit both of its axes")
    return axes[0]


def _stated_blocks(settings: Mapping[str, Any]) -> Any:
    schemes = settings.get("config_groups")  # compressed-tensors
    if not isinstance(schemes, Mapping):
        schemes = {}
    for scheme in schemes.values():
        weights = scheme.get("weights") if isinstance(scheme, Mapping) else None
        if isinstance(weights, Mapping) and weights.get("block_structure"):
            return weights["block_structure"]
    return settings.get("weight_block_size")
