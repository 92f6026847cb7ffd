"""A language model's head is often its embedding. An adapter may change one of the two and not the other."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from ...core.names import leaf, parent
from ...core.tensor import Tensor
from .adapter import Adapter

_EMBEDDINGS = ("shared", "embed_tokens", "wte", "word_embeddings", "embed_in", "tok_embeddings", "embeddings")
_HEADS = ("lm_head", "embed_out", "proj_out", "output_projection")
_DECODERS = ("ForCausalLM", "LMHeadModel")
_OTHERS_WITH_A_HEAD = ("ForConditionalGeneration", "ForMaskedLM", "ForPreTraining")
_TASKS_WITH_NO_HEAD = ("SEQ_CLS", "TOKEN_CLS", "QUESTION_ANS", "FEATURE_EXTRACTION")


@dataclass(frozen=True)
class TiedHead:
    embedding: str
    head: str
    is_stored: bool  # save_pretrained leaves a tied head out
    can_untie: bool  # whether tie_word_embeddings=False changes nothing else in this model


def tied_head(base: Mapping[str, Tensor], config: Mapping[str, Any], adapter: Adapter) -> TiedHead | None:
    """The tie that the base's config states, or that a missing head implies."""
    if config.get("tie_word_embeddings") is False or adapter.config.values.get("task_type") in _TASKS_WITH_NO_HEAD:
        return None
    matrices = [key for key, tensor in base.items() if len(tensor.shape) == 2 and leaf(key) == "weight"]
    embedding = min((key for key in matrices if leaf(parent(key)) in _EMBEDDINGS), key=len, default=None)
    if not embedding:
        return None
    kind = model_class(config)
    can_untie = not kind.endswith(_OTHERS_WITH_A_HEAD)
    for key in matrices:
        if leaf(parent(key)) in _HEADS and base[key].shape == base[embedding].shape:
            return TiedHead(embedding, key, True, can_untie) if config else None
    modules = [layer.name for layer in adapter.layers] + [parent(saved.name) for saved in adapter.saved.values()]
    head = next((module for module in modules if module in _HEADS), None)
    if head or kind.endswith(_DECODERS + _OTHERS_WITH_A_HEAD):
        return TiedHead(embedding, f"{head or 'lm_head'}.weight", False, can_untie)
    return None


def token_tables(base: Mapping[str, Tensor]) -> list[str]:
    """The keys of the embedding and the head, which have a row for each token."""
    names = {f"{name}.weight" for name in (*_EMBEDDINGS, *_HEADS)}
    return [key for key, tensor in base.items() if len(tensor.shape) == 2 and ".".join(key.split(".")[-2:]) in names]


def shared_storage(base: Mapping[str, Tensor]) -> list[list[str]]:
    names: dict[object, list[str]] = {}
    for key, tensor in base.items():
        if tensor.count:
            names.setdefault((tensor.data, tensor.shape), []).append(key)
    return [keys for keys in names.values() if len(keys) > 1]


def model_class(config: Mapping[str, Any]) -> str:
    classes = config.get("architectures")
    return str(classes[0]) if isinstance(classes, list) and classes else ""
