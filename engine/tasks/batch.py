"""The same task on each of several checkpoints. One bad file never stops the rest."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TypeVar

from ..base.findings import BadRequest, Refusal
from ..checks.context import Options
from ..export.exporting import Destination
from ..export.staging import make_folder
from ..export.writers.registry import WRITERS
from ..probe.client import Probe
from .repair import Repair, repair
from .revision import Input
from .survey import output_names

T = TypeVar("T")


def outcome_of(work: Callable[[], T]) -> T | Refusal:
    try:
        return work()
    except Refusal as refusal:
        return refusal
    except OSError as error:
        return unusable_path(error)


def unusable_path(error: OSError) -> Refusal:
    return BadRequest.of("bad-request", f"{error.filename} cannot be used", f"{error.strerror}.")


def repair_all(
    inputs: Sequence[Input], options: Options, folder: Destination, probe: Probe, dry_run: bool = False
) -> Iterator[tuple[Path, Repair | Refusal]]:
    """Each export goes into the folder, under its source's name."""
    paths = [given.path for given in inputs]
    names = output_names(paths, WRITERS[folder.to].suffix if folder.to else None)
    protected = (*folder.protected, *paths)
    if not dry_run:
        make_folder(folder.out)

    def repair_one(given: Input) -> Repair:
        where = replace(folder, out=folder.out / names[given.path], protected=protected)
        return repair(given.open(), options, where, probe, dry_run=dry_run)

    # A file that was given twice has one name, and is repaired once.
    for given in {given.path: given for given in inputs}.values():
        yield given.path, outcome_of(partial(repair_one, given))
