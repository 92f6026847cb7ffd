"""Reads what key names mean. Names are always handled by whole dotted segments."""

import re
from collections.abc import Iterable
from itertools import filterfalse

from ..base.progress import cancellable
from .shape import Shape

# What torch.compile, FSDP, activation checkpointing and Lightning call the model that they wrap.
PRIVATE_WRAPPERS = frozenset(
    {
        "_orig_mod",
        "_fsdp_wrapped_module",
        "_checkpoint_wrapped_module",
        "_fpw_module",
        "_forward_module",
        "_original_module",
    }
)
# DataParallel's name is also one that people give to real layers.
WRAPPERS = PRIVATE_WRAPPERS | {"module"}
COUNTER = "num_batches_tracked"
_REGENERATED = {
    COUNTER,
    "position_ids",
    "token_type_ids",
    "inv_freq",
    "masked_bias",
    "causal_mask",
    "attn_mask",
    "relative_position_index",
    "relative_coords_table",
    "_float_tensor",
}
_ROTARY_TABLES = ("rope.freqs", "rope_freqs.weight")  # Meta's and GGUF's; both follow from the config
_NUMBER = re.compile(r"\d+")
_INDEX = re.compile(r"(?<![^.])\d+(?![^.])")


def leaf(key: str) -> str:
    return key.rpartition(".")[2]


def parent(key: str) -> str:
    return key.rpartition(".")[0]


def child(path: str, name: str) -> str:
    return f"{path}.{name}" if path and name else path or name


def without(key: str, segments: frozenset[str]) -> str:
    parts = key.split(".")
    if segments.isdisjoint(parts):
        return key
    last = parts.pop()
    return ".".join([*filterfalse(segments.__contains__, parts), last])


def pattern(key: str) -> str:
    """Replaces each numbered segment by a star, so that blocks.3.fc.weight gives blocks.*.fc.weight."""
    return _INDEX.sub("*", key)


def summarise(keys: Iterable[str]) -> list[str]:
    """Returns one line for each pattern of keys, such as blocks.*.fc.weight ×12."""
    groups: dict[str, list[str]] = {}
    for key in keys:
        groups.setdefault(pattern(key), []).append(key)
    return [f"{name} ×{len(members)}" if len(members) > 1 else members[0] for name, members in groups.items()]


def natural_order(text: str) -> str:
    """Returns a sort key that puts layer2 before layer10."""
    return _NUMBER.sub(lambda digits: digits[0].zfill(12), text)


def in_natural_order(names: Iterable[str]) -> list[str]:
    keys = {name: natural_order(name) for name in cancellable(names)}
    return sorted(keys, key=keys.__getitem__)


def numberless(name: str) -> str:
    """Replaces every number, so that layer1.0.conv2 gives layer#.#.conv#."""
    return _NUMBER.sub("#", name)


def is_regenerated(key: str, shape: Shape | None) -> bool:
    """Says whether a key is a buffer that holds nothing learned, and that library releases add and remove."""
    if leaf(key) in ("bias", "mask"):  # GPT's causal mask
        return shape is not None and len(shape) == 4 and shape[:2] == (1, 1) and shape[2] == shape[3] > 1
    if key in _ROTARY_TABLES:  # with more axes, it is a vision model's learned table
        return shape is not None and len(shape) == 1
    return leaf(key) in _REGENERATED
