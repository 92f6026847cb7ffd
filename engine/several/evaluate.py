"""Scores a checkpoint on the user's data, which shows whether a repair or an average still works."""

import tempfile
import zipfile
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from ..architecture import Architecture
from ..checkpoint import Checkpoint
from ..checks.case import Options
from ..export import Destination
from ..findings import BadRequest, Refusal
from ..probe.runner import Probe, ProbeFailed
from ..progress import report
from ..repair import repair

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


def evaluate(checkpoint: Checkpoint, target: Architecture, data: Data, options: Options, probe: Probe) -> Score:
    if not zipfile.is_zipfile(data.path):
        raise BadRequest.of("bad-request", f"{data.path} is not an .npz file", "Save it with numpy.savez(x=…, y=…).")
    if not target.build:
        raise BadRequest.of("bad-target", f"{target.name} is no model that can be run", "Give its code or its name.")
    with tempfile.TemporaryDirectory() as folder:
        weights = Path(folder, "weights.ckpt" if target.framework == "mindspore" else "weights.pt")
        repair(checkpoint, target, replace(options, one_set=True), Destination(weights, verify=False), probe)
        report(label := f"Evaluating {checkpoint.path.name}")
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
