"""Lists the forms in which a model's folder holds its weights, and finds the one that its library would open."""

import json
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

from ...core.package import PEFT, Library
from ..source import Archive

SHARD = re.compile(r"(.+)-(\d{5})-of-(\d{5,6})((?:\.\w+)?\.(?:safetensors|bin|pth?|ckpt|gguf|msgpack|h5))")
INDEX = re.compile(r"(.+)\.(safetensors|bin|pth?|ckpt|msgpack|h5)\.index(\.\w+)?\.json")
# The stems that the libraries give to a model's weights, by suffix, in the order in which they prefer them.
STEMS = {
    "safetensors": ("model", "diffusion_pytorch_model", "adapter_model"),
    "bin": ("pytorch_model", "diffusion_pytorch_model", "adapter_model"),
    "neuron": ("model",),
    "msgpack": ("flax_model", "diffusion_flax_model"),
    "h5": ("tf_model",),
}
_SINGLE = re.compile(r"(\w+)(?:\.(\w+))?\.(\w+)")
_VARIANTS = ("", "fp16", "bf16")


@dataclass
class Form:
    """One copy of the weights: a single file, or shards with or without their index."""

    stem: str
    variant: str
    suffix: str
    single: str = ""
    index: str = ""
    shards: list[str] = field(default_factory=list)  # those that are there
    weight_map: dict[str, str] = field(default_factory=dict)
    flaw: str = "There is no index."

    @property
    def files(self) -> list[str]:
        return [name for name in (self.single, self.index, *self.shards) if name]

    @property
    def is_standard(self) -> bool:
        return self.stem in STEMS.get(self.suffix, ())

    @property
    def is_adapter(self) -> bool:
        return self.stem == PEFT.safetensors_stem

    @property
    def has_weights(self) -> bool:
        return bool(self.single or self.shards)


def form_of(name: str) -> Form | None:
    """Returns what a file's name says about its weights, or None if it is no weights file."""
    if index := INDEX.fullmatch(name):
        stem, variant = _split(index[1])
        return Form(stem, (index[3] or variant).lstrip("."), index[2], index=name)
    if shard := SHARD.fullmatch(name):
        stem, variant = _split(shard[1])
        old_variant, _, suffix = shard[4].rpartition(".")  # diffusers once put it after the numbers
        return Form(stem, old_variant.lstrip(".") or variant, suffix, shards=[name])
    single = _SINGLE.fullmatch(name)
    if single and single[1] in STEMS.get(single[3], ()):
        return Form(single[1], single[2] or "", single[3], single=name)
    return None


def is_weights_file(name: str) -> bool:
    return "/" not in name and form_of(name) is not None


def forms_in(archive: Archive) -> list[Form]:
    forms: dict[tuple[str, str, str, bool], Form] = {}
    named = [form for name in sorted(archive) if "/" not in name and (form := form_of(name))]
    claimed = set()
    for form in named:
        if form.index:
            form.weight_map, form.flaw = _weight_map(archive, form.index)
            form.shards = sorted({file for file in form.weight_map.values() if file in archive})
            claimed.update(form.shards)
            forms[form.stem, form.variant, form.suffix, False] = form
    for form in named:
        if form.index or form.files[0] in claimed:
            continue
        known = forms.setdefault((form.stem, form.variant, form.suffix, bool(form.single)), form)
        if known is not form:
            known.shards += form.shards
    return list(forms.values())


def by_preference(forms: Collection[Form], library: Library, config: Mapping[str, Any]) -> list[Form]:
    """Sorts the forms as `from_pretrained` looks for them: no variant before any, and safetensors before pickles."""

    def rank(form: Form) -> tuple[Any, ...]:
        return (
            config.get("transformers_weights") not in form.files,
            not form.is_standard,
            form.is_adapter != (library is PEFT),
            _place(form.variant, _VARIANTS),
            _place(form.suffix, list(STEMS)),
            form.stem not in (library.safetensors_stem, library.torch_stem),
            not form.single and not form.index,  # no library finds shards without their index
            bool(form.single) == library.prefers_shards,
        )

    return sorted(forms, key=rank)


def _place(value: str, order: Collection[str]) -> int:
    return next((place for place, known in enumerate(order) if known == value), len(order))


def _split(stem: str) -> tuple[str, str]:
    """Splits a variant off the stem: model.fp16 has one, and llama3.1 has none."""
    first, _, variant = stem.partition(".")
    is_variant = variant not in STEMS and any(first in stems for stems in STEMS.values())
    return (first, variant) if is_variant else (stem, "")


def _weight_map(archive: Archive, index: str) -> tuple[dict[str, str], str]:
    """Returns the file of each key, and what is wrong with the index."""
    try:
        content = archive.json(index)
        listed = {key: file.replace("\\", "/").removeprefix("./") for key, file in content["weight_map"].items()}
    except (ValueError, KeyError, TypeError, AttributeError):
        return {}, f"{index} is not a readable index."
    if json.detect_encoding(archive[index].peek(0, 4)) != "utf-8":
        return listed, f"{index} is not plain UTF-8, which is all that the libraries read."
    return listed, "" if "metadata" in content else f'{index} lacks "metadata".'
