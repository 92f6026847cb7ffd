"""From a path on disk to a Checkpoint."""

import json
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

from ..base.findings import BadRequest, Finding, Refusal
from ..base.limits import TENSORS, enforce
from ..base.progress import report
from ..core.blobs import File, stamp
from ..core.checkpoint import Checkpoint
from .archives import open_folder
from .damage import lost_names, with_finding, with_loss
from .registry import read_archive, read_source
from .shards import INDEX, SHARD
from .source import Source

# What each suffix leads a user, or a loader, to expect.
_EXPECTED = {".safetensors": ("safetensors",), ".pt": ("torch", "pickle"), ".pth": ("torch", "pickle")}
_LOADERS = {"safetensors": "safetensors.torch.load_file", "mindspore": "mindspore.load_checkpoint"}


def open_checkpoint(path: Path, label: str = "") -> Checkpoint:
    """Reads the index alone. Raises a Refusal, with findings, if nothing in it can be read."""
    report(label or f"Opening {path.name}")
    if not path.is_file() and not path.is_dir():
        raise BadRequest.of("bad-request", f"There is no file or folder {path}")
    files: list[Path] = []
    folder = path if path.is_dir() else path.parent
    if path.is_dir() or INDEX.fullmatch(path.name) or path.name == ".metadata":
        checkpoint = read_archive(open_folder(folder, files))
    else:
        files.append(path)
        source = Source(File(path), path.name, cache(lambda: open_folder(folder, files, recursive=False)))
        checkpoint = _with_name_checked(read_source(source), path)
    enforce(len(checkpoint.tensors), TENSORS, "tensors")
    if lost_names(checkpoint, "no-values"):
        detail = "They were saved from the meta device, so only their shapes were ever written."
        checkpoint = with_loss(checkpoint, "no-values", "Some tensors have no values", detail)
    return replace(_located(checkpoint, path, files), config=_config(folder / "config.json"))


def open_or_explain(path: Path) -> Checkpoint:
    """A file that cannot be read becomes an empty checkpoint whose findings say why."""
    try:
        return open_checkpoint(path)
    except BadRequest:
        raise
    except Refusal as refusal:
        return _located(Checkpoint("unknown", {}, refusal.findings), path, [path])


def _located(checkpoint: Checkpoint, path: Path, files: list[Path]) -> Checkpoint:
    unique = tuple(dict.fromkeys(files))
    return replace(checkpoint, path=path, files=unique, stamps=tuple(stamp(file.stat()) for file in unique))


def _with_name_checked(checkpoint: Checkpoint, path: Path) -> Checkpoint:
    if ((shard := SHARD.fullmatch(path.name)) and int(shard[3]) > 1) or path.suffix == ".distcp":
        detail = f"It holds only a part of the model. Open its folder, {path.absolute().parent}, for all of it."
        checkpoint = with_finding(
            checkpoint,
            Finding("lone-shard", "warning", "One shard of several", detail, open_instead=path.absolute().parent),
        )
    expected = _EXPECTED.get(path.suffix.lower(), ("",))
    if not checkpoint.format.startswith(expected) and (checkpoint.format in _LOADERS or expected == ("safetensors",)):
        loader = _LOADERS.get(checkpoint.format, "its own loader")
        title = f"Named {path.suffix}, but it is a {checkpoint.format} file"
        detail = f"Rename it and use {loader}, or export it in the format that you expected."
        checkpoint = with_finding(checkpoint, Finding("wrong-extension", "warning", title, detail))
    return checkpoint


def _config(path: Path) -> dict[str, Any] | None:
    """The config of a Hugging Face model; a file of that name that is anything else is not ours to judge."""
    try:
        config = json.loads(path.read_bytes())
    except (OSError, ValueError, RecursionError):
        return None
    return config if isinstance(config, dict) and config.keys() & {"model_type", "_class_name", "neuron"} else None
