"""An export in the window's words, before it is made and after. It is green only if it is proved and whole."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from ....engine.base.findings import Finding, errors_in
from ....engine.base.frameworks import Framework
from ....engine.base.wording import counted, in_bytes, printable, short_list
from ....engine.core.configs import config_text
from ....engine.core.lineage import LeftOut
from ....engine.core.package import Package
from ....engine.tasks.fixing.fixes import Repair
from ....engine.tasks.revision import Revision
from ....widgets.dialogs.export_preview import Line, Preview
from ....widgets.dialogs.outcome_dialogs import Outcome
from ....widgets.views.diagnosis.file_summary import sizes_of
from ....widgets.views.keys.difference_panel import VERDICT_STATES
from ..state.history import Change, DocumentRevision
from ..state.standing import losses

_UNPROVED = {"re-read": "Exported; checked by our own re-read only", "none": "Exported, but not proved"}
MOST_LISTED = 5000


def preview_of(result: Repair, revisions: Mapping[str, DocumentRevision], damage: Sequence[Finding]) -> Preview:
    """`result` is that of a dry run. The revisions are by the names of a pipeline's parts, or one with no name."""
    options = result.diagnosis.options
    changes = []
    if not options.keep_objects:
        for name, revision in revisions.items():
            prefix = f"{name}: " if name else ""
            changes += [replace(change, title=prefix + change.title) for change in revision.changes]
    for finding in result.applied:
        change = Change.of(finding)
        changes.append(replace(change, title=finding.title) if finding.is_requested else change)
    warnings = [("error", f"The export will keep this fault: {finding.title}") for finding in damage]
    if _lacks_model(revisions.values(), options.framework):
        warnings.append(("unproved", _model_needed(options.framework)))
    if result.fixed.untrained:
        warnings.append(("warning", f"Untrained: {short_list(result.fixed.untrained)}"))
    sizes = sizes_of(result.fixed)
    if options.as_folder and result.fixed.package:
        sizes |= _other_files(result.fixed.package)
    source_size = sum(revision.source.size for revision in revisions.values())
    return Preview(
        warnings=warnings,
        sizes=sizes,
        changes=[("sound" if change.cost == "lossless" else "warning", change.title) for change in changes],
        left_out=_left_out_lines(result.left_out, ""),
        summary=f"{in_bytes(source_size)} → {in_bytes(sum(sizes.values()))}",
    )


def outcome_of(
    result: Repair, revisions: Sequence[Revision] = (), others: Sequence[Finding] = (), are_values_read: bool = True
) -> Outcome:
    """`others` are findings from outside the repair, such as those about values."""
    export = result.export
    assert export
    is_proved = export.proof.level not in _UNPROVED
    framework = result.diagnosis.options.framework
    lacks_model = _lacks_model(revisions, framework)
    lost = [finding for revision in revisions for finding in losses(revision)]
    outputs = result.outputs
    damage = errors_in(others)
    remaining = [finding for finding in result.diagnosis.findings if finding not in result.applied]
    to_know = [finding for finding in remaining if finding.severity == "warning" or finding.is_caveat]
    to_know += [finding for finding in (*result.notices, *others) if finding.severity != "error"]

    loading = export.proof.text.removesuffix(outputs.text if outputs else "")
    lines = [("good" if is_proved else "unproved", loading.strip())]
    if outputs:
        lines.append((VERDICT_STATES[outputs.verdict], outputs.text))
    if lacks_model:
        lines.append(("unproved", _model_needed(framework)))
    lines += [("error", finding.summary) for finding in damage]
    lines += [("salvaged", finding.summary) for finding in lost]
    if export.untrained:
        lines.append(("warning", f"Untrained: {short_list(export.untrained)}"))
    lines += [(finding.severity, finding.summary) for finding in to_know]
    if not are_values_read:
        lines.append(("unchecked", "The values have not been checked for NaN and infinity."))
    lines += [("info", finding.title) for finding in result.applied if finding.is_requested]
    lines += [("info", note) for note in export.notes]
    lines += _left_out_lines(result.left_out, "Left out: ")

    warnings = [finding for finding in to_know if finding.severity == "warning"]
    if damage:
        state, headline = "error", "Exported, with damaged values"
    elif outputs and outputs.verdict == "different":
        state, headline = "error", "Exported, but it computes something else"
    elif lost:
        state, headline = "salvaged", "Salvaged: the export is not whole"
    elif not is_proved:
        state, headline = "unproved", _UNPROVED[export.proof.level]
    elif lacks_model:
        state, headline = "unproved", "Exported; no model has loaded it"
    elif export.untrained:
        state, headline = "warning", f"Exported, with {counted(len(export.untrained), 'untrained tensor')}"
    elif outputs and outputs.verdict == "not-proved":
        state, headline = "unproved", "Exported and loaded; outputs not compared"
    elif warnings:
        state, headline = "warning", f"Exported, with {counted(len(warnings), 'warning')}"
    else:
        state, headline = "good", "Exported and proved"
    place = str(export.files[0])
    if len(export.files) > 1:
        place = f"{os.path.commonpath(export.files)} · {counted(len(export.files), 'file')}"
    return Outcome(state, headline, place, lines, _listing(result))


def _other_files(package: Package) -> dict[str, int]:
    """One line for all that goes beside the weights. A config that is written anew is no companion."""
    sizes = {name: companion.blob.size for name, companion in package.companions.items()}
    if package.config:
        sizes = {package.library.config_file: len(config_text(package.config))} | sizes
    return {short_list(sizes, 2): sum(sizes.values())} if sizes else {}


def _lacks_model(revisions: Iterable[Revision], goal: Framework | None) -> bool:
    """The other framework's loader takes any names, so its success says nothing about them."""
    return goal is not None and any(one.source.framework is not goal and not one.target for one in revisions)


def _model_needed(goal: Framework | None) -> str:
    assert goal
    return (
        f"Still needed: the {goal.title} model. Without one, names follow the usual conventions, and nothing shows "
        "that your model loads them. Choose it with the Model button."
    )


def _left_out_lines(left_out: Iterable[LeftOut], prefix: str) -> list[Line]:
    by_reason: dict[str, list[str]] = {}
    for name, reason in left_out:
        by_reason.setdefault(reason, []).append(name)
    return [("info", f"{prefix}{short_list(names)}. {reason.rstrip('.')}.") for reason, names in by_reason.items()]


def _listing(result: Repair) -> str:
    untrained = result.export.untrained if result.export else {}
    lines = [f"left out   {name}: {reason}" for name, reason in result.left_out]
    lines += [f"untrained  {name}: {what}" for name, what in untrained.items()]
    if len(lines) > MOST_LISTED:
        lines[MOST_LISTED:] = [f"… and {len(lines) - MOST_LISTED:,} more"]
    return "\n".join(map(printable, lines))
