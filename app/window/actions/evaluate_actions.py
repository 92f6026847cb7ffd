"""Scores the open files on the user's data, each before and after its changes."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from weakref import WeakKeyDictionary

from PySide6.QtWidgets import QWidget

from ....engine.base.findings import BadRequest, Refusal
from ....engine.base.outcomes import outcome_of
from ....engine.base.wording import short_list
from ....engine.checks.context import Options
from ....engine.edits.whole import Decline
from ....engine.probe.client import Probe
from ....engine.tasks.revision import Revision
from ....engine.tasks.run.evaluate import Data, Score, evaluate
from ....widgets.dialogs.evaluation_dialogs import EvaluateDialog, EvaluationForm, ScoresDialog
from ..state.document import Document
from ..state.workspace import Workspace


def computes_the_same(first: Revision, second: Revision) -> bool:
    return first.source is second.source and first.target is second.target and first.edits == second.edits


class EvaluateActions:
    def __init__(self, window: QWidget, workspace: Workspace) -> None:
        self.window = window
        self.workspace = workspace
        self.form = EvaluationForm()
        self._scores: WeakKeyDictionary[Document, tuple[Revision, Score]] = WeakKeyDictionary()

    def score_of(self, document: Document) -> Score | None:
        """None unless it was measured as it is now."""
        revision, score = self._scores.get(document, (None, None))
        return score if revision and document.source and computes_the_same(revision, document.revision) else None

    def ask(self, documents: Sequence[Document]) -> None:
        """A file with no model of its own takes that of the file in view, or else of another among them."""
        candidates = [self.workspace.current, *documents]
        usual = next((document.target for document in candidates if document and document.target), None)
        if not usual:
            detail = "Choose the model that the weights are for, then evaluate."
            self.workspace.jobs.refused.emit(BadRequest.of("bad-target", "There is no model to run", detail))
            return
        revisions = {d: replace(d.revision, target=d.target or usual) for d in documents}
        models = short_list(dict.fromkeys((document.target or usual).name for document in documents))
        dialog = EvaluateDialog(self.window, len(documents), models, self.form)
        dialog.accepted.connect(lambda: self._start(revisions, dialog.form))
        dialog.open()

    def _start(self, revisions: Mapping[Document, Revision], form: EvaluationForm) -> None:
        self.form = form
        rows: list[tuple[str, Revision]] = []
        for document, revision in revisions.items():
            rows += _stages(self.workspace.name_of(document), document, revision)

        def done(outcomes: dict[Revision, Score | Refusal]) -> None:
            for document, revision in revisions.items():
                outcome = outcomes[revision]
                if isinstance(outcome, Score):
                    self._scores[document] = revision, outcome
            dialog = ScoresDialog(self.window, [(name, outcomes[revision]) for name, revision in rows])
            dialog.again.connect(lambda: self.ask([d for d in revisions if d in self.workspace.documents]))
            dialog.open()
            self.workspace.changed.emit()

        work = partial(_score_all, [revision for _, revision in rows], form.data(), self.workspace.probe)
        self.workspace.jobs.start("run", work, done)


def _stages(name: str, document: Document, revision: Revision) -> list[tuple[str, Revision]]:
    """The rows of one file. An evaluation applies the safe fixes by itself, so the file as it is declines them."""
    findings = [change.finding for change in document.changes]
    if document.snapshot:
        findings += document.snapshot.safe
    codes = {found.code for found in findings if found and found.is_safe_to_fix and found.severity == "error"}
    untouched = replace(revision, edits=tuple(Decline(code) for code in sorted(codes)))
    if not revision.edits:
        return (
            [(f"{name}, as it is", untouched), (f"{name}, with the safe fixes", revision)]
            if codes
            else [(name, revision)]
        )
    rows = [(f"{name}, before the changes", untouched)]
    has_other_changes = any(not change.finding or change.finding.code not in codes for change in document.changes)
    if codes and has_other_changes:
        rows.append((f"{name}, with only the safe fixes", replace(revision, edits=())))
    return [*rows, (f"{name}, after the changes", revision)]


def _score_all(revisions: Sequence[Revision], data: Data, probe: Probe) -> dict[Revision, Score | Refusal]:
    return {revision: outcome_of(partial(evaluate, revision, data, Options(), probe)) for revision in revisions}
