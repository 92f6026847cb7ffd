"""Puts a finished export into the window's words. It is green only if it is proved and whole."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from ....engine.base.edit import Effect
from ....engine.base.frameworks import Framework
from ....engine.base.frozen import frozen
from ....engine.base.wording import counted, figure, in_bytes, short_list
from ....engine.core.architecture import Architecture
from ....engine.core.candidates import Argument
from ....engine.export.destination import Export
from ....engine.export.proof import NO_MODEL
from ....engine.export.writers.programs import CODE
from ....engine.export.writers.safetensors_file import SAFETENSORS
from ....engine.stats.inspection import TOLERABLE
from ....engine.stats.training import training_of
from ....engine.targets.guesses import guesses_of
from ....engine.tasks.fixing.fixes import Repair
from ....engine.tasks.revision import Revision
from ....widgets.common.controls import Action
from ....widgets.common.marks import State
from ....widgets.views.export.exported_view import Claim, LeftOutGroup, Outcome
from ..state.standing import losses
from .export_left_out import left_out_groups, listing_of


class NextChecks(NamedTuple):
    """These settle what an export left open. Each is None where the window cannot offer it."""

    choose_model: Action | None = None
    settle_guess: Action | None = None
    choose_original: Action | None = None
    measure: Action | None = None
    accuracy: float | None = None  # It has been measured on the user's data.


NO_CHECKS = NextChecks()
_SAME_VALUES = (Effect.KEEPS, Effect.CHOOSES, Effect.CHANGES_PREFIX, Effect.DISCARDS)


@frozen(eq=False)
class Exported:
    """Holds what is known of a finished export. A worker makes it, as it walks every tensor's name."""

    result: Repair
    export: Export
    revisions: Sequence[Revision]
    size: int
    left_out: Sequence[LeftOutGroup]
    listing: str
    guesses: Sequence[Argument]
    recorded: dict[str, float]  # These are the metrics that the source states.

    @classmethod
    def of(cls, result: Repair, revisions: Sequence[Revision] = ()) -> "Exported":
        """Gathers the facts of an export. A pipeline has one revision for each part, and an average has none."""
        export = result.export
        assert export
        only = revisions[0] if len(revisions) == 1 else None
        return cls(
            result,
            export,
            revisions,
            size=sum(file.stat().st_size for file in export.files),
            left_out=left_out_groups(result),
            listing=listing_of(result),
            guesses=guesses_of(only.target, only.source) if only and only.target else (),
            recorded=training_of(only.source).metrics if only else {},
        )

    @property
    def target(self) -> Architecture | None:
        return self.revisions[0].target if len(self.revisions) == 1 else None

    @property
    def path(self) -> Path:
        """Returns the file that was written, or the folder of several."""
        files = [file.absolute() for file in self.export.files]
        is_folder = self.result.diagnosis.options.as_folder or self.export.format == CODE.name
        return Path(os.path.commonpath(files)) if is_folder else files[0]


def outcome_of(exported: Exported, checks: NextChecks = NO_CHECKS) -> Outcome:
    result = exported.result
    remaining = [finding for finding in result.diagnosis.findings if finding not in result.applied]
    found = list({finding.summary: finding for finding in (*remaining, *result.notices)}.values())
    if exported.guesses:  # Each has a row of its own.
        names = {guess.name for guess in exported.guesses}
        found = [finding for finding in found if not (finding.keys and set(finding.keys) <= names)]
    damage = [finding for finding in found if finding.code in TOLERABLE]  # The user has accepted it.
    found = [finding for finding in found if finding not in damage]
    to_know = [finding for finding in found if finding.severity == "warning" or finding.is_caveat]
    claims = [
        *(Claim("error", finding.heading, finding.detail) for finding in damage),
        *_losses(exported),
        *(_guess(guess, checks) for guess in exported.guesses),
        *_proof(exported, checks),
        *_outputs(exported, checks),
        *(Claim(finding.severity, finding.heading, finding.detail) for finding in to_know),
        *_values(exported),
        *_accuracy(exported, checks),
    ]
    warnings = sum(finding.severity == "warning" for finding in to_know)
    state, headline = _headline(exported, is_damaged=bool(damage), warnings=warnings)
    source_size = sum(revision.source.size for revision in exported.revisions)
    has_program = "program-runs" in exported.export.proof.checks
    return Outcome(
        state,
        headline,
        _place(exported),
        confirmed=[claim for claim in claims if claim.state in ("good", "sound")],
        unconfirmed=[claim for claim in claims if claim.state not in ("good", "sound")],
        left_out=exported.left_out,
        sizes=f"{in_bytes(source_size)} → {in_bytes(exported.size)}" if source_size else in_bytes(exported.size),
        left_out_note=_left_out_note(exported),
        listing=exported.listing,
        program=exported.export.snippet,
        notes=exported.export.notes,
        program_note="A whole program, which was run just now" if has_program else "The lines that load the export",
    )


def framework_without_model(revisions: Sequence[Revision], goal: Framework | None) -> Framework | None:
    """Returns the other framework, if the export is for it and none of its models was chosen.

    Its loader takes any names, so the loader's success says nothing about them.
    """
    for revision in revisions:
        has_its_model = revision.target is not None and revision.target.framework is goal
        if goal and revision.source.framework is not goal and not has_its_model:
            return goal
    return None


def _headline(exported: Exported, *, is_damaged: bool, warnings: int) -> tuple[State, str]:
    export = exported.export
    verdict = exported.result.outputs.verdict if exported.result.outputs else None
    if is_damaged:
        return "error", "Exported, with damaged values"
    if verdict == "different":
        return "error", "Exported, but it computes something else"
    if any(map(losses, exported.revisions)):
        return "salvaged", "Salvaged: the export is not whole"
    if export.proof.level == "none":
        return "unproved", "Exported, but not checked"
    if export.proof.level == "re-read":
        return "unproved", "Exported, but no framework has loaded it"
    if framework_without_model(exported.revisions, exported.result.diagnosis.options.framework):
        return "unproved", "Exported, but no model has loaded it"
    if export.untrained:
        return "warning", f"Exported, with {counted(len(export.untrained), 'untrained tensor')}"
    if exported.guesses:
        guessed = "one value is" if len(exported.guesses) == 1 else f"{len(exported.guesses)} values are"
        return "unproved", f"Exported. It loads, but {guessed} still a guess"
    if verdict == "not-proved":
        return "unproved", "Exported. It loads, but its outputs were not compared"
    if warnings:
        return "warning", f"Exported, with {counted(warnings, 'warning')}"
    if "same-outputs" in export.proof.checks:
        return "good", "Exported. It runs, and gives the same outputs"
    if "model-runs" in export.proof.checks:
        return "good", "Exported. It loads and runs"
    if export.proof.level == "strict-load" and exported.target:
        return "good", f"Exported. It loads into {exported.target.name.rpartition(':')[2]}"
    return "good", "Exported. The framework loads it"


def _losses(exported: Exported) -> Iterator[Claim]:
    for revision in exported.revisions:
        yield from (Claim("salvaged", finding.heading, finding.detail) for finding in losses(revision))
    if untrained := exported.export.untrained:
        detail = f"{short_list(untrained)}. Train the model before you use it."
        yield Claim("warning", f"It has {counted(len(untrained), 'untrained tensor')}", detail)


def _guess(guess: Argument, checks: NextChecks) -> Claim:
    title = f"Whether {guess.name} = {guess.value} is right"
    return Claim("unproved", title, "A wrong value also loads, but gives wrong answers.", checks.settle_guess)


def _proof(exported: Exported, checks: NextChecks) -> Iterator[Claim]:
    proof = exported.export.proof
    framework = framework_without_model(exported.revisions, exported.result.diagnosis.options.framework)
    if not proof.claims:
        is_loaded = proof.level in ("loader", "strict-load")
        yield Claim("good" if is_loaded else "unproved", "It loads" if is_loaded else "Whether it loads", proof.text)
    for claim in proof.claims:
        if claim.confirmed:
            yield Claim("good", claim.title, claim.detail)
        elif claim != NO_MODEL:
            yield Claim("unproved", claim.title, claim.detail)
        elif not framework:
            yield Claim("unchecked", claim.title, claim.detail, checks.choose_model)
    if framework:
        detail = f"No {framework.title} model was chosen, so the names only follow the usual conventions."
        yield Claim("unproved", f"Whether your {framework.title} model loads it", detail, checks.choose_model)


def _values(exported: Exported) -> Iterator[Claim]:
    """Says whether the values are still the source's, and whether loading the file can run code."""
    result = exported.result
    export = exported.export
    edits = [*(edit for revision in exported.revisions for edit in revision.edits), *result.edits]
    is_same = all(edit.effect in _SAME_VALUES for edit in edits) and not any(map(losses, exported.revisions))
    options = result.diagnosis.options
    if is_same and len(exported.revisions) == 1 and not (options.writes_model or options.keep_objects):
        name = exported.revisions[0].source.path.name
        yield Claim("good", f"Its weights are those of {name}", "They were copied, and no value was changed.")
    if "same-outputs" not in export.proof.checks:
        for finding in result.applied:
            if finding.is_requested:
                yield Claim("unchecked", finding.heading, "What this does to the model's answers was not measured.")
    if [file.suffix for file in export.files] == [SAFETENSORS.suffix]:
        yield Claim("good", "Loading it cannot run code", "A safetensors file holds only tensors and text.")


def _outputs(exported: Exported, checks: NextChecks) -> Iterator[Claim]:
    outputs = exported.result.outputs
    if not outputs or any(claim.detail == outputs.text for claim in exported.export.proof.claims):
        return
    if outputs.verdict == "same":
        yield Claim("good", "It computes what the original model does", outputs.text)
    elif outputs.verdict == "different":
        yield Claim("error", "It computes something else", outputs.text)
    else:
        yield Claim("unproved", "Outputs not compared", outputs.text, checks.choose_original)


def _accuracy(exported: Exported, checks: NextChecks) -> Iterator[Claim]:
    if checks.accuracy is not None:
        detail = "It was measured on the weights that the export was made from."
        yield Claim("sound", f"It gets {checks.accuracy * 100:.1f} % of your data right", detail)
    elif checks.measure:
        stated = [f"{name} {figure(value)}" for name, value in exported.recorded.items()]
        detail = f"The source records {short_list(stated, 2)}, which was not measured here." if stated else ""
        yield Claim("unchecked", "How accurate it is", detail, checks.measure)
        yield Claim("unchecked", "How to prepare its input", "Resize and normalize it as in training.")


def _place(exported: Exported) -> str:
    path = exported.path
    files = exported.export.files
    facts = [path.name, counted(len(files), "file")] if len(files) > 1 else [path.name]
    return " · ".join([*facts, in_bytes(exported.size), f"in {path.parent.name or path.parent}"])


def _left_out_note(exported: Exported) -> str:
    if not exported.left_out or len(exported.revisions) != 1 or losses(exported.revisions[0]):
        return ""
    return f"{exported.revisions[0].source.path.name} is unchanged, and still holds all of this."
