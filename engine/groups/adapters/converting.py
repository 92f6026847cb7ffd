"""Gives an adapter the names of another, and a scale that the other's loader reads rightly."""

import math
from dataclasses import dataclass, field, replace
from typing import Any

from ...base.findings import Refusal
from ...base.lazy_numpy import np
from ...core.dtypes import DTYPES
from ...core.tensor import Tensor
from .adapter import Adapter, Layer, cannot_merge
from .arithmetic import scaled
from .keys import Part
from .placing import Placement, Spelling, place, wrong_base


@dataclass
class Conversion:
    state: dict[str, Any] = field(default_factory=dict)
    names: dict[str, str] = field(default_factory=dict)  # from the adapter's keys to the new ones
    pairs: dict[Layer, Layer] = field(default_factory=dict)
    absorbed: dict[str, str] = field(default_factory=dict)  # alphas that now lie in a factor or in the config
    rescaled: dict[str, float] = field(default_factory=dict)  # by how much each new key's values were multiplied
    elsewhere: list[Layer] = field(default_factory=list)  # for other components of a pipeline


def pair_layers(
    adapter: Adapter, like: Adapter, like_name: str, rename: Spelling = str
) -> tuple[dict[Layer, Layer], Placement]:
    if any(layer.adapts_parameter for layer in (*adapter.layers, *like.layers)):
        title = "An adapter with target_parameters can only be merged into its base"
        raise cannot_merge("unsupported-adapter", title, "Its file does not say which parameter each factor adapts.")
    # A kohya name has no dots, and its component must not add one.
    partners = {layer.name if "." in layer.module else layer.name.replace(".", "_"): layer for layer in like.layers}

    def misfit(layer: Layer, name: str) -> str:
        other = partners[name]
        if (layer.inputs, layer.outputs) != (other.inputs, other.outputs):
            return f"{layer.name} has {layer.inputs} inputs and {layer.outputs} outputs, unlike {other.name}"
        if differing := (layer.keys.keys() ^ other.keys.keys()) - {"alpha"}:
            return f"{layer.name} has a {min(differing)} in only one of the two"
        return ""

    placement = place(adapter.layers, partners, misfit, like_name, rename)
    return {layer: partners[name] for layer, name in placement.modules.items()}, placement


def convert(
    adapter: Adapter, like: Adapter, like_name: str, strength: float, alpha: float | None, rename: Spelling
) -> Conversion:
    """Plans the conversion. `rename` gives the name that the target's library has for a layer today."""
    pairs, placement = pair_layers(adapter, like, like_name, rename)
    result = Conversion(pairs=pairs, elsewhere=placement.elsewhere)
    for layer, other in pairs.items():
        if other.config.rank(other.name_in_config) not in (None, layer.rank):
            detail = f"{layer.name} has rank {layer.rank}, and the other's config says {other.rank}."
            raise wrong_base(like_name, detail, [layer.keys["down"]])
        _require_same_base(layer, other, strength, like_name)
        factor = strength * _scale_ratio(adapter, layer, other, alpha)
        if "alpha" in other.keys:
            stated = strength * adapter_scale(adapter, layer, alpha) * layer.rank
            result.state[other.keys["alpha"]] = alpha_tensor(stated, layer.tensors.get("alpha"))
            factor = 1
        for part, key in layer.keys.items():
            if part not in other.keys:
                result.absorbed[key] = other.keys["up"]
                continue
            result.names[key] = other.keys[part]
            if part != "alpha":
                result.state[other.keys[part]] = shaped_like(layer, other, part)
            if part in ("up", "bias") and not math.isclose(factor, 1, rel_tol=1e-7):
                result.state[other.keys[part]] = _multiplied(key, result.state[other.keys[part]], factor)
                result.rescaled[other.keys[part]] = factor
    for key, new in saved_names(adapter, like, like_name).items():
        result.names[key] = new
        result.state[new] = adapter.entries[key]
    return result


def _require_same_base(layer: Layer, other: Layer, strength: float, like_name: str) -> None:
    """Refuses to move factors between loaders that change the base differently, as PiSSA and OLoRA do.

    What they take out of the base depends on the method, the rank and the scale.
    """
    ours, theirs = layer.config.base_changing_init, other.config.base_changing_init
    is_alike = ours == theirs and layer.scale() == other.scale() and strength == 1
    # PEFT's factors with no config are taken to be on their way back to the model that they came from.
    is_returning = layer.is_pefts and not layer.config.values
    if (ours or theirs) and not is_returning and not is_alike:
        title = f'init_lora_weights="{ours or theirs}" changes the base, and {like_name} does not change it alike'
        detail = (
            "The factors are right only on the base that their own method, rank and alpha leave. Load the adapter "
            "with PeftModel.from_pretrained, or save it as a plain LoRA with path_initial_model_for_weight_conversion."
        )
        raise cannot_merge("unsupported-adapter", title, detail)


def saved_names(adapter: Adapter, like: Adapter, like_name: str) -> dict[str, str]:
    """Returns where the other keeps each tensor that is held whole. A trained copy wins over its original."""
    places, held = _by_plain_name(like), _by_plain_name(adapter)
    if not adapter.holds_its_base and (lost := [key for name, key in held.items() if name not in places]):
        raise wrong_base(like_name, f"There is no place for {lost[0]}.", lost)
    return {key: places[name] for name, key in held.items() if name in places}


def adapter_scale(adapter: Adapter, layer: Layer, alpha: float | None) -> float:
    scale = layer.scale(alpha)
    return adapter.scales(alpha)[layer] if scale is None else scale  # which refuses, naming every such layer


def alpha_tensor(alpha: float, stored: Tensor | None = None) -> Tensor:
    if stored and math.isclose(float(stored.values()[0]), alpha, rel_tol=1e-7):
        return stored
    return Tensor.of(np.array(alpha, np.float32))


def shaped_like(layer: Layer, other: Layer, part: Part) -> Tensor:
    """Returns the same values in the other's shape, since the libraries differ in their axes of size one."""
    tensor, shape = layer.tensors[part], other.tensors[part].shape
    if part == "down":
        shape = (layer.rank, *shape[1:])
    elif part == "up":
        shape = (shape[0], layer.rank, *shape[2:])
    return tensor if shape == tensor.shape else replace(tensor, shape=shape)


def _by_plain_name(adapter: Adapter) -> dict[str, str]:
    copies_last = sorted(adapter.saved, key=lambda key: adapter.saved[key].holder == "modules_to_save")
    return {adapter.saved[key].name: key for key in copies_last}


def _scale_ratio(adapter: Adapter, layer: Layer, other: Layer, alpha: float | None) -> float:
    if layer.scale(alpha) is None and layer.is_pefts and other.is_pefts:
        return 1  # bare factors on their way back to PEFT, where the target's config is the one that states alpha
    ours = adapter_scale(adapter, layer, alpha)
    if "alpha" in other.keys:
        return 1
    theirs = other.scale()
    if theirs == 0:
        raise Refusal.of("broken-adapter", "The target's alpha is 0", "No adapter would have any effect in it.")
    return ours / (theirs or 1)  # a loader that is told no alpha takes the rank


def _multiplied(key: str, tensor: Tensor, factor: float) -> Tensor:
    """Multiplies in float32 at least, so that the product is rounded no further than the merge will round it."""
    return scaled(key, tensor, factor, tensor.dtype if tensor.dtype.size >= 4 else DTYPES["float32"])
