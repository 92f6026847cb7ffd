"""Scores the open files on the user's data, each before and after its changes."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple
from weakref import WeakKeyDictionary

from PySide6.QtWidgets import QWidget

from ....engine.base.edit import Effect
from ....engine.base.findings import BadRequest, Refusal, obstacles
from ....engine.base.outcomes import outcome_of
from ....engine.base.wording import counted, figure, short_list
from ....engine.checks.context import Options
from ....engine.core.architecture import Architecture
from ....engine.edits.whole import Decline, Extract
from ....engine.probe.client import Probe
from ....engine.tasks.checkpoint_paths import distinct_names
from ....engine.tasks.revision import Input, Revision
from ....engine.tasks.run.evaluate import ACCEPTABLE, Data, Score, evaluate
from ....widgets.common.controls import Action
from ....widgets.common.marks import State
from ....widgets.dialogs.evaluation_dialogs import EvaluateDialog, EvaluationForm
from ....widgets.views.files.results_view import Line, ResultRow, Results
from ..state.document import Document
from ..state.workspace import Workspace

WORST_CLASSES = 8


class _Trial(NamedTuple):
    """Describes one row of the scores. A file that is not open is opened only when its turn comes."""

    name: str
    open: Callable[[], Revision]
    target: Architecture
    probe: Probe
    document: Document | None = None  # The score is kept for this document, for as long as it has this revision.
    revision: Revision | None = None


def computes_the_same(first: Revision, second: Revision) -> bool:
    return first.source is second.source and first.target is second.target and first.edits == second.edits


class EvaluateActions:
    def __init__(self, window: QWidget, workspace: Workspace, ended: Callable[[Results], None]) -> None:
        self.window = window
        self.workspace = workspace
        self.ended = ended
        self.form = EvaluationForm()
        self._scores: WeakKeyDictionary[Document, tuple[Revision, Score]] = WeakKeyDictionary()

    def score_of(self, document: Document) -> Score | None:
        """Returns None unless the document was scored as it is now."""
        revision, score = self._scores.get(document, (None, None))
        return score if revision and document.source and computes_the_same(revision, document.revision) else None

    def ask(self, inputs: Sequence[Input]) -> None:
        """A file with no model of its own takes that of the file in view, or else that of any open file."""
        documents = [self.workspace.current, *self.workspace.documents]
        usual = next((document for document in documents if document and document.target), None)
        if not usual or not usual.target:
            detail = "Choose the model that the weights are for, then evaluate."
            self.workspace.jobs.refused.emit(BadRequest.of("bad-target", "There is no model to run", detail))
            return
        trials = self._trials(inputs, usual.target, usual.probe())
        models = short_list(dict.fromkeys(trial.target.name for trial in trials))
        dialog = EvaluateDialog(self.window, len(inputs), models, self.form)
        dialog.accepted.connect(lambda: self._start(inputs, trials, dialog.form, ()))
        dialog.open()

    def _trials(self, inputs: Sequence[Input], usual: Architecture, probe: Probe) -> list[_Trial]:
        names = distinct_names(given.path for given in inputs)
        documents = {document.path: document for document in self.workspace.documents if document.source}
        trials = []
        for given in inputs:
            document = documents.get(given.path)
            if not document:
                trials.append(_Trial(names[given.path], given.open, usual, probe))
                continue
            target, its_probe = (document.target, document.probe()) if document.target else (usual, probe)
            for name, revision in _stages(names[given.path], document, document.revision):
                trials.append(_Trial(name, partial(replace, revision), target, its_probe))
            trials[-1] = trials[-1]._replace(document=document, revision=replace(document.revision, target=target))
        return trials

    def _start(
        self, inputs: Sequence[Input], trials: list[_Trial], form: EvaluationForm, accept: Sequence[str]
    ) -> None:
        self.form = form

        def done(scored: list[tuple[_Trial, Score | Refusal]]) -> None:
            outcomes = [outcome for _, outcome in scored]
            for trial, outcome in scored:
                if trial.document and trial.revision and isinstance(outcome, Score):
                    self._scores[trial.document] = trial.revision, outcome
            paths = [given.path for given in inputs]
            actions = [Action("Change the input…", lambda: self.ask([*map(self.workspace.input_of, paths)]))]
            refused = [found for outcome in outcomes if isinstance(outcome, Refusal) for found in outcome.findings]
            if codes := [found.code for found in refused if found.code in ACCEPTABLE]:
                actions.append(Action("Score anyway", partial(self._start, inputs, trials, form, [*accept, *codes])))
            self.ended(_results([trial.name for trial, _ in scored], outcomes, actions))

        work = partial(_score_all, trials, form.data(), Options(accept=accept))
        self.workspace.jobs.start("run", work, done)


def _stages(name: str, document: Document, revision: Revision) -> list[tuple[str, Revision]]:
    """Lists the rows of one file. An evaluation applies the safe fixes itself, so the file as it is declines them."""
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


def _score_all(trials: Sequence[_Trial], data: Data, options: Options) -> list[tuple[_Trial, Score | Refusal]]:
    scored: list[tuple[_Trial, Score | Refusal]] = []
    for trial in trials:
        opened = outcome_of(trial.open)
        if isinstance(opened, Refusal):
            scored.append((trial, opened))
            continue
        for row, revision in _for_each_set(trial, replace(opened, target=trial.target)):
            scored.append((row, outcome_of(partial(evaluate, revision, data, options, trial.probe))))
    return scored


def _for_each_set(trial: _Trial, revision: Revision) -> list[tuple[_Trial, Revision]]:
    """Gives a row each to a model and its moving average, unless the user has chosen one of them."""
    sets = revision.source.same_layout_sets
    if len(sets) < 2 or any(edit.effect is Effect.CHOOSES for edit in revision.edits):
        return [(trial, revision)]
    return [
        (
            trial._replace(name=f"{trial.name}: {weights.name}", document=None),
            replace(revision, edits=(*revision.edits, Extract(weights.name))),
        )
        for weights in sets
    ]


def _results(names: Sequence[str], outcomes: Sequence[Score | Refusal], actions: Sequence[Action]) -> Results:
    named = list(zip(names, outcomes, strict=True))
    rows = [_row(name, outcome) for name, outcome in named]
    scores = [(name, outcome) for name, outcome in named if isinstance(outcome, Score)]
    columns = ("File", "Accuracy", "Loss", "Samples", "Note")
    if not scores:
        return Results("Scores", "error", "No score could be taken", rows[-1].cells[-1][2:], columns, rows, actions)
    name, best = max(reversed(scores), key=lambda entry: entry[1].accuracy)
    headline = f"It gets {_accuracy(best)} right" if len(rows) == 1 else f"The best score is {_accuracy(best)}: {name}"
    if best.is_input_guessed:
        headline += ", on input whose preparation is a guess"
    detail = f"It was taken on {counted(best.samples, 'sample')}."
    if len(scores) < len(rows):
        detail += f" {len(rows) - len(scores):,} of the {len(rows):,} rows could not be scored."
    state: State = "warning" if any(score.findings for _, score in scores) else "info"
    return Results("Scores", state, headline, detail, columns, rows, actions)


def _row(name: str, outcome: Score | Refusal) -> ResultRow:
    findings = (obstacles(outcome.findings) or outcome.findings) if isinstance(outcome, Refusal) else outcome.findings
    lines: list[Line] = [(finding.severity, finding.heading, finding.detail) for finding in findings]
    if isinstance(outcome, Refusal):
        return ResultRow([name, "not run", "", "", f"✖ {findings[0].title}"], lines)
    lines += [("info", "What was scored", outcome.weights), ("info", "What the model was fed", outcome.preprocessing)]
    if outcome.classes:
        lines.append(("info", "By class, the worst first", _by_class(outcome)))
    note = f"▲ {findings[0].title}" if findings else ""
    return ResultRow([name, _accuracy(outcome), figure(outcome.loss), figure(outcome.samples), note], lines)


def _accuracy(score: Score) -> str:
    return f"{score.accuracy * 100:.2f} %"


def _by_class(score: Score) -> str:
    tried = [one for one in score.classes if one["samples"]]
    tried.sort(key=lambda one: one["correct"] / one["samples"])
    return short_list([f"{one['name']}: {one['correct']:,} of {one['samples']:,}" for one in tried], WORST_CLASSES)
