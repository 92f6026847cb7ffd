"""A diffusers or optimum-neuron folder, as its parts."""

import json
import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ..base.findings import Finding, Refusal
from ..checks import neuron_plan
from ..checks.context import Options
from ..checks.diagnosis import diagnose
from ..core.names import natural_order
from ..formats import shards
from ..formats.opening import open_or_explain

CODES = {
    "missing-submodel": "A part of a pipeline has no weights file.",
}
INDEX = "model_index.json"
_WEIGHTLESS = re.compile("tokenizer|scheduler|extractor|processor|guider", re.I)
_NEURON_PARTS = re.compile(r"text_encoder(_\d)?|unet|transformer|vae_(en|de)coder|image_encoder|controlnet.*")


@dataclass(frozen=True)
class Part:
    name: str
    path: Path
    present: bool
    neuron: dict[str, Any] | None
    cores: int | None = None
    batch_size: int | None = None  # the one that must be fed to it, unless batching is dynamic

    def to_json(self) -> dict[str, Any]:
        return vars(self) | {"path": str(self.path)}


@dataclass(frozen=True)
class Pipeline:
    path: Path
    parts: list[Part]
    findings: list[Finding]
    mode: str | None = None

    def to_json(self) -> dict[str, Any]:
        return {
            "findings": [finding.to_json() for finding in self.findings],
            "candidates": [],
            "parts": [part.to_json() for part in self.parts],
            "data_parallel_mode": self.mode,
        }


def is_pipeline(path: Path) -> bool:
    return (path / INDEX).is_file()


def examine_pipeline(folder: Path, options: Options, mode: str | None = None) -> Pipeline:
    index = _json(folder / INDEX)
    configs = {path.parent.name: _json(path) for path in folder.glob("*/config.json")}
    compiled = any("neuron" in config for config in configs.values()) or any(folder.glob("*/model.neuron"))
    names = {name for name, entry in index.items() if isinstance(entry, list) and len(entry) == 2 and entry[1]}
    names = {name for name in names if name.isidentifier()} | configs.keys()
    names |= {path.name for path in folder.glob("controlnet*") if path.is_dir()}
    if compiled:  # the index is the source pipeline's, with one VAE and one entry for all ControlNets
        names |= {"vae_decoder"} if "vae" in names else set()
        names -= {"controlnet"} if any(name.startswith("controlnet_") for name in names) else set()
        names = set(filter(_NEURON_PARTS.fullmatch, names))
    parts, findings = [], []
    for name in sorted((name for name in names if not _WEIGHTLESS.search(name)), key=natural_order):
        path = folder / name
        files = [file.name for file in path.glob("*") if file.is_file()]
        present = "model.neuron" in files if compiled else any(map(shards.is_weights_file, files))
        section = configs.get(name, {}).get("neuron")
        parts.append(Part(name, path, present, (section if isinstance(section, dict) else {}) if compiled else None))
        found = diagnose(open_or_explain(path), None, options).findings if present else [_absent(name, compiled)]
        findings += [replace(finding, title=f"{name}: {finding.title}") for finding in found]
    if not parts:
        raise Refusal.of("not-a-checkpoint", f"{INDEX} names no part with weights")
    if compiled:
        mode = mode or neuron_plan.automatic_mode(configs)
        places = {part.name: neuron_plan.placement(part.name, part.neuron or {}, mode) for part in parts}
        parts = [replace(part, cores=places[part.name][0], batch_size=places[part.name][1]) for part in parts]
        findings += neuron_plan.findings({part.name: part.neuron or {} for part in parts}, mode)
    findings.sort(key=lambda finding: finding.severity != "error")
    return Pipeline(folder, parts, findings, mode if compiled else None)


def _absent(name: str, compiled: bool) -> Finding:
    effect = (
        "The stock loader leaves the part out without an error" if compiled else "The pipeline cannot run without it"
    )
    detail = f"{name} has no {'model.neuron' if compiled else 'weights file'}. {effect}. Export or fetch it again."
    return Finding("missing-submodel", "error", "Its weights are missing", detail, (name,))


def _json(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_bytes()))
    except (OSError, ValueError, TypeError, RecursionError) as error:
        raise Refusal.of("damaged", f"{path.parent.name}/{path.name} is not readable JSON", f"{error}.") from error
