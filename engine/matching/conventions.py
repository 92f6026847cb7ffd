"""Which order of rows each family of models has. Shapes cannot show these, and a load does not check them."""

import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from enum import Enum, auto
from functools import cached_property
from typing import Any

from ..core.names import leaf, parent
from .words import words


class Rotary(Enum):
    """Which two rows of a head a rotary position embedding turns together."""

    NEIGHBOURS = auto()  # 2i and 2i + 1
    HALVES = auto()  # i and i + size / 2
    PART_OF_A_HEAD = auto()  # neighbours, in its first rows only


class Fused(Enum):
    """How query, key and value lie in one matrix."""

    STACKED = auto()  # one after another
    BY_HEADS = auto()  # each key head after its query heads and before its value head
    BY_QUARTERS = auto()  # in four shards, each of query, value and key


def _table(entries: Mapping[Any, str]) -> dict[str, Any]:
    return {name: value for value, names in entries.items() for name in names.split()}


# By a transformers config's model_type. These come before what names suggest.
ROTARY_OF_MODELS: dict[str, Rotary] = _table(
    {
        Rotary.NEIGHBOURS: "cohere cohere2 ernie4_5 ernie4_5_moe helium llama4_text",
        Rotary.PART_OF_A_HEAD: "chatglm codegen glm glm4 gptj",
        Rotary.HALVES: "falcon internlm2",
    }
)
FUSED_OF_MODELS: dict[str, Fused] = _table(
    {Fused.STACKED: "chatglm", Fused.BY_HEADS: "gpt_bigcode internlm2", Fused.BY_QUARTERS: "codegen"}
)
MULTI_QUERY_MODELS = frozenset({"gpt_bigcode"})  # with fewer key heads than query heads, these have just one
# By a GGUF file's general.architecture, as llama.cpp runs them.
ROTARY_OF_GGUF: dict[str, Rotary] = _table(
    {
        Rotary.NEIGHBOURS: "llama llama-embed llama4 mistral3 arcee arctic baichuan cohere2 command-r deci deepseek "
        "ernie4_5 granite granitemoe internlm2 minicpm olmo smollm3 xverse",
        Rotary.HALVES: "falcon gemma gemma2 gemma3 gptneox olmo2 olmoe phi2 phi3 qwen qwen2 qwen2moe qwen3 qwen3moe "
        "stablelm starcoder2 nemotron",
    }
)
# These multiply by one plus a norm's weight. Their GGUF files hold that sum.
NORMS_PLUS_ONE = frozenset({"gemma", "gemma2", "gemma3", "nemotron"})
# By a projection's key; and, where that is not enough, by the name of a layer that the model has too.
ROTARY_OF_NAMES = (
    (re.compile(r"model\.layers\.\d+\.attention\.wqkv\."), "", Rotary.HALVES),  # InternLM2
    (re.compile(r"attention\.w(q|k|qkv)\."), "w1", Rotary.NEIGHBOURS),  # Meta, Mistral, torchtitan, gpt-fast
    (re.compile(r"attn\.[qk]_proj\."), "sa_norm", Rotary.NEIGHBOURS),  # torchtune
    (re.compile(r"self_attn\.(q|k|qkv)_proj\.|\.query_key_value\."), "", Rotary.HALVES),  # transformers
)
# GPT-NeoX, Falcon, BLOOM and Megatron-LM; InternLM2.
FUSED_BY_HEADS = re.compile(r"(^|\.)(query_key_value|linear_qkv)\.|model\.layers\.\d+\.attention\.wqkv\.")
# vit-pytorch and SigLIP 2 feed a linear layer each patch pixel by pixel, and not channel by channel.
PATCHES_BY_PIXELS = re.compile(r"to_patch_embedding\.|embeddings\.patch_embedding\.|embeds\.proj\.")
_HEAD_COUNTS = ("num_attention_heads", "n_heads", "n_head", "num_heads")


@dataclass(frozen=True)
class Conventions:
    """Of the file, or of the model."""

    keys: Collection[str]
    config: Mapping[str, Any]
    gguf: str = ""  # the architecture, if the names are GGUF's

    @property
    def model_type(self) -> str:
        return str(self.config.get("model_type", ""))

    @cached_property
    def layer_names(self) -> frozenset[str]:
        return frozenset(leaf(parent(key)) for key in self.keys)

    @cached_property
    def may_be_rotary(self) -> bool:
        """Whether it has a table of words, and nothing learned that tells positions."""
        names = {leaf(parent(key)) if leaf(key) == "weight" else leaf(key) for key in self.keys}
        found = frozenset().union(*(words(name, None) for name in names))
        return bool(found & {"word", "embedding"}) and not found & {"position", "relative", "rel", "patch"}

    def rotary(self, key: str) -> Rotary | None:
        if self.gguf:
            return ROTARY_OF_GGUF.get(self.gguf)
        if self.model_type in ROTARY_OF_MODELS:
            return ROTARY_OF_MODELS[self.model_type]
        for name, companion, order in ROTARY_OF_NAMES:
            if name.search(key) and (not companion or companion in self.layer_names):
                return order
        return None

    def fused(self, key: str) -> Fused:
        if self.gguf:
            return Fused.STACKED
        return FUSED_OF_MODELS.get(self.model_type) or (Fused.BY_HEADS if FUSED_BY_HEADS.search(key) else Fused.STACKED)


def head_size(configs: Iterable[Mapping[str, Any]], query_rows: int) -> int | None:
    """From the first config that tells."""
    for config in configs:
        count = _first_count(config, _HEAD_COUNTS)
        size = query_rows // count if count and query_rows % count == 0 else _first_count(config, ("head_dim",))
        if size and query_rows % size == 0:
            return size
    return None


def _first_count(config: Mapping[str, Any], names: Iterable[str]) -> int:
    return next((config[name] for name in names if type(config.get(name)) is int and config[name] > 0), 0)
