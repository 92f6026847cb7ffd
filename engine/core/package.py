"""Describes a model's folder as its library sees it, and a target as `from_pretrained` loads it."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import field
from enum import Enum, auto
from typing import Any, NamedTuple

from ..base.findings import Finding
from ..base.frozen import frozen
from ..base.lazy_pattern import lazy_pattern
from .blobs import Blob
from .checksums import Checksum

# Published models often lack these, which only pre-training and `pooler_output` use.
SPARE_KEY = lazy_pattern(r"(^|\.)(masked_spec_embed|mask_token|pooler\.dense\.(weight|bias))$")
_HEAD = lazy_pattern(r"^(lm_head|cls|classifier|score|decoder|vocab_projector)\.")


@frozen()
class Library:
    """What a library calls its files, and how it chooses among them."""

    name: str
    config_file: str = "config.json"
    safetensors_stem: str = "model"
    torch_stem: str = "pytorch_model"
    reads_shards: bool = True
    prefers_shards: bool = False  # to a single file of the same format
    ignores_extra_keys: bool = True


TRANSFORMERS = Library("transformers")
DIFFUSERS = Library(
    "diffusers", safetensors_stem="diffusion_pytorch_model", torch_stem="diffusion_pytorch_model", prefers_shards=True
)
PEFT = Library("peft", "adapter_config.json", "adapter_model", "adapter_model", reads_shards=False)
TIMM = Library("timm", reads_shards=False, ignores_extra_keys=False)


def library_of(config: Mapping[str, Any]) -> Library:
    if "peft_type" in config:
        return PEFT
    if "_class_name" in config:
        return DIFFUSERS
    if "architecture" in config and "model_type" not in config:
        return TIMM
    return TRANSFORMERS


def class_named(config: Mapping[str, Any]) -> str | None:
    """Returns the name of the class, or of timm's model, that a config is for."""
    library = library_of(config)
    name = None
    if library is DIFFUSERS:
        name = config["_class_name"]
    elif library is TIMM:
        name = config["architecture"]
    elif isinstance(config.get("architectures"), list):
        name = next(iter(config["architectures"]), None)
    return name if isinstance(name, str) and name else None


class Role(Enum):
    """What a file beside the weights is for."""

    CONFIG = auto()
    SUPPORT = auto()  # a tokenizer, a processor, a model card
    TRAINING = auto()  # what a run resumes from
    CHECKPOINT = auto()  # other weights, such as best.pt
    VARIANT = auto()  # the same model in another precision or format


@frozen(eq=False)
class Companion:
    blob: Blob
    role: Role
    checksums: tuple[Checksum, ...] = ()
    fault: Finding | None = None
    stored_encoding: str = ""  # The file has this encoding on disk, if not plain UTF-8. `blob` is always plain UTF-8.
    is_plain_text: bool = False  # It is a small file of settings, code or notes, in which a secret could lie.


@frozen(eq=False)
class Package:
    library: Library = TRANSFORMERS
    config: Mapping[str, Any] = field(default_factory=dict)  # of `library.config_file`; empty if there is none
    weights: tuple[str, ...] = ()  # the files that were read as the model
    variant: str = ""  # theirs, such as fp16
    dtype: str | None = None  # of most of their floats
    companions: Mapping[str, Companion] = field(default_factory=dict)  # every other file, by its path in the folder
    subfolders: tuple[str, ...] = ()  # that are models of their own, such as checkpoint-500

    def named(self, *roles: Role) -> list[str]:
        return [name for name, companion in self.companions.items() if companion.role in roles]

    @property
    def is_sentence_transformer(self) -> bool:
        return "modules.json" in self.companions

    def loading_class(self, keys: Iterable[str]) -> str | None:
        """Returns the class that loads the folder.

        sentence-transformers loads the bare model, whatever the config names.
        """
        name = class_named(self.config)
        if name and self.is_sentence_transformer and not any(map(_HEAD.search, keys)):
            return re.sub(r"For[A-Z]\w+$", "Model", name)
        return name


class Conversion(NamedTuple):
    """Tensors that a library stores in one form and joins, splits or renames as it loads them."""

    stored: Mapping[str, tuple[int, ...]]
    loaded: tuple[str, ...]


class LoadOutcome(NamedTuple):
    """What the library would warn of, though the model works."""

    unused: tuple[str, ...]  # keys of another task's head
    made_anew: tuple[str, ...]  # spare keys that the file lacks


@frozen(eq=False)
class Pretrained:
    """What `from_pretrained` accepts beyond a strict load, and the config that makes it build the target."""

    config: Mapping[str, Any]
    package: Package | None = None  # the target's own folder, if it was given as one
    is_own: bool = False  # it comes from the source's config, and the user chose no target
    prefix: str = ""  # of the base model, which keys may have or lack
    renamed: Mapping[str, str] = field(default_factory=dict)  # old name → the model's
    conversions: tuple[Conversion, ...] = ()
    ignored: tuple[str, ...] = ()  # regular expressions of keys that a file may hold in vain
    optional: tuple[str, ...] = ()  # and of those that it may lack
    outcome: LoadOutcome | None = None  # once the target has been put into one file's spelling

    @property
    def library(self) -> Library:
        return library_of(self.config)
