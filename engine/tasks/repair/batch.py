"""Repairs each of several checkpoints. One bad file never stops the rest."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from ...base.findings import Refusal
from ...base.outcomes import outcome_of
from ...base.paths import real_path
from ...checks.context import Options
from ...export.destination import Destination
from ...export.staging import make_folder
from ...export.writers.registry import WRITERS
from ...probe.client import Probe
from ..checkpoint_paths import is_model_folder, output_names
from ..fixing.fixes import Repair
from ..pipeline import is_pipeline
from ..plan import plan_for
from ..revision import Input
from .carrying_out import carry_out


def repair_all(
    inputs: Sequence[Input], options: Options, folder: Destination, probe: Probe, *, dry_run: bool = False
) -> Iterator[tuple[Path, Repair | Refusal]]:
    """Repairs each input, and writes its export into the folder under its source's name."""
    paths = [given.path for given in inputs]
    names = output_names(paths, WRITERS[folder.to].suffix if folder.to else None)
    protected = _within(folder.out, [*folder.protected, *_files_near(folder.out, inputs)])
    if not dry_run:
        make_folder(folder.out)

    def repair_one(given: Input) -> Repair:
        as_folder = is_model_folder(given.path) and (not folder.to or is_pipeline(given.path))
        where = replace(folder, out=folder.out / names[given.path], protected=protected, as_folder=as_folder)
        return carry_out(plan_for(given, options, probe), where, dry_run=dry_run)

    # A file that was given twice has one name, and is repaired once.
    for given in {given.path: given for given in inputs}.values():
        yield given.path, outcome_of(partial(repair_one, given))


def _files_near(folder: Path, inputs: Sequence[Input]) -> Iterator[Path]:
    """Yields the inputs' files that may lie in the output folder: an input can be a folder, or have files beside it."""
    inside = real_path(folder)
    for given in inputs:
        yield given.path
        if given.path.is_dir():
            yield from given.path.rglob("*")
        elif real_path(given.path.parent) in (inside, inside.parent):
            opened = outcome_of(given.open)
            if not isinstance(opened, Refusal):
                yield from opened.files


def _within(folder: Path, paths: Iterable[Path]) -> tuple[Path, ...]:
    """Returns the paths inside the folder. Checking each export against every input would take quadratic time."""
    inside = real_path(folder)

    def lies_inside(path: Path) -> bool:
        """Says whether the file, or a link to it, lies in the folder."""
        return real_path(path).is_relative_to(inside) or real_path(path.parent).is_relative_to(inside)

    return tuple(filter(lies_inside, paths))
