"""Holds the weights as they are about to be written, to one file or to several."""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, BinaryIO

from ..base.findings import Finding, Refusal, errors_in
from ..base.frameworks import TORCH, Framework
from ..base.frozen import frozen
from ..core.architecture import Architecture
from ..core.checkpoint import Checkpoint
from ..core.tensor import Tensor
from ..core.tree import Route, StateDict, at, replaced, walk
from ..probe.client import Probe
from ..stats.inspection import ValueInspection
from .proof import Proof, prove
from .reserving import reserve
from .writers.registry import Writer, require_fit
from .writers.tensor_stream import TensorStream

BOOKKEEPING = ("format", "crc_num")  # entries of the metadata that hold for one file alone


class InspectedStream(TensorStream):
    """Shows each chunk to an inspection on its way to the writer, so that the values are read only once."""

    def __init__(self, tree: Any, checkpoint: Checkpoint) -> None:
        super().__init__(tree, checkpoint.checksums)
        self.inspection = ValueInspection(checkpoint)

    def chunks(self, tensor: Tensor) -> Iterator[bytes]:
        for chunk in super().chunks(tensor):
            self.inspection.look_at(tensor, chunk)
            yield chunk


@frozen()
class Payload:
    tree: Any
    route: Route  # to the weights in it
    writer: Writer
    framework: Framework
    metadata: dict[str, str]
    stream: InspectedStream

    def write(self, file: BinaryIO, part: Any) -> None:
        """Writes `part`, which is the tree or one shard of it. Refuses if its values turn out to be ruined."""
        blobs = {tensor.data for _, tensor in walk(part)}  # tied tensors may be written once
        reserve(file, sum(blob.size for blob in blobs))
        self.writer.write(file, part, self.stream, self.metadata)
        if errors_in(findings := self.findings):
            raise Refusal(findings)

    @property
    def findings(self) -> tuple[Finding, ...]:
        """Gives the findings about the values that were written so far."""
        return self.stream.inspection.findings()

    def prove(self, files: Sequence[Path], target: Architecture | None, probe: Probe) -> Proof:
        return prove(files, self.writer.name, self.framework, self.stream, self.route, target, probe)


def payload_of(checkpoint: Checkpoint, writer: Writer, target: Architecture | None) -> Payload:
    tree = _with_versions(checkpoint, target)
    require_fit(writer, tree)
    framework = writer.framework or (target.framework if target and writer.name == "safetensors" else TORCH)
    metadata = _metadata(checkpoint, framework)
    return Payload(tree, checkpoint.weights.route, writer, framework, metadata, InspectedStream(tree, checkpoint))


def _with_versions(checkpoint: Checkpoint, target: Architecture | None) -> Any:
    """Gives the state dict the versions of the target's modules, since keys that fit it are in its current layout."""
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
