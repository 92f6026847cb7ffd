"""Gives a merged model the tokenizer and the processor that its adapter was trained with."""

import re
from dataclasses import replace

from ..core.checkpoint import Checkpoint
from ..core.lineage import LeftOut
from ..core.package import PEFT, TRANSFORMERS, Companion, Package, Role

_VOCABULARY = re.compile(r"tokenizer\.json|tekken\.json|vocab\.(json|txt)|merges\.txt|[^/]+\.(model|spm|tiktoken)")
# A tokenizer would read these from an older one that lay in the same folder.
_TOKENIZER_SETTINGS = re.compile(
    r"tokenizer_config\.json|special_tokens_map\.json|added_tokens\.json|chat_template\.jinja"
    r"|additional_chat_templates/.*"
)
_DESCRIPTIONS = ("README.md", PEFT.config_file, TRANSFORMERS.config_file)  # The merged model has its base's.


def with_adapters_files(merged: Checkpoint, adapter: Checkpoint) -> Checkpoint:
    """Puts the adapter's supporting files in place of the base's, and names each file that is not carried."""
    if not adapter.package:
        return merged
    carried: dict[str, Companion] = {}
    left_out = [
        LeftOut(f"{adapter.path}: {name}", "It is a checkpoint of its own") for name in adapter.package.subfolders
    ]
    for name, companion in adapter.package.companions.items():
        if companion.role is Role.SUPPORT and name not in _DESCRIPTIONS:
            carried[name] = companion
        elif name != PEFT.config_file:  # What that config says has gone into the weights.
            left_out.append(LeftOut(f"{adapter.path}: {name}", "It belongs to the adapter, not to the merged model"))
    package = merged.package or Package()
    kept = {}
    for name, companion in package.companions.items():
        if name not in carried and _is_replaced(name, carried):
            left_out.append(LeftOut(name, "The adapter's own tokenizer takes the place of the base's"))
        else:
            kept[name] = companion
    if merged.package or carried:
        merged = replace(merged, package=replace(package, companions=kept | carried))
    return replace(merged, left_out=(*merged.left_out, *left_out))


def _is_replaced(name: str, carried: dict[str, Companion]) -> bool:
    """Returns whether a file of the base is part of a tokenizer that the adapter brings anew."""
    if any(map(_VOCABULARY.fullmatch, carried)) and "tokenizer_config.json" in carried:
        return bool(_VOCABULARY.fullmatch(name) or _TOKENIZER_SETTINGS.fullmatch(name))
    return name == "chat_template.json" and "chat_template.jinja" in carried
