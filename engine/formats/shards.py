"""Hugging Face model folders: one weights file, or shards with an index."""

import re
from dataclasses import replace
from typing import Any

from ..base.findings import Finding, Refusal, Topic
from ..base.wording import counted, short_list
from ..core.blobs import Absent
from ..core.checkpoint import Checkpoint
from ..core.dtypes import DTYPES
from ..core.tensor import Tensor
from ..core.tree import StateDict
from .damage import fixed_by_export, with_cut, with_finding, with_loss
from .merging import merged_findings
from .source import Archive, Open, member_source

SHARD = re.compile(r"(.+)-(\d{5})-of-(\d{5,6})((?:\.\w+)?\.(?:safetensors|bin|pth?|ckpt|gguf|msgpack|h5))")
INDEX = re.compile(r"(.+)\.(safetensors|bin|pth?|ckpt|msgpack|h5)\.index(\.\w+)?\.json")
# In the order in which the stock loaders prefer them.
SINGLE_FILES = [
    f"{stem}{variant}{suffix}"
    for variant in ("", ".fp16", ".bf16")
    for stems, suffix in (
        (("model", "diffusion_pytorch_model", "adapter_model"), ".safetensors"),
        (("pytorch_model", "diffusion_pytorch_model", "adapter_model"), ".bin"),
        (("model",), ".neuron"),
        (("flax_model",), ".msgpack"),
        (("tf_model",), ".h5"),
    )
    for stem in stems
]


def is_weights_file(name: str) -> bool:
    return bool(SHARD.fullmatch(name) or INDEX.fullmatch(name)) or name in SINGLE_FILES


def matches(archive: Archive) -> bool:
    return any(is_weights_file(name) for name in archive if "/" not in name)


def read(archive: Archive, open_source: Open) -> Checkpoint:
    top = sorted((name for name in archive if "/" not in name), key=lambda name: ("safetensors" not in name, len(name)))
    index = next((name for name in top if INDEX.fullmatch(name)), None)
    shard = next(filter(None, map(SHARD.fullmatch, top)), None)
    single = next((name for name in SINGLE_FILES if name in archive), None)
    # A folder may hold the model twice, and only one form may have been downloaded.
    if single and (not shard or (single.endswith(".safetensors") and not shard[4].endswith(".safetensors"))):
        return open_source(member_source(archive, single))
    listed, flaw = _weight_map(archive, index)
    present = [file for file in listed.values() if file in archive]
    if present:
        files = sorted(set(listed.values()))
    else:  # the index is absent or belongs to other files
        files = _numbered(shard) if shard else sorted(set(listed.values()))
    checkpoint = _joined(archive, open_source, files, listed, flaw)
    if single and single.rpartition(".")[2] == files[0].rpartition(".")[2]:
        detail = "from_pretrained prefers it and ignores the shards, which are what is read here. Remove the stale one."
        checkpoint = with_finding(checkpoint, Finding("stale-file", "warning", f"{single} lies beside shards", detail))
    return checkpoint


def _numbered(shard: re.Match[str]) -> list[str]:
    return [f"{shard[1]}-{number:05}-of-{shard[3]}{shard[4]}" for number in range(1, int(shard[3]) + 1)] or [shard[0]]


def _weight_map(archive: Archive, index: str | None) -> tuple[dict[str, str], str]:
    if not index:
        return {}, "There is no index."
    try:
        content = archive.json(index)
        listed = {key: file.replace("\\", "/").removeprefix("./") for key, file in content["weight_map"].items()}
    except (ValueError, KeyError, TypeError, AttributeError):
        return {}, f"{index} is not a readable index."
    if outside := sorted({file for file in listed.values() if re.search(r"^/|^\w:|(^|/)\.\.(/|$)", file)}):
        detail = f"It names {short_list(outside)}, which was not opened. Put the shards beside the index."
        raise Refusal.of("missing-shard", f"{index} points outside the model's folder", detail)
    return listed, "" if "metadata" in content else f'{index} lacks "metadata".'


def _joined(archive: Archive, open_source: Open, files: list[str], listed: dict[str, str], flaw: str) -> Checkpoint:
    if not files:
        raise Refusal.of("missing-shard", "The folder has an index and no shards", flaw)
    shards, broken = {}, {}
    for file in files:
        try:
            if file not in archive:
                raise Refusal.of("missing-shard", "missing")
            shards[file] = open_source(member_source(archive, file))
        except Refusal as refusal:
            broken[file] = refusal.findings[0]
    state = StateDict()
    found: dict[str, str] = {}
    for file, shard in shards.items():
        for key, value in (shard.tree if isinstance(shard.tree, dict) else {}).items():
            if key in found and listed.get(key) not in (file, found[key]):
                raise Refusal.of("damaged", f"{key} is in both {found[key]} and {file}", "No index says which counts.")
            if key not in found or listed[key] == file:
                state[key], found[key] = value, file
    lost = [key for key in listed if key not in state]
    placeholder: Any = Tensor(DTYPES["uint8"], (0,), Absent(0, "missing-shard"))  # an index gives no shapes
    state.update(dict.fromkeys(lost, placeholder))
    first = next(iter(shards.values()), Checkpoint("", {}))
    findings = merged_findings(f for shard in shards.values() for f in shard.findings_except(Topic.CUT))
    checkpoint = replace(first, format=f"{first.format} shards".strip(), tree=state, findings=findings, pickled=None)
    checkpoint = replace(checkpoint, ordered=False, checksums=tuple(c for s in shards.values() for c in s.checksums))
    short = [file for file, shard in shards.items() if shard.has_finding(Topic.CUT)]
    checkpoint = with_cut(checkpoint, bool(short), f"Short: {short_list(short, 10)}.")
    if broken or lost:
        title = f"{counted(len(broken), 'shard')} cannot be read" if broken else "The shards lack indexed tensors"
        detail = short_list([f"{file} ({finding.title})" for file, finding in broken.items()], 10)
        checkpoint = with_loss(checkpoint, "missing-shard", title, detail and f"{detail}.", "FileNotFoundError")
    wrong = [key for key, file in found.items() if listed.get(key) != file]
    if (flaw or wrong) and first.format != "gguf":
        detail = flaw or f"It misplaces or omits {counted(len(wrong), 'tensor')} ({short_list(wrong)})."
        fault = fixed_by_export("bad-index", "The index does not describe the shards", detail, "Rebuild the index")
        checkpoint = with_finding(checkpoint, fault)
    return checkpoint
