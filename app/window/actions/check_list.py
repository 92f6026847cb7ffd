"""What was checked of a document, what was not, and how to have that done."""

from collections.abc import Callable
from dataclasses import dataclass

from ....engine.base.findings import Topic, errors_in
from ....engine.base.verdict import worst
from ....engine.tasks.fixing.run_results import RunResult
from ....widgets.common.controls import Action
from ....widgets.views.diagnosis.file_summary import Check
from ....widgets.views.keys.difference_panel import VERDICT_STATES
from ..state.document import Document
from ..state.standing import losses

_VERDICTS = {"same": "Same outputs as the source", "different": "Outputs differ", "not-proved": "Outputs: not compared"}


@dataclass(frozen=True)
class CheckList:
    pick_model: Callable[[], object]
    run_of: Callable[[Document], RunResult | None]
    start_run: Callable[[], object]
    accuracy_of: Callable[[Document], float | None]
    measure: Callable[[], object]

    def of(self, document: Document) -> list[Check]:
        checks = [_wholeness(document), _values(document), _code(document), _fit(document, self.pick_model)]
        if document.comparison:
            verdict = document.comparison.verdict
            checks.append(Check(VERDICT_STATES[verdict], _VERDICTS[verdict]))
        if document.target and document.target.build:
            checks += [self._run(document), self._accuracy(document)]
        return checks

    def _run(self, document: Document) -> Check:
        run = self.run_of(document)
        if not run:
            return Check("unchecked", "Test run: not done", Action("Run", self.start_run))
        severity = worst(run.findings)
        return Check(severity, run.findings[0].title) if severity else Check("good", "A test run found nothing")

    def _accuracy(self, document: Document) -> Check:
        accuracy = self.accuracy_of(document)
        if accuracy is None:
            return Check("unchecked", "Accuracy: unknown", Action("Measure", self.measure))
        return Check("sound", f"Accuracy: {accuracy * 100:.2f} %")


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


def _code(document: Document) -> Check:
    if any(finding.topic is Topic.CODE for finding in document.findings):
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
