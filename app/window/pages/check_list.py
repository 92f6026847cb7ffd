"""Lists what was checked of a document, what was not, and how to have that done."""

from collections.abc import Callable
from functools import partial

from ....engine.base.findings import Topic, errors_in
from ....engine.base.verdict import worst
from ....engine.tasks.run.evaluate import is_classifier
from ....widgets.common.controls import Action
from ....widgets.views.keys.difference_panel import VERDICT_STATES
from ....widgets.views.overview.checks_card import Check
from ..state.document import Document
from ..state.standing import losses
from .page import Page
from .trial_run import TrialRunPage

_VERDICTS = {
    "same": "Same outputs as the original model",
    "different": "Outputs differ from the original's",
    "not-proved": "Outputs not compared",
}


def checks_of(document: Document, page: Page) -> list[Check]:
    """Returns the lines of the list. Their links act through the page that shows them."""
    checks = [_wholeness(document), _values(document), _code(document), _fit(document, page.actions.targets.pick)]
    if document.comparison:
        verdict = document.comparison.verdict
        checks.append(Check(VERDICT_STATES[verdict], _VERDICTS[verdict]))
    if document.target and document.target.build:
        checks.append(_trial_run(document, page.find(TrialRunPage)))
    if document.target and is_classifier(document.target):
        checks.append(_accuracy(document, page))
    return checks


def _trial_run(document: Document, page: TrialRunPage) -> Check:
    run = page.runs.result_of(document)
    if not run:
        return Check("unchecked", "Test run: not done", Action("Run", page.start))
    severity = worst(run.findings)
    return Check(severity, run.findings[0].title) if severity else Check("good", "A test run found nothing wrong")


def _accuracy(document: Document, page: Page) -> Check:
    groups = page.actions.groups
    accuracy = groups.accuracy(document)
    if accuracy is None:
        measure = partial(groups.run, "evaluate", [page.workspace.documents.index(document)])
        return Check("unchecked", "Accuracy: not measured", Action("Measure…", measure))
    return Check("sound", f"Accuracy: {accuracy * 100:.2f} %")


def _wholeness(document: Document) -> Check:
    if losses(document.revision):
        return Check("salvaged", "Part of the file is missing")
    unfixed = [error for error in errors_in(document.revision.source.findings) if not error.fix]
    unfixed += [error for error in document.known_value_findings if error.code == "checksum"]
    return Check("error", unfixed[0].title) if unfixed else Check("good", "The file is whole")


def _values(document: Document) -> Check:
    if damage := errors_in(document.known_value_findings):
        return Check("error", damage[0].title)
    if doubts := [finding for finding in document.known_value_findings if finding.severity == "warning"]:
        return Check("warning", doubts[0].title)
    if document.value_findings is not None:
        return Check("good", "No NaN in what is left" if losses(document.revision) else "No NaN or infinity")
    if document.is_scanning:
        return Check("unchecked", "Checking the values…")
    return Check("unchecked", "Values: not checked", Action("Check", document.check))


def _code(document: Document) -> Check:
    if any(finding.topic is Topic.CODE for finding in document.findings):
        return Check("error", "Loading it would run code")
    if document.revision.source.has_finding(Topic.CODE):
        return Check("pending", "Its code will be left out")
    return Check("good", "No known unsafe code")


def _fit(document: Document, pick_model: Callable[[], object]) -> Check:
    if not document.target:
        return Check("unchecked", "Fit to a model: not checked", Action("Choose…", pick_model))
    assert document.snapshot
    own = document.snapshot.checkpoint.findings
    errors = [error for error in errors_in(document.snapshot.diagnosis.findings) if error.topic is not Topic.DEVICE]
    if any(error not in own for error in errors):
        return Check("error", "Does not fit the model yet")
    if any(error.stops_checks and not error.fix for error in errors):
        return Check("unchecked", "Fit to a model: not checked")
    if any(finding.withdrawn_by_run for finding in document.problems):
        return Check("unproved", "Fits the model, by a guess")
    if document.has_unexported_changes:
        return Check("pending", "Fits the model, once exported")
    return Check("good", "Names and shapes fit the model")
