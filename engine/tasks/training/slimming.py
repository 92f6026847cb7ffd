"""Writes what is worth keeping of a run into a new folder. It never changes or deletes a save."""

import os
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from enum import Enum
from functools import partial
from pathlib import Path
from typing import Any

from ...base.findings import BadRequest, Refusal, Topic, errors_in, obstacles
from ...base.frozen import frozen
from ...base.outcomes import outcome_of
from ...base.progress import report
from ...base.wording import counted, in_bytes
from ...checks.context import Options
from ...core.blobs import File
from ...edits.training_state import DropTrainingState
from ...export.destination import Destination
from ...export.staging import make_folder
from ...formats.opening import open_checkpoint
from ...probe.client import Probe
from ..checkpoint_paths import is_model_folder, output_names
from ..repair.single import repair
from ..revision import Revision
from .review import Review
from .saves import Health, Save

_RUINED = (Health.NAN, Health.INCOMPLETE, Health.DAMAGED)


class Treatment(Enum):
    """Says what slimming does with a save. The values are the words that a user reads."""

    WHOLE = "Kept whole"
    SLIM = "Written without its optimizer"
    COPY = "Left out, as a copy"
    BAD = "Left out, as its weights are ruined or missing"


@frozen()
class Slimmed:
    save: Save
    treatment: Treatment
    note: str = ""
    written: Path | None = None
    size: int = 0
    refusal: Refusal | None = None

    @property
    def text(self) -> str:
        if self.refusal:
            findings = self.refusal.findings
            return f"Not written. {(obstacles(findings) or errors_in(findings) or findings)[0].summary}"
        return f"{self.treatment.value}. {self.note}".strip()

    def to_json(self) -> dict[str, Any]:
        return {
            "path": str(self.save.path),
            "treatment": self.treatment.name.lower(),
            "written": str(self.written) if self.written else None,
            "message": self.text,
            "findings": [finding.to_json() for finding in self.refusal.findings] if self.refusal else [],
        }


def treatments_of(reviewed: Review) -> dict[Save, Treatment]:
    return {save: _treatment_of(save, reviewed) for save in reviewed.saves}


def _treatment_of(save: Save, reviewed: Review) -> Treatment:
    if save.health in _RUINED:
        return Treatment.BAD
    if reviewed.original_of(save):
        return Treatment.COPY
    run = reviewed.run_of.get(save)
    is_step_of_a_run = run is not None and (not run.clock or save in run.positions)
    is_wanted = bool(reviewed.roles_of(save)) and save.health.is_good
    # A save with errors may have sound weights, which a fix that needs a review would bring out.
    if save.training_state and is_step_of_a_run and not is_wanted and save.health is not Health.FAULTY:
        return Treatment.SLIM
    return Treatment.WHOLE


def slim(reviewed: Review, folder: Path, probe: Probe, *, verify: bool = True) -> Iterator[Slimmed]:
    """Yields the outcome for each save. One that cannot be written does not stop the rest."""
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise BadRequest.of("cannot-write", f"{folder} is in use", "Slim copies go into a new or an empty folder.")
    treatments = treatments_of(reviewed)
    kept = [save for save, treatment in treatments.items() if treatment in (Treatment.WHOLE, Treatment.SLIM)]
    names = output_names([save.path for save in kept], None)
    make_folder(folder)
    for save, treatment in treatments.items():
        if original := treatment is Treatment.COPY and reviewed.original_of(save):
            yield Slimmed(save, treatment, f"It has the same weights as {reviewed.names[original.path]}.")
        elif treatment is Treatment.BAD:
            yield Slimmed(save, treatment, f"{save.reason}.")
        else:
            where = Destination(folder / names[save.path], verify=verify, as_folder=is_model_folder(save.path))
            written = outcome_of(partial(_write, Slimmed(save, treatment), where, probe))
            yield Slimmed(save, treatment, refusal=written) if isinstance(written, Refusal) else written


def summary_of(outcomes: list[Slimmed]) -> str:
    written = [outcome for outcome in outcomes if outcome.written]
    before = in_bytes(sum(outcome.save.size for outcome in outcomes))
    after = in_bytes(sum(outcome.size for outcome in written))
    summary = f"Wrote {len(written):,} of {counted(len(outcomes), 'save')}, which take {after} instead of {before}."
    if failed := sum(outcome.refusal is not None for outcome in outcomes):
        summary += f" {failed:,} that are worth keeping could not be written, so keep their originals."
    return f"{summary} Nothing was deleted."


def _write(planned: Slimmed, where: Destination, probe: Probe) -> Slimmed:
    source = open_checkpoint(planned.save.path)
    if source.modules and planned.treatment is Treatment.SLIM:
        planned = Slimmed(planned.save, Treatment.WHOLE, "It holds a pickled model, whose layers an export would lose.")
    if planned.treatment is Treatment.WHOLE and source.pickled is not None and not source.has_finding(Topic.CODE):
        # A script that resumes may need the pickled objects, which an export would turn into plain data.
        out = where.out.with_name(where.out.stem + source.path.suffix)
        _copy(source.path, out)
        return replace(planned, written=out, size=out.stat().st_size)
    edits = (DropTrainingState(),) if planned.treatment is Treatment.SLIM else ()
    result = repair(Revision(source, edits), Options(), where, probe)
    assert result.export
    fixes = [finding.fix.title for finding in result.applied if finding.fix]
    note = result.export.proof.text
    if fixes:
        note = f"These safe fixes were applied: {'; '.join(fixes)}. {note}"
    size = sum(file.stat().st_size for file in result.export.files if file.is_file())
    return replace(planned, note=note, written=where.out, size=size)


def _copy(source: Path, out: Path) -> None:
    """Copies a file, which gets its name only once it is whole and on the disk."""
    blob = File(source)
    with tempfile.TemporaryDirectory(dir=out.parent, prefix=".") as scratch:
        staged = Path(scratch, out.name)
        with staged.open("wb") as file:
            for chunk in blob.chunks():
                file.write(chunk)
                report(f"Copying {source.name}", file.tell(), blob.size)
            file.flush()
            os.fsync(file.fileno())
        staged.rename(out)
