"""Proves an export before it gets its name: by the stock loader where there is one, else by our own re-read."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from ..base.findings import Refusal, Topic, errors_in
from ..base.frameworks import Framework
from ..base.progress import report
from ..base.wording import counted
from ..core.architecture import Architecture
from ..core.checkpoint import Checkpoint
from ..core.checksums import crc32
from ..core.shape import Shape
from ..core.tensor import Tensor
from ..core.tree import Route
from ..formats.opening import open_checkpoint
from ..probe.client import Probe
from ..probe.runner import ProbeFailed
from .writers.registry import WRITERS
from .writers.tensor_stream import TensorStream

CODES = {
    "proof-failed": "The export did not load as it was written, so it was discarded.",
}


@dataclass(frozen=True)
class Proof:
    level: Literal["strict-load", "loader", "re-read", "none"]
    text: str
    checks: tuple[str, ...] = ()  # what more was shown, such as "from-pretrained" or "same-outputs"


UNPROVED = Proof("none", "Not proved: verification was switched off.")


def prove(
    files: Sequence[Path],
    form: str,
    framework: Framework,
    stream: TensorStream,
    weights: Route,
    target: Architecture | None,
    probe: Probe,
) -> Proof:
    import psutil

    loader = WRITERS[form].loader_for(framework)
    copies = [reopened(file) for file in files]
    if _layout(item for copy in copies for item in copy.tensors.items()) != _layout(stream.tensors):
        raise _disproved("Its tensors are not those that were written")
    if sum(copy.size for copy in copies) * loader.memory_factor > psutil.virtual_memory().available:
        return _reread(copies, stream, "Not proved by the framework: its loader would not fit in free memory.")
    report("Loading it with the real framework")
    request = {
        "files": [str(file) for file in files],
        "loader": {"name": loader.name, "imports": loader.imports, "call": loader.expression("path")},
        "framework": framework.name,
        "weights": weights,
    }
    try:
        result = probe.run("proving", request | {"target": target and target.build}, _timeout(copies, probe))
    except ProbeFailed as failure:
        if failure.absent:
            return _reread(copies, stream, f"Not proved by the framework: {failure.absent} is not installed.")
        raise _disproved(str(failure)[:1500]) from failure
    if sorted(map(tuple, result["tensors"])) != stream.written:
        raise _disproved(f"{result['loader']} returned other values than were written")
    text = f"Loaded by {result['loader']}; the values of {counted(len(stream.tensors), 'tensor')} came back unchanged."
    if target and result["strict"]:
        return Proof("strict-load", f"{text} A strict load into {target.name} succeeded.")
    why = result.get("note", "there is no model to build")
    return Proof("loader", f"{text} Keys were compared, with no strict load: {why}." if target else text)


def prove_same_values(file: Path, source: Checkpoint) -> Proof:
    """For a file that keeps its objects, and so must not be unpickled."""
    copy = reopened(file, Topic.OBJECTS, Topic.LOADER, Topic.PIECE)
    if any(tensor.device != "cpu" for tensor in copy.tensors.values()) or copy.has_finding(Topic.DEVICE):
        raise _disproved("Some device tags lie where they cannot be changed; export it as plain data")
    if [crc for _, crc in _crcs(copy)] != [crc for _, crc in _crcs(source)]:
        raise _disproved("Its tensors differ from the source's")
    return Proof("re-read", "Only our own re-read was done: loading objects would run their code. No tag is left.")


def reopened(file: Path, *tolerated: Topic) -> Checkpoint:
    try:
        copy = open_checkpoint(file, "Reading it back")
    except Refusal as refusal:
        raise _disproved(str(refusal)) from refusal
    if faults := [finding for finding in errors_in(copy.findings) if finding.topic not in tolerated]:
        raise _disproved(faults[0].title)
    return copy


def _layout(tensors: Iterable[tuple[str, Tensor]]) -> list[tuple[str, Shape]]:
    named = sorted((name, tensor.dtype.name, tensor.shape) for name, tensor in tensors)
    return [(dtype, shape) for _, dtype, shape in named]


def _timeout(copies: list[Checkpoint], probe: Probe) -> float:
    return 120 + probe.timeout + sum(copy.size for copy in copies) / 10e6


def _reread(copies: list[Checkpoint], stream: TensorStream, why: str) -> Proof:
    if sorted(entry for copy in copies for entry in _crcs(copy)) != stream.written:
        raise _disproved("It holds other values than were written")
    return Proof("re-read", f"{why} Only our own re-read was done, and every value came back unchanged.")


def _crcs(checkpoint: Checkpoint) -> list[tuple[str, int]]:
    crcs, done = [], 0
    for name, tensor in checkpoint.tensors.items():
        crc = 0
        for chunk in tensor.data.chunks():
            done += len(chunk)
            report("Reading it back", done, checkpoint.size)
            crc = crc32(chunk, crc)
        crcs.append((name, crc))
    return crcs


def _disproved(why: Any) -> Refusal:
    return Refusal.of("proof-failed", "The export did not pass its proof, so it was discarded", f"{why}.")
