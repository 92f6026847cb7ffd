"""Describes and compares checkpoints for the API."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ...engine.formats.opening import open_checkpoint
from ...engine.probe.client import Probe
from ...engine.tasks.checkpoint_paths import checkpoints_in
from ...engine.tasks.inspect.blocks import sum_up
from ...engine.tasks.inspect.diff import Outcome, compare
from ...engine.tasks.inspect.values import look_up
from ...engine.tasks.overview.overview import overview_of
from ...engine.tasks.request import Request
from ...engine.tasks.training.checking import check_save
from ...engine.tasks.training.review import review
from .arguments import PathLike, path_of, probe_for
from .results import Finding, as_errors, public_findings


@dataclass(frozen=True)
class TrainingRun:
    """Judges the saves of one run together. `copies` leads from each copy to the save that has the same weights."""

    summary: str
    saves: Mapping[Path, str]  # This gives the state of each save, such as "Good" or "Holds NaN", earliest first.
    metric: str | None
    best: Path | None
    last_good: Path | None
    resume_from: Path | None  # This is the last good save that has its optimizer's state.
    first_broken: Path | None
    copies: Mapping[Path, Path]


@dataclass(frozen=True)
class Diff:
    """`blocks` and `changed` give the norm of each difference, divided by the norm in the first file."""

    summary: str
    blocks: Mapping[str, float | None]
    changed: Mapping[str, float | None]
    added: tuple[str, ...]
    removed: tuple[str, ...]
    reshaped: tuple[str, ...]
    unreadable: tuple[str, ...]
    findings: tuple[Finding, ...]


def overview(path: PathLike) -> dict[str, Any]:
    """Describes a checkpoint from its names, shapes and stored records, without a framework.

    The result is the `overview` of `inspect --json`. It has a one-sentence `summary`, the model's `blocks` with
    repeats folded, what takes the `space`, and the `curves` and `settings` that were stored in training.
    """
    with as_errors():
        return overview_of(open_checkpoint(path_of(path))).to_json()


def values(path: PathLike, key: str, slice: str = "") -> Any:
    """Returns a tensor's values as a NumPy array. Only the slice, such as "1, 0:2, -2:", is read."""
    with as_errors():
        return look_up(open_checkpoint(path_of(path)), key, slice).values


def training_runs(path: PathLike, *, metric: str | None = None, python: PathLike | None = None) -> list[TrainingRun]:
    """Checks every save in a folder, and returns each training run that it holds. `metric` decides the best save."""
    with as_errors():
        request = Request.of(probe_for(python))
        reviewed = review([check_save(request, save) for save in checkpoints_in(path_of(path))]).ranked_by(metric or "")
    runs = []
    for one in reviewed.runs:
        marked = (one.best, one.last_good, one.resume_from, one.first_broken)
        best, last_good, resume_from, first_broken = (save.path if save else None for save in marked)
        states = {save.path: save.health.value for save in one.saves}
        copies = {copy.path: original.path for copy, original in one.originals.items()}
        summary, ranked_by = f"{one.headline}. {one.detail}", next(iter(one.metrics), None)
        runs.append(TrainingRun(summary, states, ranked_by, best, last_good, resume_from, first_broken, copies))
    return runs


def diff(before: PathLike, after: PathLike, *, weights: str | None = None, match_names: bool = False) -> Diff:
    """Compares every tensor of two checkpoints. With `match_names`, renamed layers are paired first."""
    with as_errors():
        request = Request.of(Probe(), weights=weights)
        result = compare(request.open(path_of(before)), request.open(path_of(after)), match_names=match_names)
    synopsis = sum_up(result)
    kinds = (Outcome.ADDED, Outcome.REMOVED, Outcome.RESHAPED, Outcome.UNREADABLE)
    added, removed, reshaped, unreadable = (tuple(pair.name for pair in result.having(kind)) for kind in kinds)
    blocks = {block.name: block.change for block in synopsis.blocks}
    changed = {pair.name: pair.relative for pair in result.having(Outcome.CHANGED)}
    summary = f"{synopsis.headline}. {synopsis.detail}"
    return Diff(summary, blocks, changed, added, removed, reshaped, unreadable, public_findings(result.findings))
