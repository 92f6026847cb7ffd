"""Describes the source, its adapters and the export for the child process, which has their library load them."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from ...base.frameworks import TORCH
from ...core.checkpoint import Checkpoint
from ...core.package import DIFFUSERS, PEFT, Package, library_of
from ...edits.adapter import MergePlan
from ...export.writers.registry import WRITERS, Writer
from ...groups.adapters.config import METADATA_KEY, is_pefts_file

Side = dict[str, Any]


class NoReading(Exception):
    """The library cannot read the source. The message is a clause that says why."""


def class_to_load(checkpoint: Checkpoint, config: Mapping[str, Any]) -> str:
    """Returns the class that a config names, or else the bare model of its type."""
    name = replace(checkpoint.package or Package(), config=config).loading_class(checkpoint.weights.entries)
    if not name and "model_type" not in config:
        raise NoReading("no config names the model")
    return name or "AutoModel"


def source_side(source: Checkpoint, model_class: str = "") -> Side:
    """Returns how to load a checkpoint as it lies on the disk, with its own config."""
    config = source.config or {}
    package = source.package or Package()
    name = model_class or class_to_load(source, config)
    # from_pretrained would also apply an adapter that lies in the folder, and would pass over a variant's files.
    is_plain_folder = source.path.is_dir() and not package.variant and not source.adapter_config
    folder = source.path if is_plain_folder and source.package else None
    return _side(config, name, folder, _weight_files(source), _stock_writer(source), source.weights.route)


def adapter_side(adapter: Checkpoint, plan: MergePlan, strength: float) -> Side:
    """Returns how to load an adapter: by PEFT if it has PEFT's config, and otherwise by diffusers."""
    files, writer = _weight_files(adapter), _stock_writer(adapter)
    if is_pefts_file(adapter):
        return _side(adapter.adapter_config or {}, "", None, files, writer, ()) | {"strength": strength}
    if library_of(plan.base.config or {}) is not DIFFUSERS or writer.name != "safetensors":
        raise NoReading(f"the adapter is not saved as PEFT saves one, with its {PEFT.config_file}")
    scales = plan.merge.scales
    # diffusers reads alpha from the file alone, and takes the rank if it finds none.
    if any(scale != 1 and "alpha" not in layer.keys for layer, scale in scales.items()):
        if METADATA_KEY not in adapter.metadata:
            raise NoReading("diffusers would take another alpha than the merge did")
    details = {"strength": strength, "component": next(iter(scales)).component, "layers": len(scales)}
    return _side({}, "", None, files, writer, ()) | details


def export_side(
    fixed: Checkpoint, config: Mapping[str, Any], name: str, files: Sequence[Path], folder: Path | None, writer: Writer
) -> Side:
    has_adapter = fixed.package is not None and PEFT.config_file in fixed.package.companions
    is_plain_folder = bool(fixed.package and fixed.package.config) and not has_adapter
    return _side(config, name, folder if is_plain_folder else None, files, writer, fixed.weights.route)


def _side(
    config: Mapping[str, Any],
    name: str,
    folder: Path | None,
    files: Sequence[Path],
    writer: Writer,
    route: Sequence[Any],
) -> Side:
    loader = writer.loader_for(TORCH)
    return {
        "library": library_of(config).name,
        "name": name,
        "config": dict(config),
        "folder": folder and str(folder.absolute()),
        "files": [str(file.absolute()) for file in files],
        "loader": {"name": loader.name, "imports": loader.imports, "call": loader.expression("path")},
        "route": list(route),
    }


def _weight_files(checkpoint: Checkpoint) -> list[Path]:
    if checkpoint.package and checkpoint.path.is_dir():
        return [checkpoint.path / name for name in checkpoint.package.weights if not name.endswith(".json")]
    return [file for file in checkpoint.files if file.suffix != ".json"]


def _stock_writer(checkpoint: Checkpoint) -> Writer:
    """Returns the writer whose stock loader reads this checkpoint's files as plain data."""
    for name in ("safetensors", "torch"):
        if checkpoint.format.startswith(name):
            return WRITERS[name]
    raise NoReading(f"the library does not read the format {checkpoint.format}")
