"""Writes a checkpoint that has no errors left: streamed, proved, and then named."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..base.findings import BadRequest, Refusal
from ..base.frameworks import TORCH, Framework
from ..core.architecture import Architecture
from ..core.checkpoint import Checkpoint
from ..core.tensor import Tensor
from ..core.tree import StateDict, at, replaced
from ..probe.client import Probe
from .proof import UNPROVED, Proof, prove, prove_same_values
from .snippet import load_snippet
from .staging import Stage, staged
from .writers.registry import Writer, require_fit
from .writers.retagged import write_retagged
from .writers.tensor_stream import TensorStream


@dataclass(frozen=True)
class Destination:
    out: Path
    to: str | None = None
    shard_size: int | None = None
    overwrite: bool = False
    verify: bool = True
    protected: tuple[Path, ...] = ()  # other inputs, which must not be overwritten either


@dataclass(frozen=True)
class Export:
    files: list[Path]
    format: str
    proof: Proof
    untrained: dict[str, str]
    snippet: str
    notes: tuple[str, ...] = ()

    def to_json(self) -> dict[str, Any]:
        return {
            "files": [str(file) for file in self.files],
            "format": self.format,
            "proof": {"level": self.proof.level, "message": self.proof.text},
            "untrained": self.untrained,
            "snippet": self.snippet,
            "notes": list(self.notes),
        }


def export(
    checkpoint: Checkpoint, writer: Writer, where: Destination, target: Architecture | None, probe: Probe
) -> Export:
    tree, route = _with_versions(checkpoint, target), checkpoint.weights.route
    require_fit(writer, tree)
    framework = writer.framework or (target.framework if target and writer.name == "safetensors" else TORCH)
    untrained = checkpoint.untrained
    metadata = _metadata(checkpoint, framework, untrained)
    out = _shard_stem(where.out, writer) if where.shard_size else where.out
    beside = out if out.parent.exists() or out == where.out else where.out
    with staged(beside, (*checkpoint.files, *where.protected), where.overwrite) as stage:
        stream = TensorStream(tree, checkpoint.checksums)
        parts = _shards(tree, out, where.shard_size) if where.shard_size else {out: tree}
        for path, part in parts.items():
            with stage.open(path, writer.suffix) as file:
                writer.write(file, part, stream, metadata)
        written = list(stage.moves.values())
        proof = prove(written, writer.name, framework, stream, route, target, probe) if where.verify else UNPROVED
        if len(parts) > 1:
            stage.write(out.with_name(f"{out.name}.index.json"), _index(parts))
        _write_config(stage, checkpoint, out, where)
    has_moments = any(name.endswith(("exp_avg", "momentum_buffer")) or "moment" in name for name in checkpoint.tensors)
    notes = []
    if untrained and has_moments:
        notes.append("Optimizer state is for the old weights; start a new optimizer.")
    snippet = load_snippet(list(parts), writer, framework, route)
    return Export(list(stage.moves), writer.name, proof, untrained, snippet, tuple(notes))


def export_with_objects(checkpoint: Checkpoint, where: Destination) -> Export:
    if checkpoint.pickled is None:
        raise BadRequest.of("bad-request", f"--keep-objects is for one pickled file, not {checkpoint.format}")
    with staged(where.out, (*checkpoint.files, *where.protected), where.overwrite) as stage:
        TensorStream(None, checkpoint.checksums)  # verifies them
        with stage.open(where.out, ".pt") as file:
            write_retagged(file, checkpoint.pickled)
        proof = prove_same_values(stage.moves[where.out], checkpoint) if where.verify else UNPROVED
    path = repr(str(where.out.absolute()))
    load = {"torchscript": f"torch.jit.load({path})", "pickle": f'pickle.load(open({path}, "rb"))'}
    line = load.get(checkpoint.format, f"torch.load({path}, weights_only=False)")
    notes = ["Loading it runs the code that its pickle names. Do so only if you trust its source."]
    if any(key.startswith("module.") for key in checkpoint.weights.entries):
        notes.append("It is wrapped in DataParallel: on a CPU, call its .module.")
    snippet = f"import {line.partition('.')[0]}\nmodel = {line}"
    return Export(list(stage.moves), checkpoint.format, proof, {}, snippet, tuple(notes))


def _with_versions(checkpoint: Checkpoint, target: Architecture | None) -> Any:
    """Keys that fit the target are in its current layout, so its modules' versions apply."""
    state = at(checkpoint.tree, checkpoint.weights.route)
    if not target or not target.versions or not isinstance(state, dict):
        return checkpoint.tree
    versioned = StateDict(state)
    current = {path: {"version": version} for path, version in target.versions.items()}
    versioned.metadata = current | (getattr(state, "metadata", None) or {})
    return replaced(checkpoint.tree, checkpoint.weights.route, versioned)


def _metadata(checkpoint: Checkpoint, framework: Framework, untrained: dict[str, str]) -> dict[str, str]:
    own = checkpoint.metadata if checkpoint.format.startswith("safetensors") else {}
    kept = {
        key: value if isinstance(value, str) else json.dumps(value) for key, value in own.items() if key != "crc_num"
    }
    made_up = {"untrained": json.dumps(untrained)} if untrained else {}
    return kept | made_up | {"format": framework.safetensors_tag}


def _shard_stem(out: Path, writer: Writer) -> Path:
    """A name without a suffix is the folder for the shards."""
    usual = "pytorch_model.bin" if writer.framework is TORCH else f"model{writer.suffix}"
    return out / usual if out.is_dir() or not out.suffix else out


def _shards(state: dict[str, Any], out: Path, most: int) -> dict[Path, dict[str, Any]]:
    if not all(isinstance(value, Tensor) for value in state.values()):
        raise Refusal.of("unsupported-tensor", "Only dense tensors can be written as shards")
    shards: list[dict[str, Tensor]] = [{}]
    size = 0
    for name, tensor in state.items():
        if shards[-1] and size + tensor.data.size > most:
            shards.append({})
            size = 0
        shards[-1][name] = tensor
        size += tensor.data.size
    if len(shards) == 1:
        return {out: state}
    return {out.with_stem(f"{out.stem}-{n:05}-of-{len(shards):05}"): shard for n, shard in enumerate(shards, 1)}


def _index(parts: dict[Path, dict[str, Tensor]]) -> bytes:
    tensors = [tensor for part in parts.values() for tensor in part.values()]
    totals = {"total_size": sum(t.data.size for t in tensors), "total_parameters": sum(t.count for t in tensors)}
    places = {name: path.name for path, part in parts.items() for name in part}
    return json.dumps({"metadata": totals, "weight_map": places}, indent=2).encode()


def _write_config(stage: Stage, checkpoint: Checkpoint, out: Path, where: Destination) -> None:
    if checkpoint.config and (checkpoint.config_changes or out.parent == where.out):
        path = out.with_name("config.json")
        config = json.dumps({**checkpoint.config, **checkpoint.config_changes}, indent=2).encode()
        if not path.exists() or checkpoint.config_changes:  # one that is there already is the user's
            stage.write(out.with_name(f"{out.stem}.config.json") if path.exists() else path, config)
