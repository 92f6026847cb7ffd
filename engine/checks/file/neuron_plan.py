"""Works out how optimum-neuron places a pipeline's parts on a device's two cores, and whether the parts agree."""

from collections.abc import Iterator, Mapping
from typing import Any

from ...base.findings import Finding

CODES = {
    "neuron-mismatch": "A Neuron pipeline's parts were compiled with different settings.",
    "neuron-placement": "Which parts run on both cores, and the batch size that each must be fed.",
}
MODES = ("unet", "transformer", "all", "none")
Settings = Mapping[str, Any]
_DENOISERS = ("unet", "transformer", "controlnet")
_CORES = {1: "one core", 2: "both cores"}


def _is_tensor_parallel(settings: Settings) -> bool:
    return settings.get("tensor_parallel_size") not in (None, 0, 1)


def mode_in_effect(configs: Mapping[str, Settings], asked: str | None) -> str:
    """Returns the mode that optimum-neuron would use. Tensor parallelism overrides any mode that is asked for."""
    automatic = automatic_mode(configs)
    return automatic if automatic == "none" else asked or automatic


def automatic_mode(configs: Mapping[str, Settings]) -> str:
    sections = [config["neuron"] for config in configs.values() if isinstance(config.get("neuron"), dict)]
    if any(map(_is_tensor_parallel, sections)):
        return "none"
    if "unet" not in configs:
        return "transformer"
    origin = str(configs["unet"].get("_name_or_path", "")).lower()
    return "all" if "lcm" in origin or "latent-consistency" in origin else "unet"


def placement(name: str, settings: Settings, mode: str) -> tuple[int, int | None]:
    """Returns a part's number of cores, and the batch size that it must be fed, or None if any will do."""
    # The modes "unet" and "transformer" are one: each doubles whichever denoiser there is, and the ControlNets.
    is_doubled = mode == "all" or (mode != "none" and name.startswith(_DENOISERS))
    copies = 2 if is_doubled else 1
    cores = copies
    if _is_tensor_parallel(settings):  # one copy, spread over that many cores
        copies = 1
        cores = settings["tensor_parallel_size"] if isinstance(settings["tensor_parallel_size"], int) else 1
    compiled = settings.get("static_batch_size")
    if settings.get("dynamic_batch_size") or not isinstance(compiled, int):
        return cores, None
    return cores, copies * compiled


def findings(parts: Mapping[str, Settings], mode: str) -> Iterator[Finding]:
    denoisers = {name: settings for name, settings in parts.items() if name.startswith(_DENOISERS)}
    for group, keys in (
        (parts, ("compiler_type", "compiler_version", "dynamic_batch_size")),
        (denoisers, ("static_batch_size", "static_height", "static_width", "static_sequence_length")),
    ):
        for key in keys:
            values = {name: str(settings[key]) for name, settings in group.items() if settings.get(key) is not None}
            if len(set(values.values())) > 1:
                detail = ", ".join(f"{name}: {value}" for name, value in values.items())
                title = f"The parts disagree on {key}"
                yield Finding("neuron-mismatch", "warning", title, f"{detail}. Export them together.", (*values,))
    places = {name: placement(name, settings, mode) for name, settings in parts.items()}
    lines = [f"{name}: {_CORES.get(n, f'{n} cores')}, batch {size or 'any'}" for name, (n, size) in places.items()]
    guided = mode in ("unet", "transformer") or any(settings.get("dynamic_batch_size") for settings in parts.values())
    guidance = "" if guided else " Classifier-free guidance needs dynamic batching in this mode."
    yield Finding("neuron-placement", "info", f"The data parallel mode is {mode}", f"{'; '.join(lines)}.{guidance}")
