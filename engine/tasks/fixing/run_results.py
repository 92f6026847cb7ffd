"""Defines what running a model gives: its layers' outputs, or how they compare with those of another model."""

from dataclasses import asdict
from typing import Any, Literal

from ...base.findings import Finding, Fix
from ...base.frozen import frozen

FLOAT16_MAX = 65504.0


@frozen()
class LayerOutput:
    """The figures are over the finite values, and None where there are none."""

    name: str
    kind: str  # the layer's class
    shape: tuple[int, ...]
    min: float | None
    max: float | None
    mean: float | None
    std: float | None
    nan: int
    inf: int
    zeros: int
    statistics_fit: float | None = None  # a norm layer's stored means, correlated with those that it saw
    statistics_shift: float | None = None  # the median distance between the two, in stored standard deviations

    @property
    def largest(self) -> float:
        return max(abs(self.min or 0), abs(self.max or 0))


@frozen()
class RunResult:
    model: str
    input: str  # what the model was fed, in words
    layers: tuple[LayerOutput, ...]  # in the order of the run
    findings: tuple[Finding, ...] = ()
    loss: float | None = None  # a language model's, on plain English
    chance_loss: float | None = None  # that of a uniform guess
    not_checked: tuple[str, ...] = ()
    weights: str = ""  # This says in words which weights were run.

    def to_json(self) -> dict[str, Any]:
        return {
            "model": self.model,
            "input": self.input,
            "weights": self.weights,
            "findings": [finding.to_json() for finding in self.findings],
            "layers": [asdict(layer) for layer in self.layers],
            "loss": self.loss,
            "chance_loss": self.chance_loss,
            "not_checked": list(self.not_checked),
        }


@frozen()
class LayerDifference:
    """How far what a layer of the target is fed lies from the nearest thing that a layer of the source is fed."""

    name: str
    keys: tuple[str, ...]
    difference: float | None  # relative; None where the source has nothing of that size
    state: Literal["same", "different", "new", "unknown"]


@frozen()
class OutputComparison:
    verdict: Literal["same", "different", "not-proved"]
    text: str
    source: str = ""  # the name of the source model
    difference: float | None = None  # of the final outputs, as a share of the largest
    layers: tuple[LayerDifference, ...] = ()  # in the order of the run
    findings: tuple[Finding, ...] = ()
    fix: Fix | None = None  # what the search found; the rest describes the weights after it
    unproved: tuple[str, ...] = ()  # the keys that had no effect on the compared outputs
    hint: str = ""  # advice that names a command-line option

    def to_json(self) -> dict[str, Any]:
        return {
            "verdict": self.verdict,
            "message": f"{self.text} {self.hint}".strip(),
            "source": self.source or None,
            "difference": self.difference,
            "layers": [{"name": one.name, "difference": one.difference, "state": one.state} for one in self.layers],
            "unproved": list(self.unproved),
        }
