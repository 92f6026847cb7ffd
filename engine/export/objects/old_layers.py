"""Knows what a layer that an old torch pickled lacks today, and which values keep the meaning that it had."""

import os
from collections.abc import Callable
from typing import Any

from ...formats.pickles.machine import Name
from .graph import entries_of

Attributes = dict[str, Any]
DATA_PARALLEL = Name("torch.nn.parallel.data_parallel", "DataParallel")
_DISTRIBUTED = Name("torch.nn.parallel.distributed", "DistributedDataParallel")
_SEQUENTIAL = Name("torch.nn.modules.container", "Sequential")
_MOBILENET = "torchvision.models.mobilenet"
_MOVED = {
    Name("torch.nn.modules.linear", "_LinearWithBias"): Name(
        "torch.nn.modules.linear", "NonDynamicallyQuantizableLinear"
    ),
    _DISTRIBUTED: DATA_PARALLEL,  # It would need a process group to load. The keys stay the same.
    # These were plain sequences of layers.
    Name(_MOBILENET, "ConvBNReLU"): _SEQUENTIAL,
    Name(f"{_MOBILENET}v2", "ConvBNReLU"): _SEQUENTIAL,
    Name(f"{_MOBILENET}v2", "ConvBNActivation"): _SEQUENTIAL,
    Name(_MOBILENET, "InvertedResidual"): Name(f"{_MOBILENET}v2", "InvertedResidual"),
}
# Each value gives the behaviour that the layer had before the attribute existed.
_ADDED_SINCE: dict[tuple[str, ...], Attributes] = {
    ("AvgPool2d", "AvgPool3d"): {"divisor_override": None},
    ("GELU",): {"approximate": "none"},
    ("Hardswish", "Hardsigmoid"): {"inplace": False},
    ("Embedding",): {"sparse": False},
    ("EmbeddingBag",): {"sparse": False, "include_last_offset": False, "padding_idx": None},
    ("BatchNorm1d", "BatchNorm2d", "BatchNorm3d"): {"track_running_stats": True, "num_batches_tracked": None},
    ("MultiheadAttention", "Transformer"): {"batch_first": False},
    ("TransformerEncoderLayer",): {"norm_first": False, "activation_relu_or_gelu": 0},
    ("TransformerDecoderLayer",): {"norm_first": False},
    ("TransformerEncoder",): {"enable_nested_tensor": False},
    ("CrossEntropyLoss",): {"label_smoothing": 0.0},
}


def name_today(name: Name) -> Name:
    """Returns the name by which a class of torch or of pathlib loads today, and on this system."""
    if name.module not in ("pathlib", "pathlib._local"):
        return _MOVED.get(name, name)
    is_foreign = name.name == ("PosixPath" if os.name == "nt" else "WindowsPath")
    return Name("pathlib", f"Pure{name.name}" if is_foreign else name.name)


def attributes_to_set(kind: Name, attributes: Attributes) -> Attributes:
    """Returns the attributes that a pickled module needs, given those that it has."""
    if "_modules" not in attributes:
        return {}
    if kind in (DATA_PARALLEL, _DISTRIBUTED):  # With no devices, it calls the model that it wraps.
        return {"device_ids": []} if attributes.get("device_ids", True) else {}
    wanted: Attributes = {}
    if kind.module.startswith("torch.nn.modules."):
        wanted = next((dict(added) for kinds, added in _ADDED_SINCE.items() if kind.name in kinds), {})
    # These go by their attributes, so that a user's subclass is mended too.
    for mark, mend in _BY_ATTRIBUTE.items():
        if mark in attributes:
            wanted |= mend(kind, attributes)
    present = {*attributes, *entries_of(attributes.get("_buffers"))}
    return {name: value for name, value in wanted.items() if name not in present} | _changed_padding(attributes)


def _recurrent(_: Name, attributes: Attributes) -> Attributes:
    groups = attributes["_all_weights"]
    if not (isinstance(groups, list) and all(isinstance(group, list) for group in groups)):
        return {}
    names = [name for group in groups for name in group if isinstance(name, str)]
    parameters = entries_of(attributes.get("_parameters"))
    return {"_flat_weights_names": names, "_flat_weights": [parameters.get(name) for name in names]}


def _attention(_: Name, attributes: Attributes) -> Attributes:
    return dict.fromkeys(("kdim", "vdim"), attributes.get("embed_dim"))


def _upsample(kind: Name, attributes: Attributes) -> Attributes:
    """Keeps an Upsample's meaning. Torch would set recompute_scale_factor=True, which suits only files before 1.6."""
    if not kind.module.startswith("torch.nn.modules."):
        return {}
    is_before_1_6 = "_non_persistent_buffers_set" not in attributes
    recomputes = is_before_1_6 and attributes.get("size") is None
    mode = attributes.get("mode", "bilinear" if "Bilinear" in kind.name else "nearest")
    # Before torch 0.4 there was no such setting, and the linear modes aligned the corners.
    aligns = True if "linear" in str(mode) else None
    return {"recompute_scale_factor": True if recomputes else None, "mode": mode, "align_corners": aligns}


def _changed_padding(attributes: Attributes) -> Attributes:
    """Gives a convolution from before torch 1.6 the padding that it applied then."""
    mode, padding = attributes.get("padding_mode", "zeros"), attributes.get("padding")
    if "transposed" not in attributes or mode == "zeros" or "_reversed_padding_repeated_twice" in attributes:
        return {}
    if "_padding_repeated_twice" in attributes:  # Torch 1.5 passed this to pad() as it is.
        return {"_reversed_padding_repeated_twice": attributes["_padding_repeated_twice"]}
    if mode != "circular":  # Earlier releases took any other word to mean zeros.
        return {"padding_mode": "zeros"}
    if not (isinstance(padding, tuple) and all(isinstance(size, int) for size in padding)):
        return {}
    # The number was the sum of both sides.
    sides = [side for size in reversed(padding) for side in ((size + 1) // 2, size // 2)]
    return {"_reversed_padding_repeated_twice": sides}


_BY_ATTRIBUTE: dict[str, Callable[[Name, Attributes], Attributes]] = {
    "_all_weights": _recurrent,
    "add_zero_attn": _attention,
    "scale_factor": _upsample,
}
