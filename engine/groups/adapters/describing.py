"""Writes an adapter's ranks and scales where its loader will look for them."""

import json
import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from ...core.checkpoint import Checkpoint
from .adapter import Layer
from .config import METADATA_KEY

Sizes = Mapping[Layer, tuple[int, float]]  # the rank and the scale that each layer has now


def described(checkpoint: Checkpoint, like: Checkpoint, sizes: Sizes) -> Checkpoint:
    """Records the layers' ranks and scales in the way that `like`, whose layers they are, records them."""
    # What a trainer noted of the old ranks and names is no longer true.
    metadata = {key: value for key, value in checkpoint.metadata.items() if key != METADATA_KEY}
    for stale in ("ss_network_dim", "ss_network_alpha"):
        metadata.pop(stale, None)
    stated = {layer: size for layer, size in sizes.items() if "alpha" not in layer.keys}
    config = None
    if stated and next(iter(stated)).config.values is like.adapter_config:
        config = _config(stated)
    elif stated:
        inside: dict[str, Any] = {}
        for component in sorted({layer.component for layer in stated}):
            values = _config({layer: size for layer, size in stated.items() if layer.component == component})
            inside |= {f"{component}.{name}" if component else name: value for name, value in values.items()}
        metadata[METADATA_KEY] = json.dumps(inside)
    is_changed = config is not None and config != checkpoint.adapter_config
    return replace(checkpoint, metadata=metadata, adapter_config=config, adapter_config_changed=is_changed)


def _config(sizes: Sizes) -> dict[str, Any]:
    old = next(iter(sizes)).config.values
    if all(size == (layer.rank, layer.scale()) for layer, size in sizes.items()):
        return dict(old)
    pairs = {layer.name_in_config: (rank, _plain(rank * scale)) for layer, (rank, scale) in sizes.items()}
    usual_rank, usual_alpha = Counter(pairs.values()).most_common(1)[0][0]
    bare = {
        "peft_type": "LORA",
        "target_modules": sorted(pairs),
        "use_dora": any("magnitude" in layer.keys for layer in sizes),
        "lora_bias": any("bias" in layer.keys for layer in sizes),
    }
    return {
        **(old or bare),
        "r": usual_rank,
        "lora_alpha": usual_alpha,
        "use_rslora": False,
        "rank_pattern": {_exactly(name): rank for name, (rank, _) in pairs.items() if rank != usual_rank},
        "alpha_pattern": {_exactly(name): alpha for name, (_, alpha) in pairs.items() if alpha != usual_alpha},
    }


def _exactly(name: str) -> str:
    return f"^{re.escape(name)}"


def _plain(number: float) -> float:
    return int(number) if number == int(number) else number
