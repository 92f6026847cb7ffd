"""Keeps a base's config.json true of the larger vocabulary or the new head that an adapter brings."""

import re
from collections.abc import Mapping
from typing import Any

from .config import AdapterConfig
from .ties import model_class

_TASK_CLASSES = {
    "SEQ_CLS": "ForSequenceClassification",
    "TOKEN_CLS": "ForTokenClassification",
    "QUESTION_ANS": "ForQuestionAnswering",
}
_CLASSIFIER = re.compile(
    r"(^|\.)(score|classifier(\.\d+)?|qa_outputs|(classifier|classification_head)\.out_proj)\.weight$"
)


def changes_for(
    config: Mapping[str, Any], adapter: AdapterConfig, key: str, old_rows: int | None, rows: int
) -> dict[str, Any]:
    """`old_rows` is None for a matrix that the base lacks."""
    if "model_type" not in config:
        return {}
    if _CLASSIFIER.search(key):
        labels = [f"LABEL_{number}" for number in range(rows)]  # an adapter does not keep their names
        changes: dict[str, Any] = {
            "id2label": {str(number): label for number, label in enumerate(labels)},
            "label2id": {label: number for number, label in enumerate(labels)},
        }
        if trained_as := _trained_class(config, adapter):
            changes["architectures"] = [trained_as]
        return changes
    changes = {}
    if old_rows and config.get("vocab_size") == old_rows:
        changes["vocab_size"] = rows
    text = config.get("text_config")
    if old_rows and isinstance(text, dict) and text.get("vocab_size") == old_rows:
        changes["text_config"] = text | {"vocab_size": rows}
    return changes


def _trained_class(config: Mapping[str, Any], adapter: AdapterConfig) -> str:
    """PEFT records the task, or else the class."""
    task = _TASK_CLASSES.get(str(adapter.values.get("task_type")))
    family = re.sub(r"(For[A-Z]\w*|(LMHead)?Model)$", "", model_class(config))
    if task and family:
        return family + task
    mapping = adapter.values.get("auto_mapping")
    return str(mapping.get("base_model_class") or "") if isinstance(mapping, dict) else ""
