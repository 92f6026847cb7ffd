"""Reads a diffusers or optimum-neuron folder as its parts, and diagnoses each."""

import json
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from ..base.findings import Finding, Refusal
from ..base.frozen import frozen
from ..base.lazy_pattern import lazy_pattern
from ..checks.context import CheckContext, Options
from ..checks.diagnosis import diagnose
from ..checks.file import companions, neuron_plan, private_text
from ..core.checkpoint import Checkpoint
from ..core.names import natural_order
from ..formats.model_folder.weight_files import is_weights_file
from ..formats.opening import open_loose_files, open_or_explain
from ..probe.client import Probe
from ..targets.library_facts import with_library
from .fixing.values import with_value_findings
from .own_target import with_own_targets
from .revision import Revision

CODES = {
    "missing-submodel": "A part of a pipeline has no weights file.",
}
INDEX = "model_index.json"
_WEIGHTLESS = lazy_pattern("tokenizer|scheduler|extractor|processor|guider", re.I)
_NEURON_PARTS = lazy_pattern(r"text_encoder(_\d)?|unet|transformer|vae_(en|de)coder|image_encoder|controlnet.*")


@frozen()
class Part:
    name: str
    path: Path
    present: bool
    neuron: dict[str, Any] | None
    cores: int | None = None
    batch_size: int | None = None  # the one that must be fed to it, unless batching is dynamic

    def to_json(self) -> dict[str, Any]:
        return vars(self) | {"path": str(self.path)}


@frozen()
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
    return (path / INDEX).is_file() or bool(_numbered_modules(path))


def is_compiled(folder: Path) -> bool:
    """Says whether the folder is a pipeline that optimum-neuron has compiled."""
    if not (folder / INDEX).is_file():
        return False
    return any(folder.glob("*/model.neuron")) or any("neuron" in config for config in _configs(folder).values())


def examine_pipeline(folder: Path, options: Options, mode: str | None = None, probe: Probe | None = None) -> Pipeline:
    """Diagnoses each part against its own config. `mode` is a compiled pipeline's data parallel mode."""
    parts = parts_of(folder)
    findings = missing_part_findings(folder, parts)
    for name, revision in open_parts(parts, probe or Probe()).items():
        diagnosis = diagnose(revision.source, revision.target, options)
        findings += in_part(name, with_value_findings(diagnosis, revision.source).findings)
    loose = open_loose_files(folder, [part.name for part in parts])
    findings += loose_findings(loose, options)
    if is_compiled(folder):
        mode = neuron_plan.mode_in_effect(_configs(folder), mode)
        places = {part.name: neuron_plan.placement(part.name, part.neuron or {}, mode) for part in parts}
        parts = [replace(part, cores=places[part.name][0], batch_size=places[part.name][1]) for part in parts]
        findings += neuron_plan.findings({part.name: part.neuron or {} for part in parts}, mode)
    else:
        mode = None
    findings.sort(key=lambda finding: finding.severity != "error")
    return Pipeline(folder, parts, findings, mode)


def parts_of(folder: Path) -> list[Part]:
    """Returns the pipeline's parts that have weights, or should have them."""
    if not (folder / INDEX).is_file():
        return [Part(path.name, path, True, None) for path in _numbered_modules(folder)]
    configs, compiled = _configs(folder), is_compiled(folder)
    names = {name for name in _components(folder) | configs.keys() if not name.startswith("checkpoint")}
    names |= {path.name for path in folder.glob("controlnet*") if path.is_dir()}
    if compiled:  # the index is the source pipeline's, with one VAE and one entry for all ControlNets
        if "vae" in names:
            names.add("vae_decoder")
        if any(name.startswith("controlnet_") for name in names):
            names.discard("controlnet")
        names = set(filter(_NEURON_PARTS.fullmatch, names))
    parts = []
    for name in sorted(names, key=natural_order):
        if _WEIGHTLESS.search(name):
            continue
        path = folder / name
        if compiled:
            section = configs.get(name, {}).get("neuron")
            parts.append(
                Part(name, path, (path / "model.neuron").is_file(), section if isinstance(section, dict) else {})
            )
        else:
            parts.append(Part(name, path, _has_weights(path), None))
    if not parts:
        raise Refusal.of("not-a-checkpoint", f"{INDEX} names no part with weights")
    return parts


def open_parts(parts: Iterable[Part], probe: Probe) -> dict[str, Revision]:
    """Opens each pipeline part that has weights, with its config's model as the target."""
    revisions = {part.name: Revision(with_library(open_or_explain(part.path), probe)) for part in parts if part.present}
    return dict(zip(revisions, with_own_targets(list(revisions.values()), probe), strict=True))


def loose_findings(loose: Checkpoint, options: Options) -> list[Finding]:
    """Checks the files that belong to no part with weights."""
    context = CheckContext(loose, None, options, [])
    return [*companions.check(context), *private_text.check(context)]


def in_part(name: str, findings: Iterable[Finding]) -> list[Finding]:
    """Marks the findings as being about one part of a pipeline."""
    return [replace(finding, part=name) for finding in findings]


def missing_part_findings(folder: Path, parts: Sequence[Part]) -> list[Finding]:
    findings = []
    for part in parts:
        if not part.present:
            findings += in_part(part.name, [_absent(part.name, compiled=part.neuron is not None)])
    if (folder / INDEX).is_file() and all(part.neuron is None for part in parts):
        for name in sorted(filter(_WEIGHTLESS.search, _components(folder))):
            if not (folder / name).is_dir():
                detail = f"{INDEX} names it, and the pipeline cannot load without it. Fetch it again."
                title = "Its folder is missing"
                findings.append(Finding("missing-submodel", "error", title, detail, (name,), part=name))
    return findings


def _components(folder: Path) -> set[str]:
    """Returns the parts that the index names. It gives two nulls for a part that the pipeline goes without."""
    entries = _json(folder / INDEX).items()
    pairs = {name: entry for name, entry in entries if isinstance(entry, list) and len(entry) == 2}
    return {
        name for name, (_, kind) in pairs.items() if isinstance(kind, str) and name.isidentifier() and name[0] != "_"
    }


def _configs(folder: Path) -> dict[str, dict[str, Any]]:
    """Returns each part's config. An unreadable one is empty here, since its part's diagnosis reports it."""
    configs: dict[str, dict[str, Any]] = {}
    for path in folder.glob("*/config.json"):
        configs[path.parent.name] = {}
        with suppress(Refusal):
            configs[path.parent.name] = _json(path)
    return configs


def _numbered_modules(folder: Path) -> list[Path]:
    """Returns the subfolders, such as 0_Transformer, in which older sentence-transformers folders keep models."""
    if not (folder / "modules.json").is_file() or _has_weights(folder):
        return []
    return sorted(path for path in folder.glob("[0-9]*_*") if _has_weights(path))


def _has_weights(folder: Path) -> bool:
    return any(is_weights_file(file.name) and file.is_file() for file in folder.glob("*"))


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
