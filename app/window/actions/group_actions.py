"""Starts the jobs that take several files: repair, average, compare, evaluate and slim copies."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from PySide6.QtCore import QObject, Signal
from PySide6.QtWidgets import QWidget

from ....engine.base.edit import Edit
from ....engine.base.findings import BadRequest, Refusal, errors_in, obstacles
from ....engine.base.wording import counted, in_bytes
from ....engine.checks.context import Options
from ....engine.export.destination import Destination
from ....engine.export.writers.registry import WRITERS
from ....engine.tasks import meanings
from ....engine.tasks.average.checkpoints import average
from ....engine.tasks.checkpoint_paths import distinct_names, is_model_folder
from ....engine.tasks.fixing.fixes import Repair
from ....engine.tasks.recipes import open_recipe
from ....engine.tasks.repair.batch import repair_all
from ....engine.tasks.revision import Input, Revision
from ....engine.tasks.training.review import Review
from ....engine.tasks.training.slimming import Slimmed, slim, summary_of
from ....widgets.common.controls import Action
from ....widgets.common.marks import State
from ....widgets.dialogs.export_dialog import ExportChoice
from ....widgets.dialogs.job_dialogs import AverageDialog, RepairAllDialog
from ....widgets.dialogs.outcome_dialogs import show_in_folder
from ....widgets.dialogs.slim_dialog import SlimDialog
from ....widgets.views.files.results_view import Line, ResultRow, Results
from ..state.document import Document
from ..state.workspace import Workspace
from .evaluate_actions import EvaluateActions
from .export_outcome import Exported, outcome_of
from .export_plan import destination_for
from .file_actions import natural_format


class GroupActions(QObject):
    compare_wanted = Signal(object)  # It carries the paths that the user chose.
    ended = Signal(object)  # It carries the Results of a job.

    def __init__(self, window: QWidget, workspace: Workspace) -> None:
        super().__init__(window)
        self.window = window
        self.workspace = workspace
        self.jobs = workspace.jobs
        self.evaluation = EvaluateActions(window, workspace, self.ended.emit)

    def run(self, job: str, selected: Sequence[int]) -> None:
        """Runs a job on the open documents that have these numbers."""
        self.run_on(job, [self.workspace.documents[number].path for number in selected])

    def run_on(self, job: str, paths: Sequence[Path]) -> None:
        """Runs a job on these files. With none, or too few for the job, it takes all that are listed."""
        current = self.workspace.current
        assert current
        if job == "compare":
            self.compare_wanted.emit(paths or [(current.whole or current).path])
            return
        if len(paths) < (2 if job == "average" else 1):
            paths = self.workspace.listed
        inputs = [self.workspace.input_of(path) for path in paths]
        if job == "evaluate":
            self.evaluation.ask(inputs)
        elif job == "repair":
            self._repair(inputs)
        elif len(inputs) > 1:
            self._average(current, inputs)
        else:
            title = "An average needs several files"
            self.jobs.refused.emit(BadRequest.of("bad-request", title, "Drop the others on the window."))

    def accuracy(self, document: Document) -> float | None:
        """Returns None unless the document was scored as it is now."""
        score = self.evaluation.score_of(document)
        return score.accuracy if score else None

    def slim(self, review: Review) -> None:
        dialog = SlimDialog(self.window, review)
        probe = self.workspace.probe

        def start(folder: Path, verify: bool) -> None:
            def work() -> Results:
                return _slim_results(review, list(slim(review, folder, probe, verify=verify)), folder)

            self.jobs.start("export", work, self.ended.emit)

        dialog.chosen.connect(start)
        dialog.open()

    def _repair(self, inputs: list[Input]) -> None:
        dialog = RepairAllDialog(self.window, inputs[0].path.parent / "repaired", len(inputs))
        probe = self.workspace.probe
        protected = self.workspace.protected

        def work(folder: Path, recipe: str, to: str | None) -> Results:
            chosen = inputs
            if recipe:
                edits = tuple(open_recipe(Path(recipe)))
                chosen = [Input(given.path, partial(_with_edits, given, edits)) for given in inputs]
            outcomes = repair_all(chosen, Options(), Destination(folder, to, protected=protected), probe)
            names = distinct_names(given.path for given in inputs)
            by_path = {given.path: given for given in chosen}
            rows = [_repair_row(names[path], by_path[path], result) for path, result in outcomes]
            return _repair_results(rows, folder)

        def start() -> None:
            job = partial(work, Path(dialog.folder.text()), dialog.recipe.text(), dialog.format.currentData())
            self.jobs.start("export", job, self.ended.emit)

        dialog.accepted.connect(start)
        dialog.open()

    def _average(self, current: Document, inputs: list[Input]) -> None:
        form = natural_format(current) if current.is_readable else "torch"
        probe = self.workspace.probe
        protected = self.workspace.protected
        names = distinct_names(given.path for given in inputs)
        out = inputs[0].path.with_name(f"average{WRITERS[form].suffix}")
        dialog = AverageDialog(self.window, out, form, [names[given.path] for given in inputs])
        if all(is_model_folder(given.path) for given in inputs):  # The mean then keeps its config and its tokenizer.
            dialog.path.setText(f"{out.with_suffix('')}/")

        def write(choice: ExportChoice, shares: list[float], accept: Sequence[str]) -> None:
            def work() -> Repair:
                options = Options(dtype=choice.dtype, accept=accept)
                return average(inputs, shares, options, destination_for(choice, protected), probe)

            def failed(refusal: Refusal | None) -> None:
                if not refusal:
                    return
                actions = [Action("Change the average…", partial(self.run_on, "average", list(names)))]
                codes = [error.code for error in obstacles(refusal.findings)]
                if codes and set(codes) <= set(meanings.CODES):
                    actions.append(Action("Average anyway", partial(write, choice, shares, codes)))
                self.ended.emit(_refused_average(refusal, actions))

            self.jobs.start("export", work, self.workspace.exported.emit, failed)

        def start(choice: ExportChoice) -> None:
            shares = [share.value() for share in dialog.shares]
            # Unless the user has set a share, a copy counts once.
            write(choice, [] if set(shares) == {1} else shares, ())

        dialog.chosen.connect(start)
        dialog.open()


def _with_edits(given: Input, edits: tuple[Edit, ...]) -> Revision:
    return replace(given.open(), edits=edits)


def _refused_average(refusal: Refusal, actions: Sequence[Action]) -> Results:
    reasons = obstacles(refusal.findings) or refusal.findings
    rows = [ResultRow([reason.heading], [("error", reason.heading, reason.detail)]) for reason in reasons]
    return Results("Average", "error", "The average was stopped", "Nothing was written.", ("Reason",), rows, actions)


def _repair_row(name: str, given: Input, result: Repair | Refusal) -> ResultRow:
    if isinstance(result, Refusal):
        reasons = obstacles(result.findings) or errors_in(result.findings) or result.findings
        return ResultRow([name, f"✖ {reasons[0].title}"], [("error", one.heading, one.detail) for one in reasons])
    outcome = outcome_of(Exported.of(result, [given.open()]))
    claims = (*outcome.unconfirmed, *outcome.confirmed)
    mark = "✔" if outcome.state == "good" else "▲"
    return ResultRow([name, f"{mark} {outcome.headline}"], [(one.state, one.title, one.detail) for one in claims])


def _repair_results(rows: list[ResultRow], folder: Path) -> Results:
    marks = Counter(row.cells[1][0] for row in rows)
    state: State = "error" if marks["✖"] else "warning" if marks["▲"] else "good"
    headline = f"Repaired {len(rows) - marks['✖']:,} of {counted(len(rows), 'file')}"
    show = Action("Show in folder", partial(show_in_folder, folder))
    return Results("Repairs", state, headline, f"They are in {folder}.", ("File", "Result"), rows, [show])


def _slim_results(review: Review, outcomes: list[Slimmed], folder: Path) -> Results:
    rows = []
    for outcome in outcomes:
        lines: list[Line] = [("error" if outcome.refusal else "info", outcome.text, str(outcome.written or ""))]
        sizes = in_bytes(outcome.save.size), in_bytes(outcome.size) if outcome.written else ""
        rows.append(ResultRow([review.names[outcome.save.path], *sizes, outcome.text], lines))
    headline, _, detail = summary_of(outcomes).partition(". ")
    state: State = "error" if any(outcome.refusal for outcome in outcomes) else "sound"
    show = Action("Show in folder", partial(show_in_folder, folder))
    columns = ("Save", "Before", "After", "Result")
    return Results("Slim copies", state, headline, f"{detail} The copies are in {folder}.", columns, rows, [show])
