"""Repairs a pipeline part by part, and exports it as one folder."""

from dataclasses import replace
from pathlib import Path

from ...base.findings import BadRequest, Finding, Refusal, errors_in
from ...checks.diagnosis import edits_of, is_accepted
from ...core.checkpoint import Checkpoint
from ...core.lineage import LeftOut
from ...core.package import Package
from ...edits.base import apply_edits
from ...export.destination import Destination
from ...export.folders import require_free_folder
from ...export.hub_cache import require_outside_cache
from ...export.pipelines import export_pipeline
from ...export.writers.registry import require_fit
from ...formats.opening import open_loose_files
from ..fixing.fixes import Repair, apply_fixes
from ..fixing.values import ready_for_export, with_export
from ..pipeline import in_part, is_compiled, loose_findings, missing_part_findings, open_parts, parts_of
from ..plan import PipelinePlan
from .companions import OWN_CHECKPOINT, attach_companion_files, require_other_folder
from .formats import plan_output


def repair_pipeline(plan: PipelinePlan, where: Destination, *, dry_run: bool = False) -> Repair:
    """Repairs every part and writes the folder. Nothing is written unless every part is sound."""
    folder, probe = plan.folder, plan.probe
    where = _as_pipeline(folder, where)
    parts = parts_of(folder)
    writer, options = plan_output(Checkpoint("pipeline", {}), None, plan.options, where)
    findings = missing_part_findings(folder, parts)
    is_refused = bool(findings)
    results: dict[str, Repair] = {}
    for name, opened in open_parts(parts, probe).items():
        revision = plan.edited.get(name, opened)
        target = revision.target or opened.target
        try:
            repaired = attach_companion_files(apply_fixes(revision.replay(), target, options), target, probe)
            results[name] = ready_for_export(repaired, dry_run=dry_run)
            findings += in_part(name, results[name].diagnosis.findings)
        except Refusal as refusal:
            findings += in_part(name, refusal.findings)
            is_refused = True
    loose = open_loose_files(folder, [part.name for part in parts])
    faults = loose_findings(loose, options)
    accepted = [fault for fault in faults if is_accepted(fault, options)]
    if is_refused or any(error not in accepted for error in errors_in(faults)):
        raise Refusal([*findings, *faults])
    loose = apply_edits(loose, edits_of(accepted))
    result = _joined(loose, accepted, results, [*findings, *faults])
    models = {name: part.fixed for name, part in results.items()}
    for name, model in models.items():
        require_fit(writer, model.tree)
        require_free_folder(model, writer, replace(where, out=where.out / name))
    if dry_run:
        return result
    return with_export(result, export_pipeline(loose, models, writer, where, probe))


def _as_pipeline(folder: Path, where: Destination) -> Destination:
    if is_compiled(folder):
        title = "A pipeline compiled for AWS Neuron cannot be written anew"
        raise BadRequest.of("bad-request", title, "Export the weights of its parts one by one.")
    if where.names_a_file:
        raise BadRequest.of("bad-request", "A pipeline is exported as a folder", f"{where.out.name} names a file.")
    require_outside_cache(where.out)
    require_other_folder(where.out, folder)
    return replace(where, as_folder=True)


def _joined(loose: Checkpoint, accepted: list[Finding], parts: dict[str, Repair], findings: list[Finding]) -> Repair:
    """Joins the parts' repairs into one, in which each name starts with its part's name."""
    package = loose.package or Package()
    left_out = [*loose.left_out, *(LeftOut(name, OWN_CHECKPOINT) for name in package.subfolders)]
    applied = list(accepted)
    by_heading = {finding.heading: finding for finding in findings}
    for name, part in parts.items():
        left_out += [LeftOut(f"{name}/{entry.name}", entry.reason) for entry in part.left_out]
        applied += [by_heading.get(finding.heading, finding) for finding in in_part(name, part.applied)]
    fixed = replace(loose, tree={name: part.fixed.tree for name, part in parts.items()})
    first = next(iter(parts.values())).diagnosis
    diagnosis = replace(first, findings=(), steps=(), fixed=fixed, candidates=[], share=None, order={})
    return Repair(diagnosis.with_findings(findings), applied, fixed, left_out=tuple(left_out))
