"""A LoRA adapter taken for a full model."""

import re
from collections.abc import Iterator

from ..findings import Finding
from .case import Case

CODES = {"lora-adapter": "The file holds low-rank corrections to a base model, not a model. Merge them with PEFT."}
_LORA = re.compile(r"(^|[._])lora[._](A|B|a|b|up|down|embedding_[AB])($|\.)")


def check(case: Case) -> Iterator[Finding]:
    shapes = case.checkpoint.weights.shapes
    keys = tuple(key for key in shapes if "lora" in key and _LORA.search(key))
    if not keys or (case.target and any(_LORA.search(key) for key in case.target.slots)):
        return
    if 2 * len(keys) > len(shapes):
        title = "A LoRA adapter, not a full model"
        detail = "It holds only small corrections to a base model's weights, so it cannot be loaded by itself."
    else:
        title = "A model with LoRA adapters that were never merged"
        detail = "Dropping the adapters would silently undo the fine-tuning."
    advice = "Load the base model, apply it with PeftModel.from_pretrained, call merge_and_unload() and save that."
    code = "wrong-architecture" if case.target else "lora-adapter"
    yield Finding(code, "error" if case.target else "info", title, f"{detail} {advice}", keys)
