"""Merges LoRA's target_parameters, which adapt bare parameters such as the stacked experts of a mixture."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from ...base.lazy_numpy import Array
from ...base.wording import shape_text
from ...core.model_facts import ModelFacts
from ...core.names import child, leaf, parent
from ...core.strides import concatenated, sliced
from ...core.tensor import Tensor
from ..rows import by_rows, reshaped
from .adapter import Layer, unsupported
from .arithmetic import factor_matrix, merged_weight
from .keys import Part
from .placing import wrong_base


def place_parameters(layers: Sequence[Layer], facts: ModelFacts | None, base_name: str) -> dict[Layer, str]:
    """Returns the key that each layer adapts, with the layer's own name and number of experts filled in.

    A file does not name the parameter. PEFT wraps a module once for each, in the order in which the model has them.
    """
    modules: dict[str, list[Layer]] = {}
    for layer in layers:
        modules.setdefault(layer.name, []).append(layer)
    if modules and not facts:
        raise unsupported("the option target_parameters on a model that no installed library knows")
    in_module: dict[str, list[str]] = {}
    for key in facts.slots if facts else ():
        in_module.setdefault(parent(key), []).append(key)
    placed = {}
    for module, wrappers in modules.items():
        assert facts
        first = wrappers[0]
        names = [facts.key_in_model(child(module, name)) for name in first.config.parameter_names]
        held = next((in_module[parent(name)] for name in names if name in facts.slots), [])
        keys = [key for key in held if first.config.targets_parameter(child(first.name_in_config, leaf(key)))]
        if len(keys) != len(wrappers):
            raise wrong_base(base_name, f"It adapts other parameters of {module} than the base has.")
        for key, layer in zip(keys, sorted(wrappers, key=lambda layer: -layer.nesting), strict=True):
            shape = facts.slots[key].shape or ()
            name = child(layer.name_in_config, leaf(key))
            placed[replace(layer, name_in_config=name, experts=shape[0] if len(shape) == 3 else 1)] = key
    return placed


def merged_parameter(
    key: str, layer: Layer, scale: float, placed: Mapping[Layer, str], state: Mapping[str, Tensor], base_name: str
) -> Tensor:
    """Returns the parameter with each expert's own product added."""
    weight = state[key]
    sizes = (layer.outputs, layer.inputs)
    is_whole = layer.rank * layer.experts == layer.tensors["down"].shape[0]
    fits = weight.shape[1:] in (sizes, sizes[::-1]) if len(weight.shape) == 3 else weight.shape == sizes
    if not is_whole or not fits or layer.config.rank(layer.name_in_config) != layer.rank:
        detail = f"{key} is {shape_text(weight.shape)}, which does not fit the adapter's factors."
        raise wrong_base(base_name, detail, [layer.keys["down"]])
    if len(weight.shape) == 2:
        return merged_weight(key, weight, layer, scale, transposed=False)
    transposed = _is_transposed(key, placed, state)
    matrices = [reshaped(sliced(weight, 0, expert, 1), weight.shape[1:]) for expert in range(layer.experts)]
    parts = [
        merged_weight(key, matrix, _of_expert(layer, expert), scale, transposed=transposed)
        for expert, matrix in enumerate(matrices)
    ]
    return replace(concatenated(parts, 0), shape=weight.shape, checksums=parts[0].checksums)


def _is_transposed(key: str, placed: Mapping[Layer, str], state: Mapping[str, Tensor]) -> bool:
    """Returns whether each expert has a row for each input. Square ones lie as the others in their module do."""
    for layer, sibling in placed.items():
        if parent(sibling) == parent(key) and len(state[sibling].shape) == 3 and layer.inputs != layer.outputs:
            return state[sibling].shape[1] == layer.inputs
    raise unsupported(f"target_parameters on the square experts of {key}, whose orientation no file records")


def _of_expert(layer: Layer, expert: int) -> Layer:
    """Returns one expert's factors. A holds the experts one after another, and B interleaves their columns."""
    up = layer.tensors["up"]

    def rows(start: int, stop: int) -> Array:
        return factor_matrix(up, layer.keys["up"])[start:stop, expert :: layer.experts]

    tensors: dict[Part, Tensor] = {
        "down": sliced(layer.tensors["down"], 0, expert * layer.rank, layer.rank),
        "up": replace(by_rows((layer.outputs, layer.rank), rows), checksums=up.checksums),
    }
    return replace(layer, tensors=tensors, experts=1)
