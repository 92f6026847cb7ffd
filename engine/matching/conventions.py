"""Knows which order of rows each family of models has. Shapes cannot show these, and a load does not check them."""

from collections.abc import Collection, Iterable, Mapping
from enum import Enum, auto
from functools import cached_property
from typing import Any

from ..base.frozen import frozen
from ..base.lazy_pattern import lazy_pattern
from ..core.names import leaf, parent
from .words import words


class Rotary(Enum):
    """Says which two rows of a head a rotary position embedding turns together."""

    NEIGHBOURS = auto()  # Rows 2i and 2i + 1 rotate together.
    HALVES = auto()  # Rows i and i + size / 2 rotate together.
    PART_OF_A_HEAD = auto()  # Neighbours rotate together, but only in a head's first rows.


class Fused(Enum):
    """Says how query, key and value lie in one matrix."""

    STACKED = auto()  # They lie one after another.
    BY_HEADS = auto()  # Each key head lies after its query heads and before its value head.
    BY_QUARTERS = auto()  # They lie in four shards, each of query, value and key.


def _table(entries: Mapping[Any, str]) -> dict[str, Any]:
    return {name: value for value, names in entries.items() for name in names.split()}


# These go by a transformers config's model_type, and overrule what names suggest.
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
MULTI_QUERY_MODELS = frozenset({"gpt_bigcode"})  # If these share key heads, they have just one.
# These go by a GGUF file's general.architecture, and say how llama.cpp runs it.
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
# These go by a projection's key. Where that is not enough, the model must also have a layer of the given name.
ROTARY_OF_NAMES = (
    (lazy_pattern(r"model\.layers\.\d+\.attention\.wqkv\."), "", Rotary.HALVES),  # InternLM2
    (lazy_pattern(r"attention\.w(q|k|qkv)\."), "w1", Rotary.NEIGHBOURS),  # Meta, Mistral, torchtitan, gpt-fast
    (lazy_pattern(r"attn\.[qk]_proj\."), "sa_norm", Rotary.NEIGHBOURS),  # torchtune
    (lazy_pattern(r"self_attn\.(q|k|qkv)_proj\.|\.query_key_value\."), "", Rotary.HALVES),  # transformers
)
# These are the names of GPT-NeoX, Falcon, BLOOM and Megatron-LM, and then of InternLM2.
FUSED_BY_HEADS = lazy_pattern(r"(^|\.)(query_key_value|linear_qkv)\.|model\.layers\.\d+\.attention\.wqkv\.")
# torch's MultiheadAttention, GPT-2 and Baichuan stack their projections.
_STACKED_NAMES = lazy_pattern(r"(^|\.)(in_proj_(weight|bias)$|c_attn\.|W_pack\.)")
# So do Phi-3 and the vision transformers of timm and torchvision, but people give these names to other orders too.
_STACKED_IN_LIBRARIES = lazy_pattern(r"(blocks|features)\.[\d.]+attn\.qkv\.|self_attn\.qkv_proj\.")
# vit-pytorch and SigLIP 2 feed a linear layer each patch pixel by pixel, and not channel by channel.
PATCHES_BY_PIXELS = lazy_pattern(r"to_patch_embedding\.|embeddings\.patch_embedding\.|embeds\.proj\.")
_HEAD_COUNTS = ("num_attention_heads", "n_heads", "n_head", "num_heads")


@frozen()
class Conventions:
    """Tells the conventions of one side, the file or the model, from its keys and its config."""

    keys: Collection[str]
    config: Mapping[str, Any]
    gguf: str = ""  # This is the architecture, if the names are GGUF's.
    is_catalogued: bool = False  # The keys are those of a model of torchvision, timm or transformers.

    @property
    def model_type(self) -> str:
        return str(self.config.get("model_type", ""))

    @cached_property
    def layer_names(self) -> frozenset[str]:
        return frozenset(leaf(parent(key)) for key in self.keys)

    @cached_property
    def may_be_rotary(self) -> bool:
        """Returns whether the model has a table of words and no learned table of positions."""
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

    def states_fused_order(self, key: str) -> bool:
        """Returns whether a format, a library or a name tells how this fused projection orders its rows."""
        if self.gguf or self.model_type in FUSED_OF_MODELS or _STACKED_NAMES.search(key) or FUSED_BY_HEADS.search(key):
            return True
        return self.is_catalogued and bool(self.model_type or _STACKED_IN_LIBRARIES.search(key))


def head_size(configs: Iterable[Mapping[str, Any]], query_rows: int) -> int | None:
    """Returns the attention head size from the first config that states one."""
    for config in configs:
        count = _first_count(config, _HEAD_COUNTS)
        size = query_rows // count if count and query_rows % count == 0 else _first_count(config, ("head_dim",))
        if size and query_rows % size == 0:
            return size
    return None


def _first_count(config: Mapping[str, Any], names: Iterable[str]) -> int:
    return next((config[name] for name in names if type(config.get(name)) is int and config[name] > 0), 0)
