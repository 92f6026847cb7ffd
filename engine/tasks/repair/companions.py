"""Gives a model's folder its own target, and decides what becomes of its config and its other files."""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ...base.findings import BadRequest
from ...base.paths import is_same_path
from ...checks.context import Options
from ...checks.diagnosis import diagnose
from ...checks.shapes.positions import CONFIG_KEYS as POSITION_KEYS
from ...core.architecture import Architecture
from ...core.blobs import Memory
from ...core.checkpoint import Checkpoint
from ...core.configs import config_size, config_text, with_changes, with_dtype
from ...core.lineage import LeftOut
from ...core.package import PEFT, Companion, Library, Package, Role, class_named, library_of
from ...edits.keys import Drop
from ...edits.redact import files_without_secrets
from ...export.hub_cache import require_outside_cache
from ...formats.model_folder.companions import QUANTIZER_FILES, main_dtype
from ...formats.opening import open_or_explain
from ...formats.source import small
from ...groups.adapters.config import is_pefts_file
from ...groups.adapters.keys import is_adapter
from ...probe.client import Probe
from ...targets.own import corrected_sizes, fits, own_target
from ..own_target import with_own_target, with_target_or_reason
from ..revision import Revision

if TYPE_CHECKING:  # A diagnosis needs none of the export's modules.
    from ...export.destination import Destination
    from ..fixing.fixes import Repair

_QUANTIZER_FILES = (*QUANTIZER_FILES, "hf_quant_config.json")
OWN_CHECKPOINT = "It is a checkpoint of its own"
ONE_FILE = "Only the export of a model folder has a place for it"
OTHER_FORM = "It is the source's model in another variant or format, without the changes"


def for_destination(revision: Revision, options: Options, where: Destination, probe: Probe) -> Revision:
    """Returns the revision with the target that an export to this place must meet."""
    require_outside_cache(where.out)
    if where.is_folder:
        require_other_folder(where.out, revision.source.path)
        revision = _with_adapters_folder(revision)
        return revision if revision.target else with_target_or_reason(revision, own_target(revision.source, probe))
    if revision.target and not _is_own(revision.target):
        return revision
    # One file has no config to disagree with. The folder's only serves where its fixes make the weights fit.
    plain = replace(revision, target=None)
    if revision.edits or not revision.source.package:
        return plain
    target = with_own_target(revision, probe).target
    if not target or fits(target, revision.source):
        return plain
    trial = diagnose(revision.source, target, replace(options, dtype=None, as_folder=False))
    return plain if trial.blocking else replace(revision, target=target)


def _with_adapters_folder(revision: Revision) -> Revision:
    """Gives an adapter that was opened by its file's name the tokenizer and the other files that lie beside it."""
    source, target = revision.source, revision.target
    if source.package or not is_pefts_file(source) or not (target and target.source):
        return revision
    package = open_or_explain(source.path.parent).package
    if not package or package.library is not PEFT or is_adapter(target.slots):
        return revision
    return replace(revision, source=replace(source, package=package))


def require_other_folder(out: Path, source: Path) -> None:
    """Refuses the source's own folder, where new files could shadow its own even if no name is taken twice."""
    if is_same_path(out, source):
        raise BadRequest.of(
            "cannot-write", f"{out} is one of the inputs", "They are never changed; choose another name."
        )


def _is_own(target: Architecture) -> bool:
    return bool(target.pretrained and target.pretrained.is_own)


def attach_companion_files(result: Repair, target: Architecture | None, probe: Probe) -> Repair:
    """Returns the repair with the config and the other files to write. It names each other file in `left_out`."""
    fixed, options = result.fixed, result.diagnosis.options
    source = fixed.package or Package()
    # A merged model has its base's config already, with what the merge changed, or has outgrown that config.
    is_base = bool(target and target.source and target.source.path == fixed.merged_base)
    if fixed.merged_base and (fixed.config or (is_base and not is_adapter(fixed.weights.entries))):
        target = None
    left_out = dict.fromkeys(source.subfolders, OWN_CHECKPOINT)
    if not options.as_folder:
        left_out |= dict.fromkeys(source.companions, ONE_FILE)
        return _add_left_out(result, left_out)
    library, config = _config(fixed, target, options, probe)
    if config and (copies := [key for key in fixed.tied_copies if key in fixed.weights.entries]):
        fixed = Drop(copies).apply(fixed)
    companions = _from_target(target, library) if library is not source.library or not source.config else {}
    for name, companion in source.companions.items():
        if reason := _why_left_out(name, companion, fixed, library, config):
            left_out[name] = reason
        else:
            companions[name] = companion
    if config and (library is not source.library or config != source.config):
        companions.pop(library.config_file, None)  # It is written anew.
    if "tokenizer_config.json" in companions:
        companions["tokenizer_config.json"] = _with_length(companions["tokenizer_config.json"], source.config, config)
    package = replace(source, library=library, config=config, companions=companions, subfolders=())
    return _add_left_out(replace(result, fixed=replace(fixed, package=package)), left_out)


def _add_left_out(result: Repair, reasons: Mapping[str, str]) -> Repair:
    files = [LeftOut(name, reason) for name, reason in reasons.items()]
    return replace(result, left_out=(*result.left_out, *files))


def _config(
    fixed: Checkpoint, target: Architecture | None, options: Options, probe: Probe
) -> tuple[Library, dict[str, Any]]:
    """Returns the library and the config that describe the fixed weights. The config is empty if none does."""
    source = fixed.package or Package()
    if fixed.adapter_config and (source.library is PEFT or is_adapter(fixed.weights.entries)):
        return PEFT, dict(fixed.adapter_config)
    rules = target.pretrained if target else None
    if rules and rules.library is PEFT:
        return PEFT, dict(rules.config)
    is_other = bool(rules and not rules.is_own)
    config = dict(rules.config if rules else fixed.config or {})
    if not config:
        return (Package().library if source.library is PEFT else source.library), {}
    if is_other and fixed.config and "quantization_config" in fixed.config:  # The weights are still quantized.
        config.setdefault("quantization_config", fixed.config["quantization_config"])
    config = with_changes(config, {**fixed.config_changes, "transformers_weights": None})
    # The layers that a cast spares may be the larger part of a small model.
    dtype = options.dtype if options.dtype in ("float16", "bfloat16") else main_dtype(fixed)
    if dtype and (is_other or options.dtype or dtype != source.dtype):
        config = with_dtype(config, dtype)
    if target and not rules:
        config = _still_true(config, fixed, probe)
    return (library_of(config) if config else source.library), config


def _still_true(config: dict[str, Any], fixed: Checkpoint, probe: Probe) -> dict[str, Any]:
    """Returns the source's config with any new sizes, or nothing if the repaired weights are another model's."""
    library = library_of(config)
    package = Package(library, config, (f"{library.safetensors_stem}.safetensors",))
    described = replace(fixed, package=package, config_changes={})
    own = own_target(described, probe)
    if not isinstance(own, Architecture) or fits(own, described):
        return config
    changes = corrected_sizes(own, described)
    if changes and fits(own, replace(described, config_changes=changes)):
        return with_changes(config, changes)
    return {}


def _with_length(tokenizer: Companion, old: Mapping[str, Any], new: Mapping[str, Any]) -> Companion:
    """Updates a tokenizer's length, since it would go on cutting its input at the old number of positions."""
    name = next((name for name in POSITION_KEYS if config_size(old, name) and config_size(new, name)), None)
    if not name or old[name] == new[name] or tokenizer.fault:
        return tokenizer
    settings = json.loads(small(tokenizer.blob))
    length = config_size(settings, "model_max_length")
    if length is None or old[name] - length not in (0, 2):  # RoBERTa counts two reserved rows.
        return tokenizer
    settings["model_max_length"] = length + new[name] - old[name]
    return replace(tokenizer, blob=Memory(config_text(settings)))


def _from_target(target: Architecture | None, library: Library) -> dict[str, Companion]:
    """Returns the tokenizer and the like of the folder that bare weights were fitted to."""
    package = target.pretrained.package if target and target.pretrained else None
    if not package or package.library is not library:
        return {}
    private = files_without_secrets(package)  # The target's own training script may hold a token.
    names = [name for name in package.named(Role.SUPPORT) if name != PEFT.config_file and name not in private]
    return {name: package.companions[name] for name in names if not package.companions[name].fault}


def _why_left_out(name: str, companion: Companion, fixed: Checkpoint, library: Library, config: dict[str, Any]) -> str:
    source = fixed.package or Package()
    is_adapters = name == PEFT.config_file or name.startswith(f"{PEFT.safetensors_stem}.")
    if companion.role is Role.VARIANT:
        return OTHER_FORM
    if is_adapters and library is not PEFT and (source.library is PEFT or not fixed.adapter_config):
        return "The export is no adapter, and from_pretrained would apply one on top of it"
    if companion.role is Role.CONFIG and not config and (source.config or companion.fault):
        return "It does not describe the exported weights"
    if name in _QUANTIZER_FILES and "quantization_config" in fixed.config_changes:
        return "The weights are no longer quantized"
    is_other_class = bool(source.config) and class_named(config) != class_named(source.config)
    if companion.role is Role.TRAINING and (library is not source.library or is_other_class):
        return "It is the training state of another model"
    return ""
