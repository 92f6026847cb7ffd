"""Repairs a pipeline part by part, and exports it as one folder."""

from dataclasses import replace
from pathlib import Path

from ...base.findings import BadRequest, Finding, Refusal, errors_in
from ...checks.context import Options, only_device_tags
from ...checks.diagnosis import edits_of, is_accepted
from ...core.checkpoint import Checkpoint
from ...core.lineage import LeftOut
from ...core.package import Package
from ...edits.base import apply_edits
from ...export.destination import Destination
from ...export.pipelines import export_pipeline
from ...formats.opening import open_loose_files
from ...probe.client import Probe
from ..fixing.fixes import Repair, apply_fixes
from ..pipeline import absences, in_part, is_compiled, is_pipeline, loose_findings, open_parts, parts_of
from ..revision import Input, Revision
from .companions import OWN_CHECKPOINT, packaged, require_other_folder
from .single import plan_output, repair


def repair_input(
    given: Input, options: Options, where: Destination, probe: Probe, recipe: Path | None = None, dry_run: bool = False
) -> Repair:
    """Whatever a path holds: a file, a model's folder or a pipeline."""
    revision = given.open()
    if not is_pipeline(given.path):
        return repair(revision, options, where, probe, recipe=recipe, dry_run=dry_run)
    if recipe or revision.edits or revision.target or options.extend_positions:
        title = "A target, a recipe or an edit is for one model, and a pipeline has several"
        raise BadRequest.of("bad-request", title, "Repair that part by itself, from its own subfolder.")
    return repair_pipeline(given.path, options, where, probe, dry_run=dry_run)


def repair_pipeline(
    folder: Path,
    options: Options,
    where: Destination,
    probe: Probe,
    edited: dict[str, Revision] | None = None,
    dry_run: bool = False,
) -> Repair:
    """Nothing is written unless every part is sound. `edited` has, by name, the parts that the user has worked on."""
    where = _as_pipeline(folder, options, where)
    parts = parts_of(folder)
    writer, options = plan_output(Checkpoint("pipeline", {}), None, options, where)
    findings = absences(folder, parts)
    is_refused = bool(findings)
    results: dict[str, Repair] = {}
    for name, opened in open_parts(parts, probe).items():
        revision = (edited or {}).get(name, opened)
        target = revision.target or opened.target
        try:
            results[name] = packaged(apply_fixes(revision.replay(), target, options), target, probe)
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
    if dry_run:
        return result
    models = {name: part.fixed for name, part in results.items()}
    return replace(result, export=export_pipeline(loose, models, writer, where, probe))


def _as_pipeline(folder: Path, options: Options, where: Destination) -> Destination:
    if options.keep_objects:
        raise only_device_tags()
    if is_compiled(folder):
        title = "A pipeline compiled for AWS Neuron cannot be written anew"
        raise BadRequest.of("bad-request", title, "Export the weights of its parts one by one.")
    if where.names_a_file:
        raise BadRequest.of("bad-request", "A pipeline is exported as a folder", f"{where.out.name} names a file.")
    require_other_folder(where.out, folder)
    return replace(where, as_folder=True)


def _joined(loose: Checkpoint, accepted: list[Finding], parts: dict[str, Repair], findings: list[Finding]) -> Repair:
    """One account of it all, in which each name starts with its part's."""
    package = loose.package or Package()
    left_out = [*loose.left_out, *(LeftOut(name, OWN_CHECKPOINT) for name in package.subfolders)]
    applied = list(accepted)
    by_title = {finding.title: finding for finding in findings}
    for name, part in parts.items():
        left_out += [LeftOut(f"{name}/{entry.name}", entry.reason) for entry in part.left_out]
        applied += [by_title.get(finding.title, finding) for finding in in_part(name, part.applied)]
    fixed = replace(loose, tree={name: part.fixed.tree for name, part in parts.items()})
    first = next(iter(parts.values())).diagnosis
    diagnosis = replace(first, findings=(), steps=(), fixed=fixed, candidates=[], share=None, order={})
    return Repair(diagnosis.with_findings(findings), applied, fixed, left_out=tuple(left_out))
