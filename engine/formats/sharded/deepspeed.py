"""Reads DeepSpeed's checkpoints. Under ZeRO, the float32 weights are gathered from the ranks' optimizer files."""

import math
import re
from collections.abc import Iterator
from typing import Any

from ...base.findings import Refusal, Topic
from ...core.blobs import Joined
from ...core.checkpoint import Checkpoint
from ...core.names import natural_order
from ...core.tensor import Tensor
from ...core.tree import StateDict
from ..containers.members import with_left_out
from ..damage import not_a_checkpoint
from ..joined_files import merged_findings
from ..reader import FolderReader, Format
from ..source import Archive, Open, member_source, small

FORMAT = Format("deepspeed-zero", "DeepSpeed ZeRO")
OPTIMIZER, MODEL = "_optim_states.pt", "_model_states.pt"
EXPERT = re.compile(r"(?:layer_(\d+)_)?expert_(\d+)_mp_rank_\d+_model_states\.pt")


def _step(archive: Archive) -> Archive:
    return archive.under(small(archive["latest"]).decode("utf-8-sig").strip()) if "latest" in archive else archive


def _files(folder: Archive, suffix: str) -> list[str]:
    return sorted((name for name in folder if name.endswith(suffix) and "/" not in name), key=natural_order)


def matches(archive: Archive) -> bool:
    return any(name.endswith(MODEL) for name in archive) and bool(_files(_step(archive), MODEL))


def read(archive: Archive, open_source: Open) -> Checkpoint:
    folder = _step(archive)
    names = [*_files(folder, MODEL), *_files(folder, OPTIMIZER)]
    if any("mp_rank_" in name and "mp_rank_00" not in name for name in names):
        raise not_a_checkpoint("This is a model-parallel DeepSpeed checkpoint", "Only its own code can join it.")
    files = {name: open_source(member_source(folder, name)) for name in names}
    for name, file in files.items():
        if file.has_finding(Topic.CUT) or any(tensor.is_absent for tensor in file.tensors.values()):
            raise Refusal.of("missing-shard", f"{name} is cut short", "Every rank holds a part of the weights.")
    experts = [name for name in names if EXPERT.fullmatch(name)]
    models = [files[name].tree for name in _files(folder, MODEL) if name not in experts]
    if not models:
        raise Refusal.of("missing-shard", f"mp_rank_00{MODEL} is missing", "It holds all the layers but the experts.")
    if models[0].get("module") is None:
        raise not_a_checkpoint("This is a pipeline-parallel DeepSpeed checkpoint", "Only its own code can join it.")
    state = StateDict(models[0]["module"])
    if experts or models[0].get("num_experts"):
        # The optimizer's copy of the experts is split by a grouping that no file records, so it is not used.
        _require_all_experts(models[0], experts)
        for name in experts:
            state |= files[name].tree
    elif _files(folder, OPTIMIZER) or any("zero_pp_rank" in name for name in names):
        # Below stage 3 the model file has every weight too, though in training precision.
        ranks = [files[name].tree["optimizer_state_dict"] for name in _files(folder, OPTIMIZER)]
        state |= _gathered(models, ranks)
    for name, source in dict(models[0].get("shared_params") or {}).items():
        if source in state:  # ties are listed even between frozen parameters that the save left out
            state[name] = state[source]
    findings = merged_findings(f for file in files.values() for f in file.findings if f.topic is Topic.CODE)
    metadata = {key: models[0].get(key) for key in ("ds_version", "global_steps", "dp_world_size")}
    checkpoint = Checkpoint(FORMAT.name, state, findings, metadata=metadata, ordered=True)
    return with_left_out(checkpoint, names, "Only the weights are taken from it, and none of its training state")


def _require_all_experts(model: dict[str, Any], files: list[str]) -> None:
    """Refuses if an expert's file is missing. The model's file gives the number of experts in each layer."""
    if model.get("ds_autoep_layers"):
        raise not_a_checkpoint("DeepSpeed's AutoEP checkpoints are not read", "Join it with DeepSpeed's own tools.")
    counts = model["num_experts"] if isinstance(model["num_experts"], list) else [model["num_experts"]]
    found = {(int(match[1] or 0), int(match[2])) for match in map(EXPERT.fullmatch, files) if match}
    is_by_layer = any(name.startswith("layer_") for name in files)
    expected = sum(counts) if is_by_layer else max(counts)
    if len(found) < expected:
        title = f"The model has {expected} expert files, and {len(found)} are here"
        raise Refusal.of("missing-shard", title, "Each holds the weights of one expert, so all files are needed.")


def _gathered(models: list[Any], ranks: list[Any]) -> Iterator[tuple[str, Tensor]]:
    count = ranks[0]["partition_count"] if ranks else models[0].get("dp_world_size")
    count = max(count) if isinstance(count, list) else count
    stage = ranks[0].get("zero_stage", 1) if ranks else 3
    if count != len(ranks) or (stage == 3 and len(models) != count and models[0].get("frozen_param_shapes")):
        title = f"It was saved by {count} ranks, and {len(ranks)} *{OPTIMIZER} files are here"
        raise Refusal.of("missing-shard", title, "Every rank holds a part of the weights, so all files are needed.")
    for name, shape in (models[0].get("frozen_param_shapes") or {}).items():
        parts = [model["frozen_param_fragments"][name] for model in (models if stage == 3 else models[:1])]
        yield name, _cut(parts, 0, shape)
    if stage == 3:  # each rank has a slice of every parameter in turn
        flat = [_joined(rank["fp32_flat_groups"]) for rank in ranks]
        offset = 0
        for name, shape in (item for group in models[0]["param_shapes"] for item in group.items()):
            share = -(-math.prod(shape) // count)
            yield name, _cut([_cut([whole], offset, (share,)) for whole in flat], 0, shape)
            offset += share
        return
    for index, group in enumerate(models[0]["param_shapes"]):  # each rank has one run of each group
        whole = _joined([rank["single_partition_of_fp32_groups"][index] for rank in ranks])
        offset = 0
        for name, shape in group.items():
            yield name, _cut([whole], offset, shape)
            offset += math.prod(shape)
        if whole.count - offset > 2 * count:  # more than padding is left over
            raise ValueError("its partitions do not fit its parameter shapes")


def _joined(parts: list[Tensor]) -> Tensor:
    checksums = tuple(checksum for part in parts for checksum in part.checksums)
    data = Joined([part.data for part in parts])
    return Tensor(parts[0].dtype, (sum(part.count for part in parts),), data, checksums=checksums)


def _cut(parts: list[Tensor], offset: int, shape: Any) -> Tensor:
    whole = parts[0] if len(parts) == 1 else _joined(parts)
    data = whole.data.part(offset * whole.dtype.size, math.prod(shape) * whole.dtype.size)
    return Tensor(whole.dtype, tuple(shape), data, checksums=whole.checksums)


READER = FolderReader(matches, read, formats=(FORMAT,))
