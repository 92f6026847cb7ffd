"""checkpoint-doctor diagnose"""

from argparse import Namespace
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

from ....engine.base.findings import Refusal, errors_in, obstacles
from ....engine.base.outcomes import outcome_of
from ....engine.base.wording import counted, printable, short_list
from ....engine.checks.report import facts
from ....engine.stats.training import training_of
from ....engine.tasks.examine import Examination, examine
from ....engine.tasks.pipeline import Pipeline
from ....engine.tasks.training.checking import Outcome, save_from
from ....engine.tasks.training.review import Review, TrainingRun, review
from .. import text
from ..replies import Reply, refused
from ..translating import paths_of, request_of

MOST_COPIES = 20


def replies(arguments: Namespace) -> Iterator[Reply]:
    request = request_of(arguments)
    paths = paths_of(arguments)
    saves = []
    rows = []
    for path in paths:
        outcome = outcome_of(partial(examine, request, path, arguments.data_parallel_mode))
        reply = _reply(path, outcome)
        if len(paths) > 1:
            saves.append(save_from(path, outcome))
        if len(paths) > 1 and arguments.json:
            # A row names its copies, so it waits for the other files. Its text would keep the file's index alive.
            rows.append(replace(reply, lines=list))
        else:
            yield reply
    if saves:
        reviewed = review(saves)
        for save, row in zip(saves, rows, strict=False):
            yield replace(row, data=(row.data or {}) | reviewed.to_json(save))
        yield Reply(None, lambda: map(printable, _review_lines(reviewed, is_quick=arguments.quick)))


def _reply(path: Path, outcome: Outcome) -> Reply:
    if isinstance(outcome, Refusal):
        return refused(outcome, path)
    if isinstance(outcome, Pipeline):
        return _pipeline(path, outcome)
    return _checkpoint(path, outcome)


def _pipeline(path: Path, pipeline: Pipeline) -> Reply:
    about_it = f"Pipeline · {counted(len(pipeline.parts), 'part')}"
    lines = partial(text.diagnosis, path, about_it, pipeline.findings, ())
    data = {"path": str(path), "format": "pipeline", **pipeline.to_json()}
    return Reply(data, lines, bool(errors_in(pipeline.findings)))


def _checkpoint(path: Path, examined: Examination) -> Reply:
    result = examined.diagnosis
    is_healthy = not obstacles(result.findings)
    data = {"path": str(path), "format": examined.edited.format, "healthy": is_healthy, **result.to_json()}
    data["training"] = training_of(examined.source).to_json()
    lines = partial(text.diagnosis, path, facts(examined.edited, result.share), result.findings, result.candidates)
    return Reply(data, lines, bool(result.errors))


def _review_lines(reviewed: Review, *, is_quick: bool) -> Iterator[str]:
    listed = set()
    for save, twins in reviewed.copies.items():
        if save not in listed:
            listed.update(twins)
            names = [reviewed.names[one.path] for one in (save, *twins)]
            yield f"These hold the same weights: {short_list(names, MOST_COPIES)}"
    for run in reviewed.runs:
        yield from _run_lines(run, is_quick=is_quick)
    if not reviewed.runs:
        yield f"{reviewed.headline}. They are not the saves of one model."


def _run_lines(run: TrainingRun, *, is_quick: bool) -> Iterator[str]:
    yield f"{run.name}: {run.headline}{', as far as their indexes show' if is_quick else ''}."
    if run.best:
        metric = run.metrics[0]
        yield f"Best checkpoint: {run.best.path} ({metric} {run.best.training.metrics[metric]:.6g})"
    if run.resume_from and run.resume_from is not run.last_good:
        yield f"Last one that has its optimizer's state: {run.resume_from.path}"
    caveat = " (--quick read no values, so it may hold NaN)" if is_quick else ""
    order = "" if run.clock else " (by the time of the files, since no counter orders them)"
    yield f"Last healthy checkpoint: {run.last_good.path if run.last_good else 'none'}{order}{caveat}"
