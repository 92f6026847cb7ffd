"""Diagnoses a pickled file for a copy that keeps its objects."""

from collections.abc import Iterator
from dataclasses import replace

from ..base.findings import Finding, Topic
from ..checks.check import Stage
from ..checks.context import CheckContext
from ..checks.diagnosis import Diagnosis, diagnose
from ..checks.file.private_text import uncleaned_findings
from .pickled_classes import FoundClasses, find_pickled_classes
from .plan import ObjectsPlan


def diagnose_with_objects_kept(plan: ObjectsPlan) -> Diagnosis:
    return diagnosis_and_classes(plan)[0]


def diagnosis_and_classes(plan: ObjectsPlan) -> tuple[Diagnosis, FoundClasses]:
    """Checks the file itself, since the copy changes no key and no value, and looks for the classes that it names."""
    source = plan.revision.source
    findings = [kept for finding in source.findings for kept in _as_it_affects_a_copy(finding)]
    diagnosis = diagnose(replace(source, findings=tuple(findings)), None, plan.options, [Stage.FILE])
    private = uncleaned_findings(CheckContext(source, None, plan.options, []))
    is_sound = source.is_readable and not diagnosis.blocking
    classes = find_pickled_classes(source, plan.revision.target_request, plan.probe) if is_sound else FoundClasses()
    return diagnosis.with_findings([*private, *classes.findings]), classes


def _as_it_affects_a_copy(finding: Finding) -> Iterator[Finding]:
    if finding.topic in (Topic.OBJECTS, Topic.LOADER):
        return
    if finding.topic is Topic.DEVICE:  # The device is in the objects' own code, which plain data would leave behind.
        yield replace(finding, severity="error")
    elif finding.topic is Topic.PIECE:  # The copy is as good a piece of the whole as the source was.
        yield replace(finding, severity="warning")
    elif finding.severity == "error" and finding.topic is not Topic.PACKING:
        yield replace(finding, fix=None, detail=f"{finding.detail} Keeping the objects would copy this fault.")
    else:
        yield finding
