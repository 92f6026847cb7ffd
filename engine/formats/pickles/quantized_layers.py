"""Unpacks the weights of torch's quantized layers, as their own state_dict() does."""

import re
from typing import Any

from ...base.lazy_numpy import np
from ...core.tensor import Tensor
from .notes import Notes

_QUANTIZED = re.compile(r"torch\.(ao\.)?nn\.(intrinsic\.)?quantized\.(dynamic\.)?modules\.")
# What a convolution pickles in place of its attributes.
_CONVOLUTION = """in_channels out_channels kernel_size stride padding dilation transposed output_padding groups
padding_mode weight bias scale zero_point training""".split()  # noqa: SIM905
LINEAR_VERSION = 3


def convolution_attributes(kind: str, state: Any) -> Any:
    """Returns a quantized convolution's state as named attributes. Any other object's state is returned as it is."""
    if not (_QUANTIZED.match(kind) and isinstance(state, tuple) and len(state) == len(_CONVOLUTION)):
        return state
    return {"_parameters": {}, "_buffers": {}, "_modules": {}, **dict(zip(_CONVOLUTION, state, strict=True))}


def unpacked(kind: str, attributes: dict[Any, Any], notes: Notes) -> tuple[dict[str, Any], int | None]:
    """Returns what the layer adds to its state dict, and the version that its loader must be told."""
    if not _QUANTIZED.match(kind):
        return {}, None
    name = kind.rpartition(".")[2]
    if name == "LinearPackedParams" and (packed := _script_state(attributes.get("_packed_params"), notes)):
        return {"dtype": attributes["dtype"], "_packed_params": tuple(packed)}, LINEAR_VERSION
    if name == "EmbeddingPackedParams" and (packed := _script_state(attributes.get("_packed_weight"), notes)):
        return {"dtype": attributes["dtype"], "_packed_weight": packed[1][0]}, None
    if name.startswith("Linear") and "scale" in attributes:
        return _output_range(attributes), attributes.get("version", LINEAR_VERSION)
    if name.startswith("Conv"):
        return {"weight": attributes["weight"], "bias": attributes["bias"], **_output_range(attributes)}, None
    if name == "QFunctional":
        return _output_range(attributes), None
    return {}, None


def _script_state(value: Any, notes: Notes) -> Any:
    """Returns the state of a pickled ScriptObject, which then no longer counts as opaque."""
    if not isinstance(value, dict) or "state" not in value:
        return None
    notes.opaque.pop(id(value), None)
    return value["state"][0]


def _output_range(attributes: dict[Any, Any]) -> dict[str, Tensor]:
    kinds = {"scale": np.float32, "zero_point": np.int64}
    return {
        name: attributes[name] if isinstance(attributes[name], Tensor) else Tensor.of(np.array(kind(attributes[name])))
        for name, kind in kinds.items()
    }
