"""The weights as they are about to be written, to one file or to several."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

from ..base.frameworks import TORCH, Framework
from ..core.architecture import Architecture
from ..core.checkpoint import Checkpoint
from ..core.tree import Route, StateDict, at, replaced, walk
from ..probe.client import Probe
from .proof import Proof, prove
from .reserving import reserve
from .writers.registry import Writer, require_fit
from .writers.tensor_stream import TensorStream

BOOKKEEPING = ("format", "crc_num")  # entries of the metadata that hold for one file alone


@dataclass(frozen=True)
class Payload:
    tree: Any
    route: Route  # to the weights in it
    writer: Writer
    framework: Framework
    metadata: dict[str, str]
    stream: TensorStream

    def write(self, file: BinaryIO, part: Any) -> None:
        """`part` is the tree, or one shard of it."""
        blobs = {tensor.data for _, tensor in walk(part)}  # tied tensors may be written once
        reserve(file, sum(blob.size for blob in blobs))
        self.writer.write(file, part, self.stream, self.metadata)

    def prove(self, files: Sequence[Path], target: Architecture | None, probe: Probe) -> Proof:
        return prove(files, self.writer.name, self.framework, self.stream, self.route, target, probe)


def payload_of(checkpoint: Checkpoint, writer: Writer, target: Architecture | None) -> Payload:
    tree = _with_versions(checkpoint, target)
    require_fit(writer, tree)
    framework = writer.framework or (target.framework if target and writer.name == "safetensors" else TORCH)
    metadata = _metadata(checkpoint, framework)
    return Payload(
        tree, checkpoint.weights.route, writer, framework, metadata, TensorStream(tree, checkpoint.checksums)
    )


def _with_versions(checkpoint: Checkpoint, target: Architecture | None) -> Any:
    """Keys that fit the target are in its current layout, so its modules' versions apply."""
    state = at(checkpoint.tree, checkpoint.weights.route)
    if not target or not target.versions or not isinstance(state, dict):
        return checkpoint.tree
    versioned = StateDict(state)
    current = {path: {"version": version} for path, version in target.versions.items()}
    versioned.metadata = current | (getattr(state, "metadata", None) or {})
    return replaced(checkpoint.tree, checkpoint.weights.route, versioned)


def _metadata(checkpoint: Checkpoint, framework: Framework) -> dict[str, str]:
    own = checkpoint.metadata if checkpoint.format.startswith("safetensors") else {}
    kept = {
        key: value if isinstance(value, str) else json.dumps(value)
        for key, value in own.items()
        if key not in BOOKKEEPING
    }
    untrained = checkpoint.untrained
    made_up = {"untrained": json.dumps(untrained)} if untrained else {}
    given = {key: value for key, value in checkpoint.metadata_changes.items() if value}
    return kept | given | made_up | {"format": framework.safetensors_tag}
