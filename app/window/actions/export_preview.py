"""Puts the dry run of an export into the words of its preview."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from ....engine.base.findings import Refusal, obstacles
from ....engine.base.wording import in_bytes, short_list
from ....engine.core.configs import config_text
from ....engine.core.package import Package
from ....engine.formats.pickles.models import is_pickled_model
from ....engine.tasks.fixing.fixes import Repair
from ....engine.tasks.overview.space import REMAINDER, space_of
from ....engine.tasks.repair.offers import Trial
from ....widgets.views.export.preview_panel import Line, Preview
from ..state.history import Change, DocumentRevision
from .export_left_out import left_out_groups
from .export_outcome import framework_without_model
from .export_plan import changes_beyond_objects


def preview_of(trial: Trial, revisions: Mapping[str, DocumentRevision]) -> Preview:
    """Returns what the dialog shows of a dry run.

    The revisions go by the names of a pipeline's parts. That of a single file has an empty name.
    """
    result = trial.result
    if isinstance(result, Refusal):
        return Preview(obstacles(result.findings) or result.findings, offers=trial.offers, accepted=trial.accepted)
    sizes = {use.name: size for use, size in space_of(result.fixed).items() if use != REMAINDER}
    if result.diagnosis.options.as_folder and result.fixed.package:
        sizes |= _other_files(result.fixed.package)
    source_size = sum(revision.source.size for revision in revisions.values())
    changes = _changes(result, revisions, trial.accepted)
    if result.diagnosis.options.keep_objects:
        sizes = {"The objects, with their weights": source_size}
        if is_pickled_model(result.fixed):
            changes.append(Change("Update moved classes and old layers, where there are any", ()))
    return Preview(
        warnings=_warnings(result, list(revisions.values())),
        sizes=sizes,
        changes=[("sound" if change.cost == "lossless" else "warning", change.title) for change in changes],
        left_out=left_out_groups(result),
        offers=trial.offers,
        accepted=trial.accepted,
        summary=f"{in_bytes(source_size)} → {in_bytes(sum(sizes.values()))}",
    )


def _changes(result: Repair, revisions: Mapping[str, DocumentRevision], ticked: Sequence[str]) -> list[Change]:
    """Returns the pending changes and the export's own. A ticked fix stands beside its tick box instead."""
    changes = []
    if not result.diagnosis.options.keep_objects:
        for name, revision in revisions.items():
            prefix = f"{name}: " if name else ""
            changes += [replace(change, title=prefix + change.title) for change in revision.changes]
    for finding in result.applied:
        if finding.fix and finding.code not in ticked:
            change = Change.of(finding)
            changes.append(replace(change, title=finding.heading) if finding.is_requested else change)
    return changes


def _warnings(result: Repair, revisions: Sequence[DocumentRevision]) -> list[Line]:
    options = result.diagnosis.options
    warnings: list[Line] = []
    if framework := framework_without_model(revisions, options.framework):
        text = (
            f"No {framework.title} model is chosen. The names will follow the usual conventions, and nothing will "
            "show that your model loads them."
        )
        warnings.append(("unproved", text))
    if result.fixed.untrained:
        warnings.append(("warning", f"These tensors are untrained: {short_list(result.fixed.untrained)}"))
    unapplied = [change.title for revision in revisions for change in changes_beyond_objects(revision)]
    if options.keep_objects and unapplied:
        warnings.append(("warning", f"A pickled model cannot take these changes: {short_list(unapplied)}"))
    return warnings


def _other_files(package: Package) -> dict[str, int]:
    """Returns one line for all the files that go beside the weights."""
    sizes = {name: companion.blob.size for name, companion in package.companions.items()}
    if package.config:  # A config that is written anew is not among the companions.
        sizes = {package.library.config_file: len(config_text(package.config))} | sizes
    return {short_list(sizes, 2): sum(sizes.values())} if sizes else {}
