"""The job that tries each candidate of the user's code, and reports the one that fits the checkpoint best.

A candidate comes with several starts. A start is a set of values that belong together, such as those of one call or
one settings file. It has these fields:

- `values`, and the constructor's own `defaults`.
- `unknown` names the settings that nothing states, and `given` those that the user stated.
- `certain` names the settings that need no test. Those in `vouched` need none if the start fits without a correction.
- `tier` is lower for a start with better evidence.
"""

from __future__ import annotations

import ast
import contextlib
import importlib
import time
from typing import Any, Callable, NamedTuple

from .. import layout
from ..errors import explain
from .behaviour import behaviour, differences, unregistered_layers
from .confinement import run_confined
from .doubts import Doubts
from .first_values import HARMLESS, first_trial
from .settings import RECORD, Settings, has_mark, leaf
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
        """Whether the shapes overruled a value that the start stated."""
        stated = (name for name in self.start["values"] if name not in self.start["unknown"])
        return any(differ(self.trial.settings[name], self.start["values"][name]) for name in stated)

    @property
    def standing(self) -> tuple[Any, ...]:
        """Lower is better. Nothing tells two outcomes of equal standing apart."""
        distance = self.trial.distance + self.trial.view.get("outside", 0)
        link = self.builder.candidate["link"]
        return distance, len(self.contradictions), -link[0], self.is_corrected, [-part for part in link[1:]]

    @property
    def preference(self) -> tuple[Any, ...]:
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

    def run(self) -> dict[str, Any]:
        job = self._job
        as_named = self._as_named() if job["as_named"] else None
        if as_named and (as_named.trial.fits or (as_named.trial.error and not as_named.start["unknown"])):
            report = self._report(as_named)
            return {"built": report, "reports": [report], "rivals": []}
        best_of_each = self._try_candidates()
        ranked = sorted((outcomes[0] for outcomes in best_of_each), key=lambda outcome: outcome.preference)
        if not ranked:
            return {"built": None, "reports": [], "rivals": []}
        peers = next(outcomes for outcomes in best_of_each if outcomes[0] is ranked[0])
        reports = [self._examined(peers), *map(self._report, ranked[1:])]
        built = self._report(as_named) if as_named and not as_named.start["unknown"] else reports[0]
        return {"built": built, "reports": reports, "rivals": _rivals(ranked[0], best_of_each)}

    def _as_named(self) -> Outcome:
        """The user named the class, so it is built with its defaults and the values that they gave."""
        builder = Builder(self._job["root"], self._job["candidates"][0], self._job["views"])
        start = self._job["as_named"]
        trial = Trial({}) if start["unknown"] else builder.build(start["values"], start["defaults"])
        return self._outcome(0, builder, start, trial)

    def _try_candidates(self) -> list[list[Outcome]]:
        job = self._job
        found: list[list[Outcome]] = []
        spent = 0.0
        fitting_score = None
        for number, candidate in enumerate(job["candidates"]):
            # After a fit, only the candidates whose names match as well can be its rivals.
            if spent > job["seconds"] or (fitting_score is not None and candidate["score"] < fitting_score):
                break
            self._send(progress=[number, len(job["candidates"])])
            builder = Builder(job["root"], candidate, job["views"])
            # The first build pays for importing libraries, which is no part of the search's time.
            builder.build(candidate["starts"][0]["values"], candidate["starts"][0]["defaults"])
            began = time.process_time()
            builder.deadline = began + job["seconds"] / (2 if fitting_score is None else 8)
            outcomes = self._try_starts(number, builder)
            spent += time.process_time() - began
            if outcomes:
                found.append(outcomes)
                if outcomes[0].standing[0] < 1 and outcomes[0].trial.fits and fitting_score is None:
                    fitting_score = candidate["score"]
        return found

    def _try_starts(self, number: int, builder: Builder) -> list[Outcome]:
        """Returns the candidate's best outcome first, and then the others with evidence that is just as good."""
        tried: list[tuple[dict[str, Any], Trial]] = []
        with contextlib.suppress(OutOfTime):
            for start in builder.candidate["starts"]:
                if any(trial.fits and other["tier"] < start["tier"] for other, trial in tried):
                    break
                tried.append((start, first_trial(builder, start)))
        # A start with unknown sizes deserves its turn even if a start with worse evidence fits as it is.
        fitting_tier = min((start["tier"] for start, trial in tried if trial.fits), default=None)
        unsolved = [(start, trial) for start, trial in tried if trial.error is None and not trial.fits]
        if fitting_tier is not None:
            unsolved = [
                (start, trial) for start, trial in unsolved if start["unknown"] and start["tier"] <= fitting_tier
            ]
        nearest = sorted(unsolved, key=lambda pair: pair[1].distance)[:STARTS_SOLVED]
        open_starts = [pair for pair in unsolved if pair[0]["unknown"]][: 2 * STARTS_SOLVED]
        chosen = {id(start): (start, trial) for start, trial in (*unsolved[:1], *open_starts, *nearest)}
        for start, trial in chosen.values():
            shares_names = len(trial.unexpected) < len(trial.wanted)
            if shares_names or start["unknown"]:
                tried.append((start, Solver(builder, start, trial).solve()))
        outcomes = [self._outcome(number, builder, start, trial) for start, trial in tried]
        outcomes.sort(key=lambda outcome: (outcome.standing, outcome.start["tier"], len(outcome.start["unknown"])))
        best = outcomes[:1]
        return [o for o in outcomes if (o.standing, o.start["tier"]) == (best[0].standing, best[0].start["tier"])]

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
        best.builder.deadline = time.process_time() + self._job["seconds"] / 2
        doubts = Doubts(best.builder, start, best.trial, self._job["pickled"])
        doubts.examine([name for name in suspects if name not in start["given"]], seen)
        report = self._report(self._outcome(best.number, best.builder, start, doubts.trial))
        return {**report, "choices": doubts.choices, "shown": doubts.shown, "recorded": doubts.recorded}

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
        outcome.builder.deadline = time.process_time() + self._job["seconds"]
        found = []
        for name, stored in outcome.builder.candidate["stored"].items():
            built = trial.settings.get(name, stored)
            if trial.fits and differ(built, stored) and not HARMLESS.search(leaf(name)):
                other = outcome.builder.build({**trial.settings, name: stored}, outcome.start["defaults"])
                if other.fits and behaviour(other.model) != behaviour(trial.model):
                    found.append(f"the file stores {name}={stored!r}, and the model was built with {name}={built!r}")
        return found


def _as_used(trial: Trial) -> Settings:
    """Leaves out the fields that the model never reads, and notes how it reads each settings object."""
    words = set(repr(behaviour(trial.model)).split("'"))  # The fields that only `forward` reads are needed too.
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
    return [
        peers[0].number
        for peers in best_of_each
        if peers[0].standing == best.standing and any(behaviour(peer.trial.model) not in own for peer in peers)
    ]
