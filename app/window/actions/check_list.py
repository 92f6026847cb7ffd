"""What was checked of a document, what was not, and how to have that done."""

from collections.abc import Callable, Sequence

from ....engine.base.findings import Finding, Topic, errors_in
from ....widgets.views.findings_view import Action
from ....widgets.views.overview import Check
from ..state.document import Document
from ..state.standing import losses


def checks_of(document: Document, pick_model: Callable[[], object]) -> list[Check]:
    findings = document.findings
    return [_wholeness(document), _values(document), _code(document, findings), _fit(document, pick_model)]


def _wholeness(document: Document) -> Check:
    if losses(document.revision):
        return Check("salvaged", "Part of the file is missing")
    unfixed = [error for error in errors_in(document.revision.source.findings) if not error.fix]
    return Check("error", unfixed[0].title) if unfixed else Check("good", "The file is whole")


def _values(document: Document) -> Check:
    if damage := errors_in(document.known_value_findings):
        return Check("error", damage[0].title)
    if document.value_findings is not None:
        return Check("good", "No NaN or infinity")
    if document.is_scanning:
        return Check("unchecked", "Reading the values…")
    return Check("unchecked", "Values: not read", Action("Read", document.check))


def _code(document: Document, findings: Sequence[Finding]) -> Check:
    if any(finding.topic is Topic.CODE for finding in findings):
        return Check("error", "Loading it would run code")
    if document.revision.source.has_finding(Topic.CODE):
        return Check("pending", "Its code will be left out")
    return Check("good", "Names nothing known to run code")


def _fit(document: Document, pick_model: Callable[[], object]) -> Check:
    if not document.target:
        return Check("unchecked", "Keys: not checked", Action("Model…", pick_model))
    assert document.snapshot
    own = document.snapshot.checkpoint.findings
    errors = [error for error in errors_in(document.snapshot.diagnosis.findings) if error.topic is not Topic.DEVICE]
    if any(error not in own for error in errors):
        return Check("error", "Does not fit the model yet")
    if any(error.stops_checks and not error.fix for error in errors):
        return Check("unchecked", "Keys: not checked")
    if document.has_unexported_changes:
        return Check("pending", "Fits the model, once exported")
    return Check("good", "Keys and shapes fit the model")
