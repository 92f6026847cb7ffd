"""Adds the review of a training run to the diagnosis of several checkpoints."""

from argparse import Namespace
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

from ....engine.base.wording import printable, short_list
from ....engine.tasks.training.checking import Outcome, save_from
from ....engine.tasks.training.review import Review, TrainingRun, review
from ....engine.tasks.training.saves import Save
from ..replies import Reply

MOST_COPIES = 20


def with_review(diagnosed: Iterable[tuple[Path, Outcome, Reply]], arguments: Namespace) -> Iterator[Reply]:
    saves = []
    rows = []
    for path, outcome, reply in diagnosed:
        saves.append(save_from(path, outcome))
        if arguments.json:
            # A row names its copies, so it waits for the other files. Its text would keep the file's index alive.
            rows.append(replace(reply, lines=list))
        else:
            yield reply
    reviewed = review(saves).ranked_by(arguments.metric or "")
    for save, row in zip(saves, rows, strict=False):
        yield replace(row, data=(row.data or {}) | reviewed.to_json(save))
    yield Reply(None, lambda: map(printable, _review_lines(reviewed, is_quick=arguments.quick)))


def _review_lines(reviewed: Review, *, is_quick: bool) -> Iterator[str]:
    listed: set[Save] = set()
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
