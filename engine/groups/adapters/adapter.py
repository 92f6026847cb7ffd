"""Reads an adapter from a checkpoint, as layers with their factors and scales."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from ...base.findings import Finding, Refusal
from ...base.frozen import frozen
from ...base.progress import cancellable
from ...base.wording import counted, shape_text, short_list
from ...core.checkpoint import Checkpoint
from ...core.names import child
from ...core.tensor import Tensor
from . import keys as spelling
from .config import AdapterConfig, config_of, is_pefts_file
from .keys import Part, Piece, Saved

CODES = {
    "broken-adapter": "An adapter lacks a factor, holds NaN, or does not agree with its own config.",
    "unsupported-adapter": "The adapter was made by a method, or with an option, that is not merged here. The message "
    "names it.",
    "missing-alpha": "No file states the adapter's alpha, so its scale is unknown. Give it with `--lora-alpha N`.",
}


@frozen(eq=False)
class Layer:
    """It adds scale × up @ down to a weight that has a row for each output."""

    component: str
    module: str
    name_in_config: str
    keys: Mapping[Part, str]
    tensors: Mapping[Part, Tensor]
    config: AdapterConfig
    nesting: int = 0  # PEFT has wrapped the module this many more times, for others of its bare parameters.
    experts: int = 1  # The factors hold the factors of this many experts.

    @property
    def adapts_parameter(self) -> bool:
        """Returns whether it comes from target_parameters, and so adapts a bare parameter of its module."""
        return self.config.wraps_parameters_of(self.name_in_config)

    @property
    def is_unlisted(self) -> bool:
        """Returns whether its config leaves it out, so that PEFT would not adapt it."""
        return self.config.targets(self.name_in_config) is False and not self.adapts_parameter

    @property
    def name(self) -> str:
        return child(self.component, self.module)

    @property
    def rank(self) -> int:
        return self.tensors["down"].shape[0] // self.experts

    @property
    def inputs(self) -> int:
        return math.prod(self.tensors["down"].shape[1:])

    @property
    def outputs(self) -> int:
        return self.tensors["up"].shape[0]

    @property
    def is_embedding(self) -> bool:
        return "lora_embedding_" in self.keys["down"]

    @property
    def is_pefts(self) -> bool:
        """Returns whether PEFT itself named it. Diffusers has the same names for the factors, under a component's."""
        key = self.keys["down"]
        is_ours = ".lora_A." in key or self.is_embedding
        return is_ours and (not self.component or spelling.PEFT_PREFIX in key)

    @property
    def stated_alpha(self) -> float | None:
        if "alpha" in self.tensors:
            return float(self.tensors["alpha"].values()[0])
        return self.config.alpha(self.name_in_config)

    def scale(self, alpha: float | None = None) -> float | None:
        """Returns the factor of the product, or None if it is unknown. `alpha` counts only if no file states one."""
        stated = self.stated_alpha
        alpha = alpha if stated is None else stated
        return None if alpha is None else self.config.scale(alpha, self.rank)


@frozen(eq=False)
class Adapter:
    layers: list[Layer]
    saved: dict[str, Saved]  # by stored key: biases, heads and embeddings, or a whole base
    entries: Mapping[str, Any]
    holds_its_base: bool

    @property
    def config(self) -> AdapterConfig:
        return self.layers[0].config

    def scales(self, alpha: float | None) -> dict[Layer, float]:
        scales = {layer: layer.scale(alpha) for layer in self.layers}
        if unknown := [layer for layer, scale in scales.items() if scale is None]:
            detail = (
                f"The scale of {counted(len(unknown), 'layer')} is alpha divided by the rank, which is "
                f"{unknown[0].rank}, and a wrong alpha gives a model that loads and is wrong. Put the adapter's "
                "adapter_config.json beside it, or give the alpha that it was trained with. Where a file has none, "
                "diffusers and kohya take the rank."
            )
            keys = [layer.keys["down"] for layer in unknown]
            title = "No file states this adapter's alpha"
            raise cannot_merge("missing-alpha", title, detail, keys, hint="Give it with --lora-alpha N.")
        return {layer: scale for layer, scale in scales.items() if scale is not None}


def read_adapter(checkpoint: Checkpoint) -> Adapter:
    """Refuses whatever is not a sound LoRA. It reads no values."""
    entries = checkpoint.weights.entries
    require_lora(checkpoint)
    # With some options, the keys follow other rules than those that are checked below.
    if is_pefts_file(checkpoint) and (option := config_of(checkpoint).unsupported_option):
        raise unsupported(f"the option {option}")
    pieces = _pieces(checkpoint.weights.tensors)
    names = sorted({piece.adapter for piece in pieces.values()} - {""})
    if len(names) > 1:
        detail = "No file says which of them is meant. Save that one with save_pretrained, or drop the others' keys."
        raise cannot_merge("unsupported-adapter", f"It holds several adapters: {short_list(names)}", detail)
    if strange := [key for key in entries if key not in pieces and (spelling.is_factor(key) or ".lora_" in key)]:
        raise unsupported(f"a kind of LoRA with tensors such as {strange[0]}", strange)
    if not pieces:
        raise Refusal.of("broken-adapter", "It holds no LoRA factors")
    layers = _layers(checkpoint, pieces)
    saved = {key: spelling.saved(key, *names) for key in entries if key not in pieces}
    return Adapter(layers, saved, entries, spelling.holds_its_base(entries))


def require_lora(checkpoint: Checkpoint) -> None:
    method = config_of(checkpoint).method
    if method != "LORA":
        raise unsupported(f"PEFT's method {method}")
    if method := spelling.other_method(checkpoint.weights.entries):
        raise unsupported(method)


def unsupported(what: str, keys: Sequence[str] = ()) -> Refusal:
    detail = "Merge it with the library that trained it; in PEFT that is merge_and_unload()."
    return cannot_merge("unsupported-adapter", f"The adapter uses {what}, which is not merged here", detail, keys)


def cannot_merge(code: str, title: str, detail: str, keys: Sequence[str] = (), hint: str = "") -> Refusal:
    """Returns a refusal that matters only where there is a base to merge into, since the adapter may be sound."""
    return Refusal([Finding(code, "error", title, detail, tuple(keys), hint=hint, assumes_target=True)])


def _pieces(tensors: Mapping[str, Tensor]) -> dict[str, Piece]:
    parsed = {key: piece for key in cancellable(tensors) if (piece := spelling.parse(key))}
    adapted = {(piece.component, piece.module) for piece in parsed.values() if piece.part != "alpha"}
    return {key: piece for key, piece in parsed.items() if (piece.component, piece.module) in adapted}


def _layers(checkpoint: Checkpoint, pieces: Mapping[str, Piece]) -> list[Layer]:
    by_layer: dict[tuple[str, str, int], dict[Part, str]] = {}
    has_wrappers = bool(config_of(checkpoint).parameter_names)
    for key, piece in pieces.items():
        nesting = key.count(".base_layer") if has_wrappers else 0
        keys = by_layer.setdefault((piece.component, piece.module, nesting), {})
        if piece.part in keys:
            raise _broken(f"{key} and {keys[piece.part]} are the same part of one layer", [key])
        keys[piece.part] = key
    configs = {component: config_of(checkpoint, component) for component in {name for name, _, _ in by_layer}}
    layers = []
    for (component, module, nesting), keys in cancellable(by_layer.items()):
        tensors = {part: checkpoint.weights.tensors[key] for part, key in keys.items()}
        first = next(iter(keys.values()))
        name = spelling.name_in_config(first, pieces[first])
        if component and checkpoint.adapter_config is configs[component].values and spelling.PEFT_PREFIX not in first:
            name = child(component, name)  # GPT-2's "transformer" is a layer, and the config knows it
        # An alpha in the file itself is kohya's, whose scale owes nothing to a config that happens to lie beside it.
        config = AdapterConfig({}) if "alpha" in keys else configs[component]
        layers.append(Layer(component, module, name, keys, tensors, config, nesting))
    # A config that lists none of a file's layers is that of another adapter in the same folder.
    if not is_pefts_file(checkpoint) and all(layer.is_unlisted for layer in layers):
        layers = [replace(layer, config=AdapterConfig({})) for layer in layers]
    for layer in layers:
        if option := layer.config.unsupported_option:
            raise unsupported(f"the option {option}")
        _require_sound(layer)
    return layers


def _require_sound(layer: Layer) -> None:
    keys = list(layer.keys.values())
    if not {"down", "up"} <= layer.keys.keys():
        raise _broken(f"{layer.name} lacks one of its two factors", keys)
    for part, tensor in layer.tensors.items():
        if tensor.is_absent or not tensor.count:
            raise _broken(f"{layer.keys[part]} has no values", keys)
        if tensor.dtype.kind != "float" and (part, tensor.dtype.kind) != ("alpha", "int"):
            raise _broken(f"{layer.keys[part]} is {tensor.dtype.name}, and not a float", keys)
    down, up = layer.tensors["down"].shape, layer.tensors["up"].shape
    if len(down) > 2 and len(up) > 2 and down[0] > up[1] and down[0] % up[1] == 0:
        raise unsupported("a convolution in groups", keys)
    if len(down) < 2 or len(up) < 2 or up[1] != down[0] or math.prod(up[2:]) != 1:
        raise _broken(f"The factors of {layer.name} are {shape_text(up)} and {shape_text(down)}, with no product", keys)
    if layer.config.rank(layer.name_in_config) not in (None, layer.rank) and not layer.adapts_parameter:
        stated = layer.config.rank(layer.name_in_config)
        raise _broken(f"{layer.name} has rank {layer.rank}, and its config says {stated:g}: it is another's", keys)
    if "alpha" in layer.tensors and layer.tensors["alpha"].count != 1:
        raise _broken(f"{layer.keys['alpha']} is not one number", keys)
    if "bias" in layer.tensors and layer.tensors["bias"].count != layer.outputs:
        raise _broken(f"{layer.keys['bias']} does not have a value for each output", keys)
    if magnitude := layer.tensors.get("magnitude"):
        by_input = layer.keys["magnitude"].endswith("dora_scale") and magnitude.shape[:1] != (layer.outputs,)
        if by_input or magnitude.count != layer.outputs:
            raise unsupported("DoRA with a magnitude for each input", keys)
    elif layer.config.values.get("use_dora"):
        raise _broken(f"Its config says use_dora, and {layer.name} has no magnitude vector", keys)


def _broken(reason: str, keys: list[str]) -> Refusal:
    return Refusal.of("broken-adapter", "The adapter cannot be applied", f"{reason}.", keys)
