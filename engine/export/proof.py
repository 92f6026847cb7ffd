"""Proves an export before it gets its name: with the framework's loader if possible, and else by reading it again."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, Literal, NamedTuple

from ..base.findings import Refusal, Topic, errors_in
from ..base.frameworks import Framework
from ..base.frozen import frozen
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
from .snippets.snippet import Snippet
from .writers.registry import WRITERS
from .writers.tensor_stream import TensorStream

CODES = {
    "proof-failed": "The export did not load as it was written, so it was discarded.",
}


class Claim(NamedTuple):
    """One thing that the proof has shown, or could not show."""

    title: str
    detail: str
    confirmed: bool = True


@frozen()
class Proof:
    level: Literal["strict-load", "loader", "re-read", "none"]
    text: str
    checks: tuple[str, ...] = ()  # These name what more was shown, such as "from-pretrained" or "same-outputs".
    claims: tuple[Claim, ...] = ()  # These say the same as `text`, one row each.
    snippet_run: int | None = None  # This is the index of the snippet that ran, among those that were tried.

    def with_claim(self, claim: Claim, check: str = "") -> "Proof":
        """Returns the proof with one more claim, whose detail also joins the text."""
        checks = (*self.checks, check) if check else self.checks
        return replace(self, text=f"{self.text} {claim.detail}".strip(), checks=checks, claims=(*self.claims, claim))


# A judge adds to the proof of the staged weight files, which lie in the staged folder if there is one.
Judge = Callable[[Proof, Sequence[Path], Path | None, Probe], Proof]
NO_MODEL = Claim("Whether it loads into a model", "No model was chosen.", confirmed=False)
PROGRAM_RUNS = Claim("The program below runs", "The program below was run just now.")
UNPROVED = Proof("none", "").with_claim(
    Claim("Whether it loads", "Not proved: verification was switched off.", confirmed=False)
)


def prove(
    files: Sequence[Path],
    form: str,
    framework: Framework,
    stream: TensorStream,
    weights: Route,
    target: Architecture | None,
    probe: Probe,
    snippets: Sequence[Snippet] = (),
) -> Proof:
    """Loads the files with the framework, and then into the target by the first of the snippets that runs."""
    import psutil

    loader = WRITERS[form].loader_for(framework)
    copies = [reopened(file) for file in files]
    if _layout(item for copy in copies for item in copy.tensors.items()) != _layout(stream.tensors):
        raise disproved("Its tensors are not those that were written")
    if sum(copy.size for copy in copies) * loader.memory_factor > psutil.virtual_memory().available:
        return _reread(copies, stream, "its loader would not fit in free memory")
    report("Loading it with the real framework")
    request = {
        "files": [str(file) for file in files],
        "loader": {"name": loader.name, "imports": loader.imports, "call": loader.expression("path")},
        "framework": framework.name,
        "weights": weights,
        "target": target and target.build,
        "snippets": [asdict(snippet) for snippet in snippets],
    }
    try:
        result = probe.run("proving", request, time_to_load(sum(copy.size for copy in copies), probe))
    except ProbeFailed as failure:
        if failure.absent:
            return _reread(copies, stream, f"{failure.absent} is not installed")
        raise disproved(str(failure)[:1500]) from failure
    if sorted(map(tuple, result["tensors"])) != stream.written:
        raise disproved(f"{result['loader']} returned other values than were written")
    detail = f"Loaded by {result['loader']}, which read {counted(len(stream.tensors), 'tensor')} back as written."
    proof = Proof("loader", "").with_claim(Claim("The framework reads it", detail))
    return _with_model_claims(proof, result, target)


def _with_model_claims(proof: Proof, result: dict[str, Any], target: Architecture | None) -> Proof:
    if not target:
        return replace(proof, claims=(*proof.claims, NO_MODEL))
    if not result["strict"]:
        detail = f"Keys were compared, with no strict load: {result.get('note', 'there is no model to build')}."
        return proof.with_claim(Claim(f"Whether it loads into {target.name}", detail, confirmed=False))
    proof = replace(proof, level="strict-load", snippet_run=result.get("snippet"))
    proof = proof.with_claim(Claim(f"It loads into {target.name}", f"A strict load into {target.name} succeeded."))
    if "snippet" in result:
        return proof.with_claim(PROGRAM_RUNS, "program-runs")
    if "snippet_error" in result:
        detail = f"The program below did not run here: {result['snippet_error'][:300].rstrip('.')}."
        return proof.with_claim(Claim("Whether the program below runs", detail, confirmed=False))
    return proof


def prove_same_values(file: Path, source: Checkpoint) -> Proof:
    """Reads a file that keeps its objects again, without unpickling it."""
    copy = reopened(file, Topic.OBJECTS, Topic.LOADER, Topic.PIECE)
    if any(tensor.device != "cpu" for tensor in copy.tensors.values()) or copy.has_finding(Topic.DEVICE):
        raise disproved("Some device tags lie where they cannot be changed; export it as plain data")
    if [crc for _, crc in _crcs(copy)] != [crc for _, crc in _crcs(source)]:
        raise disproved("Its tensors differ from the source's")
    detail = "Our own re-read found the source's values, and no tag of another device."
    return Proof("re-read", "").with_claim(Claim("The weights are the source's", detail))


def reopened(file: Path, *tolerated: Topic) -> Checkpoint:
    try:
        copy = open_checkpoint(file, "Reading it back")
    except Refusal as refusal:
        raise disproved(str(refusal)) from refusal
    if faults := [finding for finding in errors_in(copy.findings) if finding.topic not in tolerated]:
        raise disproved(faults[0].title)
    return copy


def _layout(tensors: Iterable[tuple[str, Tensor]]) -> list[tuple[str, Shape]]:
    named = sorted((name, tensor.dtype.name, tensor.shape) for name, tensor in tensors)
    return [(dtype, shape) for _, dtype, shape in named]


def time_to_load(size: int, probe: Probe) -> float:
    """Returns the seconds that the framework may take to load a file of this many bytes."""
    return 120 + probe.timeout + size / 10e6


def _reread(copies: list[Checkpoint], stream: TensorStream, why: str) -> Proof:
    if sorted(entry for copy in copies for entry in _crcs(copy)) != stream.written:
        raise disproved("It holds other values than were written")
    unloaded = Claim("Whether the framework reads it", f"Not proved by the framework: {why}.", confirmed=False)
    reread = Claim("The file is whole", "Only our own re-read was done, and it found every value as written.")
    return Proof("re-read", "").with_claim(unloaded).with_claim(reread)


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


def disproved(why: Any) -> Refusal:
    return Refusal.of("proof-failed", "The export did not pass its proof, so it was discarded", f"{why}.")
