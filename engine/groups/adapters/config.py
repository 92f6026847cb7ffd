"""Reads an adapter's config: PEFT's adapter_config.json, or the copy that diffusers keeps in the file."""

import json
import math
import re
from collections.abc import Mapping
from functools import cached_property
from typing import Any

from ...base.findings import Refusal
from ...base.frozen import frozen
from ...core.checkpoint import Checkpoint

METADATA_KEY = "lora_adapter_metadata"
# With these, the adapter is not the base plus the product of its factors.
_NOT_MERGED = {
    "alora_invocation_tokens",
    "enable_lora",
    "layer_replication",
    "trainable_token_indices",
}
# PEFT names each variant use_… or …_config, so one that is not known here is refused.
_VARIANT = re.compile(r"use_\w+|\w+_config")
_KNOWN_VARIANTS = {"use_dora", "use_rslora"} | {
    f"{name}_config" for name in ("astra", "corda", "eva", "loftq", "lora_ga", "megatron", "runtime", "velora")
}
_INITS_THAT_KEEP_THE_BASE = ("gaussian", "eva", "orthogonal", "mica", "nora")


@frozen()
class AdapterConfig:
    """Empty if no file has one."""

    values: Mapping[str, Any]

    @property
    def method(self) -> str:
        return str(self.values.get("peft_type") or "LORA").upper()

    @property
    def task(self) -> str:
        task = self.values.get("task_type")
        return str(getattr(task, "value", task) or "")

    @property
    def recorded_class(self) -> str:
        """Returns the transformers class that was adapted. PEFT records it where no task is given."""
        mapping = self.values.get("auto_mapping")
        if isinstance(mapping, dict) and str(mapping.get("parent_library")).startswith("transformers."):
            return str(mapping.get("base_model_class") or "")
        return ""

    @cached_property
    def unsupported_option(self) -> str:
        for name, value in self.values.items():
            is_variant = _VARIANT.fullmatch(name) and name not in _KNOWN_VARIANTS
            if value and (is_variant or name in _NOT_MERGED):
                return name
        return ""

    @property
    def base_changing_init(self) -> str:
        """Returns the name of a start, such as PiSSA, that takes the factors' first values out of the base."""
        init = self.values.get("init_lora_weights")
        return init if isinstance(init, str) and init.lower() not in _INITS_THAT_KEEP_THE_BASE else ""

    def rank(self, module: str) -> float | None:
        return self._number(module, "r", "rank_pattern")

    def alpha(self, module: str) -> float | None:
        return self._number(module, "lora_alpha", "alpha_pattern")

    def scale(self, alpha: float, rank: int) -> float:
        return alpha / (math.sqrt(rank) if self.values.get("use_rslora") else rank)

    def keeps_a_copy_of(self, key: str) -> bool:
        """Returns whether PEFT trains a copy of this tensor's module, which unties it."""
        path = f".{key}"
        return not self.values or any(f"{name}." in path for name in self._names("modules_to_save"))

    def targets(self, module: str) -> bool | None:
        """Returns whether PEFT adapts this layer, or None if the config does not tell."""
        wanted = self.values.get("target_modules")
        if not wanted or wanted == "all-linear":
            return None
        if self._lists("exclude_modules", module):
            return False
        if not self._lists("target_modules", module):
            return None if self.values.get("ensure_weight_tying") else False
        if isinstance(wanted, str) or module in self._names("target_modules"):
            return True
        return self._is_in_chosen_block(module)

    @property
    def parameter_names(self) -> list[str]:
        """Returns the last segment of each name in target_parameters."""
        return list(dict.fromkeys(name.rpartition(".")[2] for name in self._names("target_parameters")))

    def targets_parameter(self, key: str) -> bool:
        return self._lists("target_parameters", key)

    def wraps_parameters_of(self, module: str) -> bool:
        """Returns whether PEFT adapts this module's bare parameters. A module cannot be adapted in both ways."""
        wraps = any(self.targets_parameter(f"{module}.{name}") for name in self.parameter_names)
        return wraps and not self.targets(module)

    def _is_in_chosen_block(self, module: str) -> bool:
        chosen = self.values.get("layers_to_transform")
        if chosen is None or chosen == []:
            return True
        containers = "|".join(self._names("layers_pattern")) or "[^.]*"
        match = _match(rf"(?:^|.*?\.)(?:{containers})\.(?P<index>\d+)\..*", module)
        return match is not None and int(match["index"]) in (chosen if isinstance(chosen, list) else [chosen])

    def _lists(self, field: str, module: str) -> bool:
        if isinstance(pattern := self.values.get(field), str):
            return bool(_match(pattern, module))
        return any(f".{module}".endswith(f".{name}") for name in self._names(field))

    def _names(self, field: str) -> list[str]:
        names = self.values.get(field) or []
        return [str(name) for name in names] if isinstance(names, list | tuple | set) else [str(names)]

    def _number(self, module: str, field: str, pattern_field: str) -> float | None:
        patterns = self.values.get(pattern_field) or {}
        if not isinstance(patterns, Mapping):
            raise _unusable(f"Its {pattern_field} is not a mapping")
        # The first pattern that matches counts. A plain name is tested as text, since a config may hold thousands.
        matching = (value for pattern, value in patterns.items() if _ends_with(module, pattern))
        value = next(matching, self.values.get(field))
        if value is None:
            return None
        if type(value) not in (int, float) or not abs(value) < 1e30:
            raise _unusable(f"Its {field} for {module} is not a number")
        return float(value)


def config_of(checkpoint: Checkpoint, component: str = "") -> AdapterConfig:
    """Returns the config that a loader would use. PEFT reads the file beside it, and diffusers the copy inside."""
    beside = checkpoint.adapter_config
    if beside and (is_pefts_file(checkpoint) or METADATA_KEY not in checkpoint.metadata):
        return AdapterConfig(beside)
    try:
        inside = json.loads(checkpoint.metadata.get(METADATA_KEY) or "{}")
    except (ValueError, TypeError, RecursionError) as error:
        raise _unusable(f"Its {METADATA_KEY} is not JSON") from error
    if not isinstance(inside, dict):
        raise _unusable(f"Its {METADATA_KEY} is not a mapping")
    prefix = f"{component}."
    own = {name.removeprefix(prefix): value for name, value in inside.items() if name.startswith(prefix)}
    return AdapterConfig(own or {name: value for name, value in inside.items() if "." not in name})


def is_pefts_file(checkpoint: Checkpoint) -> bool:
    """Returns whether the weights were read from the file that PeftModel.from_pretrained reads."""
    names = [file.name for file in checkpoint.files if file.suffix in (".safetensors", ".bin")]
    return bool(checkpoint.adapter_config and names and all(name.startswith("adapter_model.") for name in names))


def _ends_with(module: str, pattern: str) -> bool:
    if pattern.replace(".", "_").isidentifier():
        return f".{module}".endswith(f".{pattern}")
    return bool(_match(rf"(.*\.)?({pattern})", module))


def _match(pattern: str, module: str) -> re.Match[str] | None:
    try:
        return re.fullmatch(pattern, module)
    except re.error as error:
        raise _unusable(f"One of its patterns is no regular expression: {error}") from error


def _unusable(reason: str) -> Refusal:
    return Refusal.of("broken-adapter", "The adapter's config cannot be used", f"{reason}.")
