"""Reports the settings that a model was compiled with for AWS Neuron."""

from collections.abc import Iterator, Mapping
from typing import Any

from ...base.findings import Finding
from ..check import Check, Stage
from ..context import CheckContext

CODES = {"neuron-settings": "The compiler, static shapes and batching that a Neuron model was compiled with."}


def compiler_of(settings: Mapping[str, Any]) -> str:
    return f"{settings.get('compiler_type', 'an unnamed compiler')} {settings.get('compiler_version', '')}".strip()


def static_shapes(settings: Mapping[str, Any]) -> str:
    shapes = [f"{key.removeprefix('static_')} {value}" for key, value in settings.items() if key.startswith("static_")]
    return ", ".join(shapes) or "not recorded"


def check(context: CheckContext) -> Iterator[Finding]:
    settings = (context.checkpoint.config or {}).get("neuron")
    if not isinstance(settings, dict) or context.checkpoint.format != "neuron":
        return
    batching = "on" if settings.get("dynamic_batch_size") else "off"
    detail = f"Its static shapes are {static_shapes(settings)}. Dynamic batching is {batching}."
    if settings.get("tensor_parallel_size") not in (None, 0, 1):
        detail += " Each rank's weights are in weights/tp*_sharded_checkpoint.safetensors, which open by themselves."
    yield Finding("neuron-settings", "info", f"The model was compiled by {compiler_of(settings)}", detail)


CHECK = Check("neuron_settings", check, Stage.FILE, CODES)
