"""An export in the window's words, before it is made and after. It is green only if it is proved and whole."""

from collections.abc import Iterable, Sequence

from ....engine.base.findings import Finding, Topic, errors_in
from ....engine.base.frameworks import Framework
from ....engine.base.wording import counted, in_bytes, printable, short_list
from ....engine.core.lineage import LeftOut
from ....engine.tasks.fixing import Repair
from ....engine.tasks.revision import Revision
from ....widgets.dialogs.export_preview import Line, Preview
from ....widgets.dialogs.outcome_dialogs import Outcome
from ....widgets.views.overview import sizes_of
from ..state.history import Change, DocumentRevision
from ..state.standing import losses

_UNPROVED = {"re-read": "Exported; checked by our own re-read only", "none": "Exported, but not proved"}
MOST_LISTED = 5000


def preview_of(result: Repair, revision: DocumentRevision, damage: Sequence[Finding]) -> Preview:
    """`result` is that of a dry run."""
    options = result.diagnosis.options
    listed = () if options.keep_objects else revision.changes
    changes = [*listed, *map(Change.of, result.applied)]
    warnings = [("error", f"The export will keep this fault: {finding.title}") for finding in damage]
    if _lacks_model(revision, options.framework):
        warnings.append(("unproved", _model_needed(options.framework)))
    if result.fixed.untrained:
        warnings.append(("warning", f"Untrained: {short_list(result.fixed.untrained)}"))
    sizes = sizes_of(result.fixed)
    return Preview(
        warnings=warnings,
        sizes=sizes,
        changes=[("sound" if change.cost == "lossless" else "warning", change.title) for change in changes],
        left_out=_left_out_lines(result.left_out, ""),
        summary=f"{in_bytes(revision.source.size)} → {in_bytes(sum(sizes.values()))}",
    )


def outcome_of(
    result: Repair, revision: Revision | None = None, others: Sequence[Finding] = (), are_values_read: bool = True
) -> Outcome:
    """`others` are findings from outside the repair, such as those about values."""
    export = result.export
    assert export
    is_proved = export.proof.level not in _UNPROVED
    framework = result.diagnosis.options.framework
    lacks_model = bool(revision and _lacks_model(revision, framework))
    lost = losses(revision) if revision else []
    damage = errors_in(others)
    remaining = [finding for finding in result.diagnosis.findings if finding not in result.applied]
    to_know = [finding for finding in remaining if finding.severity == "warning" or finding.is_caveat]
    to_know += [finding for finding in (*result.notices, *others) if finding.severity != "error"]

    lines = [("good" if is_proved else "unproved", export.proof.text)]
    if lacks_model:
        lines.append(("unproved", _model_needed(framework)))
    lines += [("error", finding.summary) for finding in damage]
    lines += [("salvaged", finding.summary) for finding in lost]
    if export.untrained:
        lines.append(("warning", f"Untrained: {short_list(export.untrained)}"))
    lines += [(finding.severity, finding.summary) for finding in to_know]
    if not are_values_read:
        lines.append(("unchecked", "The values have not been checked for NaN and infinity."))
    lines += [("info", note) for note in export.notes]
    lines += _left_out_lines(result.left_out, "Left out: ")

    warnings = [finding for finding in to_know if finding.severity == "warning"]
    if damage:
        state, headline = "error", "Exported, with damaged values"
    elif lost:
        state, headline = "salvaged", "Salvaged: the export is not whole"
    elif not is_proved:
        state, headline = "unproved", _UNPROVED[export.proof.level]
    elif lacks_model:
        state, headline = "unproved", "Exported; no model has loaded it"
    elif export.untrained:
        state, headline = "warning", f"Exported, with {counted(len(export.untrained), 'untrained tensor')}"
    elif warnings:
        state, headline = "warning", f"Exported, with {counted(len(warnings), 'warning')}"
    else:
        state, headline = "good", "Exported and proved"
    place = short_list([str(file) for file in export.files], 2)
    return Outcome(state, headline, place, lines, _listing(result))


def is_conversion(finding: Finding) -> bool:
    """A renaming to the other framework's conventions, which an export to its format should have."""
    return finding.topic is Topic.KEYS and finding.severity == "warning"


def _lacks_model(revision: Revision, goal: Framework | None) -> bool:
    """The other framework's loader takes any names, so its success says nothing about them."""
    return goal is not None and goal is not revision.source.framework and not revision.target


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
