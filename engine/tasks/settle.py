"""Settles a guessed argument by building the model with each possible value, and scoring what it computes."""

import math
import statistics
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from ..base.findings import BadRequest, Refusal
from ..base.frozen import frozen
from ..base.outcomes import outcome_of
from ..base.progress import as_one_step
from ..base.wording import figure, short_list
from ..checks.context import Options
from ..edits.whole import Extract
from ..probe.client import Probe
from ..targets.guesses import arguments_for, guesses_of
from ..targets.resolving import resolve
from .revision import Revision
from .run.evaluate import Data, evaluate
from .run.run_model import run_model

MOST_VALUES = 20
# A value wins only if the runner-up's loss is higher by this share. Smaller gaps are within a test's noise.
CLEAR_LEAD = 0.1
# BatchNorm's statistics were gathered on real data and are compared on a made-up input, so they need a wider gap.
CLEAR_LEAD_OF_NORMS = 0.5


class Trial(NamedTuple):
    value: Any
    loss: float  # Lower is better.
    accuracy: float | None = None


@frozen()
class Settlement:
    name: str
    trials: tuple[Trial, ...]
    best: Any  # It is None if no value is clearly the best.
    summary: str

    def to_json(self) -> dict[str, Any]:
        trials = [trial._asdict() for trial in self.trials if math.isfinite(trial.loss)]
        return {"name": self.name, "best": self.best, "summary": self.summary, "trials": trials}


class _Measure(NamedTuple):
    trial: Trial
    method: str
    clear_lead: float = CLEAR_LEAD


def settle_all(revision: Revision, data: Data | None, probe: Probe, options: Options) -> list[Settlement]:
    """Tests each guess in turn. A value that wins is used while the later guesses are tested."""
    if not revision.source.is_readable:
        raise Refusal(revision.source.findings)
    if not revision.target:
        raise BadRequest.of("bad-target", "No model is chosen, so nothing is guessed", hint="Name it with --arch.")
    settlements: dict[str, Settlement] = {}
    while revision.target and revision.target_request:
        names = [guess.name for guess in guesses_of(revision.target, revision.source) if guess.name not in settlements]
        if not names:
            break
        settlement = settlements[names[0]] = settle_guess(revision, names[0], data, probe, options)
        if settlement.best is not None and names[1:]:
            revision = _with_value(revision, names[0], settlement.best, probe)
    return list(settlements.values())


def settle_guess(
    revision: Revision, name: str, data: Data | None, probe: Probe, options: Options | None = None
) -> Settlement:
    """Tries each value on the data. Without data, it uses a language model's loss or BatchNorm's stored statistics."""
    guesses = guesses_of(revision.target, revision.source) if revision.target and revision.target_request else []
    guess = next((guess for guess in guesses if guess.name == name), None)
    if not guess:
        raise BadRequest.of("bad-request", f"{name} is not a guess, so there is nothing to test")
    checkpoint = revision.replay()
    if len(checkpoint.weight_sets) > 1:  # A raw set and its average were trained with the same value.
        revision = replace(revision, edits=(*revision.edits, Extract(checkpoint.weights.name)))
    values = guess.choices[:MOST_VALUES]
    measures = []
    untried = [repr(value) for value in guess.choices[MOST_VALUES:]]
    for done, value in enumerate(values):
        with as_one_step(f"Testing {name}={value} ({done + 1} of {len(values)})", done, len(values)):
            outcome = outcome_of(partial(_measure, revision, name, value, data, probe, options or Options()))
        if not isinstance(outcome, Refusal):
            measures.append(outcome)
        elif isinstance(outcome, BadRequest) or value == guess.value:  # The other values would fail alike.
            raise outcome
        else:
            untried.append(repr(value))
    return _judge(name, measures, untried)


def _with_value(revision: Revision, name: str, value: Any, probe: Probe) -> Revision:
    request = revision.target_request
    assert request and revision.target
    args = {**request.args, **arguments_for(revision.target, name, value)}
    if revision.target.found:
        request = request.for_class(revision.target.found.built.arch)
    request = replace(request, args=args, assumed=request.assumed - {name})
    return replace(revision, target=resolve(request, probe, revision.source), target_request=request)


def _measure(revision: Revision, name: str, value: Any, data: Data | None, probe: Probe, options: Options) -> _Measure:
    revision = _with_value(revision, name, value, probe)
    if data:
        score = evaluate(revision, data, options, probe)
        loss = 1 - score.accuracy if score.loss is None else score.loss
        return _Measure(Trial(value, loss, score.accuracy), "loss on your data")
    run = run_model(revision, options, probe)
    if run.loss is not None:
        return _Measure(Trial(value, run.loss), "loss on plain text")
    shifts = [layer.statistics_shift for layer in run.layers if layer.statistics_shift is not None]
    if not shifts:
        detail = "Such a test needs BatchNorm layers, or a language model with its tokenizer beside it."
        raise BadRequest.of("bad-request", "This model cannot be tested without data", detail, hint="Pass --data.")
    return _Measure(Trial(value, statistics.mean(shifts)), "distance from BatchNorm's statistics", CLEAR_LEAD_OF_NORMS)


def _judge(name: str, measures: list[_Measure], untried: list[str]) -> Settlement:
    trials = tuple(measure.trial for measure in measures)
    ranked = sorted((trial for trial in trials if math.isfinite(trial.loss)), key=lambda trial: trial.loss)
    if len(ranked) < 2:
        return Settlement(name, trials, None, "Too few of the values could be tested to compare them.")
    first, second = ranked[:2]
    _, method, clear_lead = measures[0]
    figures = f"{figure(first.loss)} for {first.value} and {figure(second.loss)} for {second.value}"
    if untried:
        return Settlement(name, trials, None, f"The {method} is {figures}, but {short_list(untried)} went untested.")
    if second.loss <= first.loss * (1 + clear_lead):
        return Settlement(name, trials, None, f"No value is clearly the best: the {method} is {figures}.")
    return Settlement(name, trials, first.value, f"{first.value} is clearly the best: the {method} is {figures}.")
