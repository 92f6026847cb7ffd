"""Decides whether the other tensors of a quantized layer leave its weight in doubt."""

from collections.abc import Mapping

from ..base.wording import short_list
from ..core.names import leaf, parent
from ..core.tensor import Tensor
from .group import StateIndex, require

# Values of "quant_method" whose layouts the schemes here follow. Others use the same names in other ways.
KNOWN_METHODS = {
    *("", "bitsandbytes", "fp8", "fbgemm_fp8", "mxfp8", "compressed-tensors", "gptq", "awq"),
    *("mxfp4", "modelopt", "quanto"),
}
# A float model has no use for these.
ACTIVATION_SCALES = (
    *("input_scale", "input_zero_point", "input_global_scale", "input_scale_ub", "activation_scale", "scale_input"),
    *("output_scale", "output_zero_point", "k_scale", "v_scale", "comfy_quant"),
)


def activation_scales(index: StateIndex, key: str) -> dict[str, Tensor]:
    own = index.present([f"{key}_activation_scale"])
    return index.in_layer(parent(key), *ACTIVATION_SCALES) if leaf(key) == "weight" else own


def require_known(index: StateIndex, key: str, pieces: Mapping[str, Tensor]) -> None:
    """Refuses a method or a piece that is not understood, since a smoothing factor would be missing from the weight."""
    require(index.method in KNOWN_METHODS, f'its config names the unknown method "{index.method}"')
    require(not index.settings.get("transform_config"), "its config says that it was rotated first")
    semantics = index.settings.get("weight_scale_semantics")  # GPTQModel's fp8 may divide by its scales
    require(semantics in (None, "multiplier"), f'its config says that its scales are "{semantics}"')
    if leaf(key) == "weight":
        others = [leaf(name) for name in index.layers.get(parent(key), ()) if name not in pieces]
        unknown = [name for name in others if name != "bias"]
        require(not unknown, f"its layer also holds {short_list(unknown)}, which no known scheme has")
