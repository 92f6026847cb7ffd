"""Changes a model's config so that it says what the weights are."""

import json
from collections.abc import Mapping
from typing import Any

DTYPE_KEYS = ("dtype", "torch_dtype")
_TIMM_LABELS = ("label_names", "label_descriptions")


def config_text(config: Mapping[str, Any]) -> bytes:
    return json.dumps(config, indent=2).encode() + b"\n"


def config_size(config: Mapping[str, Any], name: str) -> int | None:
    """Returns a size that the config states. transformers gives the number of classes by their labels, or else 2."""
    if name == "num_labels" and isinstance(config.get("id2label"), dict):
        return len(config["id2label"])
    value = config.get(name, 2 if name == "num_labels" else None)
    return value if type(value) is int else None


def with_changes(config: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the changed config. None removes a key, and another number of classes removes the old labels."""
    changed = dict(config)
    for name, value in changes.items():
        if value is None:
            changed.pop(name, None)
        elif name == "num_labels":
            changed = _with_label_count(changed, value)
        elif name == "num_classes" and value != config.get(name):
            changed = _with_class_count(changed, value)
        else:
            changed[name] = value
    return changed


def with_dtype(config: Mapping[str, Any], dtype: str) -> dict[str, Any]:
    """Sets the type in the config and those inside it. `from_pretrained` would otherwise undo a cast."""
    changed = {}
    for name, value in config.items():
        if name in DTYPE_KEYS and isinstance(value, str):
            value = dtype
        elif isinstance(value, dict) and name != "quantization_config":
            value = with_dtype(value, dtype)
        changed[name] = value
    return changed


def _with_label_count(config: dict[str, Any], count: int) -> dict[str, Any]:
    if config_size(config, "num_labels") == count:
        return config
    labels = [f"LABEL_{number}" for number in range(count)]
    kept = {name: value for name, value in config.items() if name not in ("num_labels", "_num_labels")}
    return kept | {
        "id2label": {str(number): label for number, label in enumerate(labels)},
        "label2id": {label: number for number, label in enumerate(labels)},
    }


def _with_class_count(config: dict[str, Any], count: int) -> dict[str, Any]:
    changed = {name: value for name, value in config.items() if name not in _TIMM_LABELS}
    for section in ("pretrained_cfg", "model_args"):
        if isinstance(config.get(section), dict) and "num_classes" in config[section]:
            changed[section] = _with_class_count(config[section], count)
    return changed | {"num_classes": count}
