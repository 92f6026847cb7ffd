"""Tries each candidate of the user's code, and reports the one that fits the checkpoint best.

A candidate comes with several starts. A start is a set of values that belong together, such as those of one call or
one settings file. It has these fields:

- `values`, and the constructor's own `defaults`.
- `unknown` names the settings that nothing states, `given` those from the user, and `stated` those from the files.
- `certain` names the settings that need no test. Those in `vouched` need none if the start fits without a correction.
- `tier` is lower for a start with better evidence.
"""

from __future__ import annotations

import ast
import contextlib
import importlib
import math
import time
from typing import Any, Callable, Iterator, NamedTuple

from .. import layout
from ..errors import explain
from ..user_code.confinement import run_confined
from ..user_code.settings import RECORD, Settings, has_mark, leaf
from .behaviour import behaviour, differences, method_words, unregistered_layers
from .doubts import Doubts
from .equivalence import give_same_outputs
from .first_values import HARMLESS, first_trial
from .solving import Solver, is_read
from .trials import Builder, OutOfTime, Trial, differ, without_defaults

STARTS_SOLVED = 3


class Outcome(NamedTuple):
    number: int  # This is the candidate's place in the request.
    builder: Builder
    start: dict[str, Any]
    trial: Trial
    contradictions: list[str]

    @property
    def is_corrected(self) -> bool:
        """Returns whether the shapes overruled a value that the start stated."""
        stated = (name for name in self.start["values"] if name not in self.start["unknown"])
        return any(differ(self.trial.settings[name], self.start["values"][name]) for name in stated)

    @property
    def standing(self) -> tuple[Any, ...]:
        """Returns a key by which the better outcome sorts first. Nothing tells two outcomes with equal keys apart."""
        distance = self.trial.distance + self.trial.view.get("outside", 0)
        # The first two parts of a link say that the checkpoint names the model, which counts for more than its place.
        link = [-part for part in self.builder.candidate["link"]]
        return distance, len(self.contradictions), link[:2], self.is_corrected, link[2:]

    @property
    def preference(self) -> tuple[Any, ...]:
        if self.trial.error:  # Of those that cannot be built, the likeliest has the error that matters.
            return (math.inf,), self.number
        given = without_defaults(self.trial.settings, self.start["defaults"])
        return self.standing, self.builder.candidate["loads_files"], len(given) > 0, self.start["tier"], self.number


def run(request: dict[str, Any], send: Callable[..., None]) -> dict[str, Any]:
    job = ast.literal_eval(request["literal"])  # JSON would turn its tuples into lists.
    for framework in {candidate["framework"] for candidate in job["candidates"]}:
        with contextlib.suppress(ImportError):  # Each candidate that needs it will say so.
            importlib.import_module(framework)
    search = _Search(job, send)
    answer = run_confined(search.run, job["root"])
    reply: dict[str, Any] = {"literal": repr(answer)}
    built = answer["built"]
    if built and "error" not in built:
        candidate = job["candidates"][built["candidate"]]
        reply["layout"] = layout.run({"target": {**candidate["build"], "settings": repr(built["given"])}}, send)
    return reply


class _Search:
    def __init__(self, job: dict[str, Any], send: Callable[..., None]) -> None:
        self._job = job
        self._send = send
        self._seconds_left = job["seconds"]
        self._end = time.monotonic() + job["clock_seconds"]  # The parent stops us soon after this.

    def run(self) -> dict[str, Any]:
        job = self._job
        as_named = self._as_named() if job["as_named"] else None
        if as_named and (as_named.trial.fits or (as_named.trial.error and not as_named.start["unknown"])):
            report = self._report(as_named)
            return {"built": report, "reports": [report], "rivals": []}
        best_of_each = self._try_candidates()
        ranked = sorted((outcomes[0] for outcomes in best_of_each), key=lambda outcome: outcome.preference)
        peers = next(outcomes for outcomes in best_of_each if outcomes[0] is ranked[0])
        reports = [self._examined(peers), *map(self._report, ranked[1:])]
        built = self._report(as_named) if as_named and not as_named.start["unknown"] else reports[0]
        return {"built": built, "reports": reports, "rivals": _rivals(ranked[0], best_of_each)}

    def _as_named(self) -> Outcome:
        """Builds the class that the user named, with its defaults and the values that they gave."""
        builder = Builder(self._job["root"], self._job["candidates"][0], self._job["views"])
        start = self._job["as_named"]
        trial = Trial({}) if start["unknown"] else builder.build(start["values"], start["defaults"])
        return self._outcome(0, builder, start, trial)

    def _try_candidates(self) -> list[list[Outcome]]:
        """Returns each candidate's best outcome, followed by its others with evidence that is just as good."""
        candidates = self._job["candidates"]
        tried: dict[int, list[Outcome]] = {}
        steps = 2 * len(candidates)
        # Building from the starts as they are is cheap, so every candidate has that turn before any is solved.
        for number, candidate in enumerate(candidates):
            self._send(progress=[number, steps])
            if not tried or (self._seconds_left > 0 and _may_rival(candidate, tried)):
                tried[number] = self._try_starts(number, Builder(self._job["root"], candidate, self._job["views"]))
        for done, number in enumerate(sorted(tried, key=lambda n: min(one.standing for one in tried[n]))):
            self._send(progress=[len(candidates) + done, steps])
            if _may_rival(candidates[number], tried):
                tried[number] += self._solve(tried[number], may_correct=_may_correct(candidates[number], tried))
        return [_best_peers(outcomes) for outcomes in tried.values()]

    @contextlib.contextmanager
    def _time_for(self, builder: Builder, share: float) -> Iterator[None]:
        """Gives a builder a share of the time that is left. Only the processor's time counts, not the clock's."""
        began = time.process_time()
        builder.limit(max(self._seconds_left, 0) * share, self._end)
        with contextlib.suppress(OutOfTime):
            yield
        builder.limit(math.inf, math.inf)
        self._seconds_left -= time.process_time() - began

    def _try_starts(self, number: int, builder: Builder) -> list[Outcome]:
        first, *others = builder.candidate["starts"]
        # The first build pays for importing libraries, which is no part of the search's time.
        tried = [self._outcome(number, builder, first, first_trial(builder, first))]
        with self._time_for(builder, 0.25):
            for start in others:
                if not any(one.trial.fits and one.start["tier"] < start["tier"] for one in tried):
                    tried.append(self._outcome(number, builder, start, first_trial(builder, start)))
        return tried

    def _solve(self, tried: list[Outcome], *, may_correct: bool) -> list[Outcome]:
        """Starts with unknown sizes come first. Stated values are corrected only where no stated ones fit."""
        best_tier = min((one.start["tier"] for one in tried if one.trial.fits), default=math.inf)
        unfit = [one for one in tried if one.trial.error is None and not one.trial.fits]
        unfit = [one for one in unfit if one.start["tier"] <= best_tier]
        solved: list[Outcome] = []

        def solve(outcomes: list[Outcome], *, corrects: bool) -> None:
            for one in outcomes:
                trial = Solver(one.builder, one.start, one.trial).solve(corrects=corrects)
                solved.append(self._outcome(one.number, one.builder, one.start, trial))

        with self._time_for(tried[0].builder, 0.6):
            solve([one for one in unfit if one.start["unknown"]][: 2 * STARTS_SOLVED], corrects=False)
            if may_correct and not any(one.trial.fits for one in solved):
                # Where no name is shared, no argument will help.
                related = [one for one in (*solved, *unfit) if len(one.trial.unexpected) < len(one.trial.wanted)]
                related = [one for one in related if one in solved or not one.start["unknown"]]
                nearest = sorted(related, key=lambda one: one.trial.distance)[:STARTS_SOLVED]
                likeliest = sorted(related, key=lambda one: one.start["tier"])[:1]
                solve([*likeliest, *(one for one in nearest if one not in likeliest)], corrects=True)
        return solved

    def _outcome(self, number: int, builder: Builder, start: dict[str, Any], trial: Trial) -> Outcome:
        contradictions = differences(trial.model, self._job["pickled"]) if trial.fits else []
        return Outcome(number, builder, start, trial, contradictions)

    def _examined(self, peers: list[Outcome]) -> dict[str, Any]:
        best = peers[0]
        if best.trial.error:
            return self._report(best)
        start, settings = best.start, best.trial.settings
        seen = {
            name: [peer.trial.settings.get(name, value) for peer in peers if name not in peer.start["unknown"]]
            for name, value in settings.items()
        }
        trusted = {*start["certain"], *(() if best.is_corrected or best.contradictions else start["vouched"])}
        suspects = [
            name
            for name, value in settings.items()
            if name not in trusted or any(differ(value, other) for other in (*seen[name], start["values"].get(name)))
        ]
        best.builder.limit(self._job["seconds"], self._end + self._job["clock_seconds"] / 2)
        doubts = Doubts(best.builder, start, best.trial, self._job["pickled"])
        doubts.examine([name for name in suspects if name not in start["given"]], seen)
        report = self._report(self._outcome(best.number, best.builder, start, doubts.trial))
        report.update(choices=doubts.choices, shown=doubts.shown, recorded=doubts.recorded, inert=doubts.inert)
        return report

    def _report(self, outcome: Outcome) -> dict[str, Any]:
        trial = outcome.trial
        report = {
            "candidate": outcome.number,
            "start": outcome.start["number"],
            "files": list(outcome.builder.loader.modules),
        }
        if trial.error:
            absent = trial.error.name if isinstance(trial.error, ModuleNotFoundError) else None
            return {**report, "error": explain(trial.error), "absent": absent}
        settings = _as_used(trial)
        return {
            **report,
            "settings": settings,
            "given": without_defaults(settings, outcome.start["defaults"]),
            "is_whole": trial.fits and trial.view["outside"] < 1,
            "share": trial.share,
            "view": self._job["views"].index(trial.view),
            "missing": trial.missing,
            "unexpected": trial.unexpected,
            "mismatched": {key: trial.layout[key] for key in trial.mismatched},
            "same_shapes": sorted(trial.layout.values()) == sorted(trial.wanted.values()),
            "contradictions": [*outcome.contradictions, *self._against_stored(outcome)],
            "unregistered": unregistered_layers(trial.model),
        }

    def _against_stored(self, outcome: Outcome) -> list[str]:
        """Lists the stored settings that fit the shapes too, and with which the model would compute something else."""
        trial = outcome.trial
        outcome.builder.limit(math.inf, math.inf)
        found = []
        for name, stored in outcome.builder.candidate["stored"].items():
            built = trial.settings.get(name, stored)
            if trial.fits and differ(built, stored) and not HARMLESS.search(leaf(name)):
                other = outcome.builder.build({**trial.settings, name: stored}, outcome.start["defaults"])
                if other.fits and behaviour(other.model) != behaviour(trial.model):
                    found.append(f"the file stores {name}={stored!r}, and the model was built with {name}={built!r}")
        return found


def _whole_fits(tried: dict[int, list[Outcome]]) -> list[Outcome]:
    return [one for outcomes in tried.values() for one in outcomes if one.trial.fits and one.standing[0] < 1]


def _may_correct(candidate: dict[str, Any], tried: dict[int, list[Outcome]]) -> bool:
    """Returns whether the candidate could still match the best one, if its stated values had to be corrected."""
    is_outranked = any(candidate["link"] < one.builder.candidate["link"] for one in _whole_fits(tried))
    return not is_outranked and not _stated_fits(tried)


def _stated_fits(tried: dict[int, list[Outcome]]) -> list[Outcome]:
    """Returns the outcomes that take the whole checkpoint without a correction and without a contradiction."""
    return [one for one in _whole_fits(tried) if not one.is_corrected and not one.contradictions]


def _may_rival(candidate: dict[str, Any], tried: dict[int, list[Outcome]]) -> bool:
    """Returns whether a candidate is still worth trying.

    After a fit, only a candidate whose names match as well, and that is tied as closely to the file, matters.
    """
    if any(candidate["score"] < one.builder.candidate["score"] for one in _whole_fits(tried)):
        return False
    if any(
        candidate["link"][:2] < one.builder.candidate["link"][:2] for one in _whole_fits(tried) if not one.standing[0]
    ):
        return False
    exact = (one.builder.candidate for one in _stated_fits(tried) if one.standing[0] == 0)
    return not any(candidate["link"] < other["link"] for other in exact)


def _best_peers(outcomes: list[Outcome]) -> list[Outcome]:
    outcomes = sorted(outcomes, key=lambda one: (one.standing, one.start["tier"], len(one.start["unknown"])))
    best = outcomes[0]
    return [one for one in outcomes if (one.standing, one.start["tier"]) == (best.standing, best.start["tier"])]


def _as_used(trial: Trial) -> Settings:
    """Leaves out the fields that the model never reads, and notes how it reads each settings object."""
    # The fields that only the model's methods read are needed too.
    words = method_words(trial.model)
    settings = {}
    for name, value in trial.settings.items():
        if is_read(trial, name) or (leaf(name) in words and name.rpartition(".")[0] in settings):
            styles = trial.usage.styles.get(name, ())
            style = next(iter(styles)) if len(styles) == 1 else "both"
            settings[name] = {RECORD: style} if has_mark(value, RECORD) else value
    return settings


def _rivals(best: Outcome, best_of_each: list[list[Outcome]]) -> list[int]:
    """Returns the candidates that fit as well as the best one does, and compute something else."""
    if not best.trial.fits:
        return []
    own = [behaviour(peer.trial.model) for peers in best_of_each if peers[0] is best for peer in peers]

    def differs(other: Outcome) -> bool:
        if behaviour(other.trial.model) in own:
            return False
        if not give_same_outputs(best.trial.model, other.trial.model):
            return True
        own.append(behaviour(other.trial.model))
        return False

    equals = (peers for peers in best_of_each if peers[0].standing == best.standing)
    # A model that needs an absent package could not be tried, so it is not ruled out.
    untried = [peers[0] for peers in best_of_each if isinstance(peers[0].trial.error, ModuleNotFoundError)]
    ours = best.builder.candidate
    untried = [one for one in untried if one.builder.candidate["score"] >= ours["score"] and not best.standing[0]]
    doubted = [one.number for one in untried if one.builder.candidate["link"] >= ours["link"]]
    return [*(peers[0].number for peers in equals if any(map(differs, peers))), *doubted]
