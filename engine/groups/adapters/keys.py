"""Parses the keys of an adapter, as PEFT, diffusers and kohya spell them."""

import re
from collections.abc import Collection, Iterable
from typing import Literal, NamedTuple

from ...base.lazy_pattern import lazy_pattern
from ...core.names import PRIVATE_WRAPPERS, child, without

Part = Literal["down", "up", "bias", "magnitude", "alpha"]
PEFT_PREFIX = "base_model.model."

_NAME = r"(?:\.(?P<name>(?!weight$|bias$)[^.]+))?"  # of the adapter, in a PeftModel's own state dict
_SPELLINGS: dict[Part, tuple[str, ...]] = {
    "down": (rf"\.lora_(?:embedding_)?A{_NAME}(?:\.weight)?", r"\.lora_a\.weight", r"[._]lora[._]down\.weight"),
    "up": (rf"\.lora_(?:embedding_)?B{_NAME}(?:\.weight)?", r"\.lora_b\.weight", r"[._]lora[._]up\.weight"),
    "bias": (rf"\.lora_B{_NAME}\.bias", r"\.lora_up\.bias"),
    "magnitude": (rf"\.lora_magnitude_vector{_NAME}(?:\.weight)?", r"\.dora_scale"),
    "alpha": (r"\.alpha",),
}
_ENDINGS = [(part, lazy_pattern(f"{ending}$")) for part, endings in _SPELLINGS.items() for ending in endings]
_FACTOR = lazy_pattern(r"(^|[._])lora[._](A|B|a|b|up|down|embedding_[AB]|linear_layer)($|\.)")
_PEFT_WRAPPER = lazy_pattern(r"(?<![^.])(?:base_model\.model\.)+(?:module\.)?")
_KOHYA_PREFIX = lazy_pattern(r"lora_(unet|transformer|te[123]?)_+")
_DIFFUSERS_PREFIX = lazy_pattern(r"(unet|transformer|diffusion_model|text_encoder(?:_[23])?)\.")
_KOHYA_COMPONENTS = {"te": "text_encoder", "te1": "text_encoder", "te2": "text_encoder_2", "te3": "text_encoder_3"}
# Diffusers once kept its factors in attention processors, under the UNet's names even in a text encoder.
_UNET_PROJECTIONS = {"to_out": "to_out.0"}
_TEXT_PROJECTIONS = {"to_q": "q_proj", "to_k": "k_proj", "to_v": "v_proj", "to_out": "out_proj"}
_OTHER_METHODS = {
    "AdaLoRA": "lora_E",
    "LoHa": "hada_w1_a",
    "LoKr": "lokr_w1(_a)?",
    "IA3": "ia3_l",
    "OFT": "oft_(blocks|R|r|diag)",
    "BOFT": "boft_R",
    "VeRA": "vera_lambda_b",
    "LoCon with a Tucker decomposition": "lora_mid",
    "trainable tokens": "trainable_tokens_delta",
}
_OTHER_METHOD = lazy_pattern(rf"\.({'|'.join(_OTHER_METHODS.values())})($|\.)")


class Piece(NamedTuple):
    """One stored tensor of one adapted layer."""

    component: str  # of a diffusion pipeline, such as unet; empty if the key names none
    module: str  # without the component, and with underscores for dots in a kohya file
    part: Part
    adapter: str  # the adapter's name, if the key has one


class Saved(NamedTuple):
    """A tensor that an adapter holds whole."""

    name: str  # in the plain model
    holder: Literal["base_layer", "original_module", "modules_to_save", ""]


def has_factors(keys: Iterable[str]) -> bool:
    return any(is_factor(key) for key in keys)


def is_factor(key: str) -> bool:
    return "lora" in key and bool(_FACTOR.search(key))


def is_adapter(keys: Collection[str]) -> bool:
    """Returns whether these are the keys of a LoRA alone, with no base in them."""
    return has_factors(keys) and not holds_its_base(keys)


def holds_its_base(keys: Collection[str]) -> bool:
    """Returns whether each adapted layer has its own weight beside it, as in a PeftModel's state dict."""
    ups = {key: piece for key in keys if "lora" in key and (piece := parse(key)) and piece.part == "up"}
    weights = {saved(key).name.rpartition(".")[0] for key in keys if key.endswith(("weight", "weight_packed"))}
    if not ups or any(child(piece.component, piece.module) not in weights for piece in ups.values()):
        return False
    # An adapter of the embedding and the head alone is saved with copies of both.
    return any(piece.adapter or not re.search(r"lora_embedding_|lm_head\.", key) for key, piece in ups.items())


def other_method(keys: Iterable[str]) -> str:
    """Returns the name of the method, other than LoRA, that made these keys."""
    for key in keys:
        if match := _OTHER_METHOD.search(key):
            return next(name for name, pattern in _OTHER_METHODS.items() if re.fullmatch(pattern, match[1]))
    return ""


def parse(key: str) -> Piece | None:
    """Returns the piece that a key names. Any key that ends in `alpha` parses, even if its layer has no factors."""
    if "ora" not in key and not key.endswith(".alpha"):
        return None
    key = key.replace(".lora_linear_layer.", ".lora.")
    for part, ending in _ENDINGS:
        if match := ending.search(key):
            component, module = _split(key[: match.start()])
            if match[0].startswith("_"):
                module = _without_processor(component, module)
            return Piece(component, module, part, match.groupdict().get("name") or "")
    return None


def saved(key: str, adapter: str = "default") -> Saved:
    name = "." + plain_name(key)
    if ".modules_to_save." in name:
        name = name.replace(f".modules_to_save.{adapter}.", ".").replace(".modules_to_save.", ".")
        return Saved(name[1:], "modules_to_save")
    if ".original_module." in name:
        return Saved(name.replace(".original_module.", ".")[1:], "original_module")
    return Saved(name[1:], "base_layer" if ".base_layer." in key else "")


def plain_name(key: str) -> str:
    """Returns the key without what PEFT and training wrappers put into it."""
    name = without(key, PRIVATE_WRAPPERS | {"base_layer"})
    return _PEFT_WRAPPER.sub("", name.removeprefix("module.") if PEFT_PREFIX in name else name)


def name_in_config(key: str, piece: Piece) -> str:
    """Returns the layer's name as an adapter's config sees it, from inside the model that PEFT wrapped."""
    inner = parse(PEFT_PREFIX + key.rpartition(PEFT_PREFIX)[2])
    return inner.module if inner and PEFT_PREFIX in key else piece.module


def _split(stem: str) -> tuple[str, str]:
    name = plain_name(f"{stem}.weight").removesuffix("weight").removesuffix(".")
    if match := _KOHYA_PREFIX.match(name):
        return _KOHYA_COMPONENTS.get(match[1], match[1]), name[match.end() :]
    # GPT-2's layers lie under "transformer" too, but PEFT puts its own prefix before that.
    if not stem.startswith(PEFT_PREFIX) and (match := _DIFFUSERS_PREFIX.match(name)):
        return match[1], name[match.end() :]
    return "", name


def _without_processor(component: str, module: str) -> str:
    path, _, projection = module.replace(".processor.", ".").rpartition(".")
    names = _TEXT_PROJECTIONS if component.startswith("text_encoder") else _UNET_PROJECTIONS
    return child(path, names.get(projection, projection))
