"""Has a library load a model's weights in its own way, and apply adapters to them with PEFT."""

from __future__ import annotations

import copy
import os
import zlib
from collections import Counter
from typing import Any, Callable, NamedTuple, cast

from .building import build, build_hollow, config_class_of, model_class, trusted
from .facts import inner_configs
from .loaders import load_files
from .runnable import CannotRun

_DEPTHS = ("num_hidden_layers", "decoder_layers", "num_decoder_layers")


class Loaded(NamedTuple):
    model: Any
    missing: list[str]  # The loader had to make up these keys.


def load(side: dict[str, Any], *, first_block_only: bool, sizes: dict[str, int]) -> Loaded:
    """Loads a folder, or files with a config, in float32. `sizes` are those that an adapter was trained with."""
    if trusted(side["config"]) != side["config"]:
        raise CannotRun("its config names kernels or files that are not the library's own")
    if side["library"] == "transformers":
        loaded = _by_transformers(side, first_block_only, sizes)
    else:
        loaded = _by_another_library(side, sizes)
    model = loaded.model
    if getattr(model, "hf_quantizer", None) and getattr(model, "is_quantized", True):
        model = model.dequantize()  # The integers' own layers would round the activations too.
    model.float().eval()
    state = model.state_dict()
    for key in loaded.missing:
        if key in state and state[key].is_floating_point():
            state[key].copy_(stand_in(key, state[key].shape))
    return Loaded(model, loaded.missing)


def stand_in(key: str, shape: Any) -> Any:
    """Returns values for a tensor that the files lack, which are the same in every model that lacks it."""
    import torch

    return 0.02 * torch.randn(shape, generator=torch.Generator().manual_seed(zlib.crc32(key.encode())))


def read_state(side: dict[str, Any]) -> dict[str, Any]:
    _, state = load_files(side["loader"], side["files"], "torch")
    for key in side["route"]:
        state = state[key]
    return dict(state)


def _by_transformers(side: dict[str, Any], first_block_only: bool, sizes: dict[str, int]) -> Loaded:
    import torch

    is_automatic = side["name"].startswith("AutoModel")
    cls = type(build_hollow({**side, "args": {}})) if is_automatic else model_class("transformers", side["name"])
    config_class = config_class_of(cls, side["config"].get("model_type"))
    if side["folder"]:
        config = config_class.from_pretrained(side["folder"])
        options: dict[str, Any] = {"trust_remote_code": False}
    else:
        config = config_class(**copy.deepcopy(side["config"]))
        options = {"state_dict": read_state(side)}
    if first_block_only:
        _keep_first_block(config)
    if "num_labels" in sizes:
        config.num_labels = sizes["num_labels"]
        options["ignore_mismatched_sizes"] = True
    if getattr(config, "quantization_config", None):
        options["device_map"] = "cpu"
    model, report = cls.from_pretrained(
        side["folder"], config=config, torch_dtype=torch.float32, output_loading_info=True, **options
    )
    if "vocab_size" in sizes:
        model.resize_token_embeddings(sizes["vocab_size"], mean_resizing=False)
    resized = [entry if isinstance(entry, str) else entry[0] for entry in report["mismatched_keys"]]
    return Loaded(model, sorted([*report["missing_keys"], *resized]))


def _keep_first_block(config: Any) -> None:
    for _, inner in inner_configs(config, []):
        depth = getattr(inner, "num_hidden_layers", None)
        for name, value in list(vars(inner).items()):
            if name.endswith("_types") and isinstance(value, list) and len(value) == depth:
                setattr(inner, name, value[:1])
        for name in _DEPTHS:
            if isinstance(getattr(inner, name, None), int):
                setattr(inner, name, 1)


def _by_another_library(side: dict[str, Any], sizes: dict[str, int]) -> Loaded:
    if side["library"] == "diffusers" and side["folder"]:
        model, report = model_class("diffusers", side["name"]).from_pretrained(side["folder"], output_loading_info=True)
        return Loaded(model, sorted(report["missing_keys"]))
    model = build({"library": side["library"], "name": side["name"], "config": side["config"], "args": {}})
    state = read_state(side)
    if hasattr(model, "_fix_state_dict_keys_on_load"):
        model._fix_state_dict_keys_on_load(state)
    missing = model.load_state_dict(state, strict=False).missing_keys
    if "num_classes" in sizes:
        model.reset_classifier(sizes["num_classes"])
    return Loaded(model, [key for key in missing if not key.endswith("num_batches_tracked")])


def lora_config(settings: dict[str, Any]) -> Any:
    """Returns PEFT's config. Megatron's settings are left out, since they name a module for PEFT to import."""
    import dataclasses

    import peft

    known = {field.name for field in dataclasses.fields(peft.LoraConfig)} - {"megatron_config", "megatron_core"}
    return peft.LoraConfig(**{name: copy.deepcopy(value) for name, value in settings.items() if name in known})


def add_adapter(model: Any, adapter: dict[str, Any], *, first_block_only: bool) -> Callable[[], None]:
    """Has the library put an adapter into the model, in place. Returns the function that has it merge the adapter."""
    from peft.tuners.lora import LoraLayer

    merge = _by_peft(model, adapter, first_block_only) if adapter["config"] else _by_diffusers(model, adapter)
    for module in model.eval().modules():
        if isinstance(module, LoraLayer):
            module.scaling = {name: scale * adapter["strength"] for name, scale in module.scaling.items()}

    def untie_and_merge() -> None:
        _untie(model)
        merge()

    return untie_and_merge


def _by_peft(model: Any, adapter: dict[str, Any], first_block_only: bool) -> Callable[[], Any]:
    import peft

    state = read_state(adapter)
    config = lora_config(adapter["config"])
    # An adapter that was trained on the bare model has no prefix for it in its keys.
    tops = {key.split(".")[2] for key in state if key.startswith("base_model.model.")}
    if not tops.intersection(model._modules):
        model, config.task_type = getattr(model, "base_model", model), None
    wrapper = peft.get_peft_model(model, config)
    result = peft.set_peft_model_state_dict(wrapper, state)
    misfits = result.missing_keys if first_block_only else [*result.unexpected_keys, *result.missing_keys]
    factors = [key for key in misfits if ".lora_" in key]
    if factors:
        raise CannotRun(f"PEFT does not load the adapter whole on this base, as with {factors[0]}")
    return cast("Callable[[], Any]", wrapper.merge_and_unload)


def _by_diffusers(model: Any, adapter: dict[str, Any]) -> Callable[[], Any]:
    from diffusers.loaders import StableDiffusionLoraLoaderMixin
    from peft.tuners.lora import LoraLayer

    folder, name = os.path.split(adapter["files"][0])
    prefix = adapter["component"] or None
    if prefix == "unet":  # The pipeline's loader converts kohya's names, and those of diffusers' older releases.
        state, alphas, metadata = StableDiffusionLoraLoaderMixin.lora_state_dict(
            folder, weight_name=name, unet_config=model.config, return_lora_metadata=True
        )
        model.load_lora_adapter(state, prefix=prefix, network_alphas=alphas, metadata=metadata)
    else:
        model.load_lora_adapter(folder, prefix=prefix, weight_name=name, use_safetensors=True)
    if sum(isinstance(module, LoraLayer) for module in model.modules()) != adapter["layers"]:
        raise CannotRun("diffusers does not load the adapter whole on this base")
    return lambda: (model.fuse_lora(), model.unload_lora())


def _untie(model: Any) -> None:
    """Gives each tied name a tensor of its own, since an adapter acts under one name alone."""
    import torch

    # Some models share a whole module, which PEFT wraps under only one of its names.
    holders = Counter(id(inner) for module in model.modules() for inner in module._modules.values())
    for module in list(model.modules()):
        if "base_layer" in module._modules and holders[id(module.base_layer)] > 1:
            module.base_layer = copy.deepcopy(module.base_layer)
    seen = set()
    for module in model.modules():
        for name, parameter in module._parameters.items():
            if parameter is not None and parameter.data_ptr() in seen:
                module._parameters[name] = torch.nn.Parameter(parameter.detach().clone())
            elif parameter is not None:
                seen.add(parameter.data_ptr())
