"""A LoRA adapter taken for a full model."""

import re
from collections.abc import Iterator

from ..base.findings import Finding, Topic
from .context import CheckContext

CODES = {"lora-adapter": "The file holds low-rank corrections to a base model, not a model. Merge them with PEFT."}
_LORA = re.compile(r"(^|[._])lora[._](A|B|a|b|up|down|embedding_[AB])($|\.)")


def check(context: CheckContext) -> Iterator[Finding]:
    shapes = context.checkpoint.weights.shapes
    keys = tuple(key for key in shapes if "lora" in key and _LORA.search(key))
    if not keys or (context.target and any(_LORA.search(key) for key in context.target.slots)):
        return
    if 2 * len(keys) > len(shapes):
        title = "A LoRA adapter, not a full model"
        detail = "It holds only small corrections to a base model's weights, so it cannot be loaded by itself."
    else:
        title = "A model with LoRA adapters that were never merged"
        detail = "Dropping the adapters would silently undo the fine-tuning."
    advice = "Load the base model, apply it with PeftModel.from_pretrained, call merge_and_unload() and save that."
    detail = f"{detail} {advice}"
    if context.target:
        yield Finding(
            "wrong-architecture",
            "error",
            title,
            detail,
            keys,
            topic=Topic.KEYS,
            stops_checks=True,
            doubts_target=True,
            rejects_target=True,
        )
    else:
        yield Finding("lora-adapter", "info", title, detail, keys)
