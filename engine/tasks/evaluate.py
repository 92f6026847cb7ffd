"""Scores a checkpoint on the user's data, which shows whether a repair or an average still works."""

import tempfile
import zipfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from ..base.findings import BadRequest, Refusal
from ..base.progress import report
from ..checks.context import Options
from ..export.exporting import Destination
from ..probe.client import Probe
from ..probe.runner import ProbeFailed
from .batch import outcome_of
from .repair import repair
from .revision import Input, Revision

CODES = {
    "evaluation-failed": "The model could not be run on the data. The message has its own error.",
}


@dataclass(frozen=True)
class Data:
    path: Path
    normalize: Sequence[float] | None = None  # mean and standard deviation
    batch_size: int = 128


@dataclass(frozen=True)
class Score:
    accuracy: float
    loss: float | None
    samples: int


def parse_normalization(text: str) -> tuple[float, float]:
    try:
        mean, std = map(float, text.split(","))
    except ValueError:
        mean = std = 0
    if not 0 < std < float("inf") or mean != mean:
        raise BadRequest.of("bad-request", f"{text} is not MEAN,STD", "Give two numbers, as in 0.1307,0.3081.")
    return mean, std


def evaluate_all(
    inputs: Sequence[Input], data: Data, options: Options, probe: Probe
) -> Iterator[tuple[Path, Score | Refusal]]:
    def score(given: Input) -> Score:
        return evaluate(given.open(), data, options, probe)

    for given in inputs:
        yield given.path, outcome_of(partial(score, given))


def evaluate(revision: Revision, data: Data, options: Options, probe: Probe) -> Score:
    source, target = revision.source, revision.target
    if source.format == "unknown":
        raise Refusal(source.findings)
    if not target:
        raise Refusal.of("bad-target", "It has no architecture", "Choose the model that it is for.")
    if not zipfile.is_zipfile(data.path):
        raise BadRequest.of("bad-request", f"{data.path} is not an .npz file", "Save it with numpy.savez(x=…, y=…).")
    if not target.build:
        raise BadRequest.of("bad-target", f"{target.name} is no model that can be run", "Give its code or its name.")
    with tempfile.TemporaryDirectory() as folder:
        weights = Path(folder, f"weights{target.framework.suffix}")
        repair(revision, replace(options, weights_only=True), Destination(weights, verify=False), probe)
        label = f"Evaluating {source.path.name}"
        report(label)
        request = {"target": target.build, "weights": str(weights), "data": str(data.path.absolute())}
        try:
            result = probe.run(
                "evaluating", request | {"normalize": data.normalize, "batch_size": data.batch_size}, label=label
            )
        except ProbeFailed as failure:
            raise Refusal.of(
                "evaluation-failed", f"{target.name} could not be run on this data", f"{failure}."
            ) from failure
    return Score(result["accuracy"], result["loss"] if result["loss"] < float("inf") else None, result["samples"])
