"""Finds the scales of activations and of the attention cache that lie outside any quantized layer."""

from collections.abc import Iterator

from .group import StateIndex, WeightGroup
from .layer import ACTIVATION_SCALES

_OF_THE_CACHE = (
    *("q_scale", "k_scale", "v_scale", "kv_scale", "prob_scale", "k_cache_scale", "v_cache_scale"),
    *("q_zero_point", "k_zero_point", "v_zero_point"),
)


def find(index: StateIndex) -> Iterator[WeightGroup]:
    """Yields groups that stand for no weight. Some models learn a vector of such a name, so a config must tell."""
    if not index.method:
        return
    quantizes_cache = bool(index.settings.get("kv_cache_scheme"))
    for key in index.named(*dict.fromkeys((*_OF_THE_CACHE, *ACTIVATION_SCALES))):
        if quantizes_cache or index.tensors[key].count == 1:
            yield WeightGroup(key, index.method, index.present([key]), dict)
