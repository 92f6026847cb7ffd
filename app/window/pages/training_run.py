"""The Training run page judges the listed files together. Files that are no run get only its table."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

from ....engine.base.wording import counted, in_bytes
from ....engine.formats.opening import open_checkpoint
from ....engine.tasks.training.resuming import resuming_lines
from ....engine.tasks.training.review import Review, TrainingRun
from ....engine.tasks.training.saves import Health, Save
from ....widgets.common.controls import Action
from ....widgets.common.marks import State
from ....widgets.views.files.saves_view import Advice, SavesView
from ..state.document import Document
from ..state.run_review import RunReview
from ..state.standing import DocumentStatus
from .page import Page, PageContext, Subject

MANY = 3  # When so many files are opened at once, the window opens on this page.
AVERAGED = 3


class TrainingRunPage(Page):
    title = "Training run"
    icon = "curve"
    shows_model = False
    view: SavesView

    def __init__(self, context: PageContext) -> None:
        super().__init__(context)
        self.view = SavesView()
        self.checking = RunReview(self.workspace)
        self.review: Review | None = None
        self._metric = ""  # The user chose to rank the saves by this.
        self._run_name = ""
        self.checking.changed.connect(self._take_review)
        self.view.metric_chosen.connect(self._rank_by)
        self.view.run_chosen.connect(self._choose_run)
        self.view.slim_wanted.connect(self._slim)
        self.view.saves.table.opened.connect(self._open)
        self.view.saves.job_wanted.connect(lambda job: self.actions.groups.run_on(job, self.view.saves.chosen()))

    @property
    def runs(self) -> list[TrainingRun]:
        return [run for run in self.review.runs if run.clock] if self.review else []

    @property
    def run(self) -> TrainingRun | None:
        """Returns the run that the user chose, or else one that broke, or else the longest."""

        def interest(run: TrainingRun) -> tuple[bool | int, ...]:
            return run.name == self._run_name, run.first_broken is not None, len(run.saves)

        return max(self.runs, key=interest, default=None)

    def is_available(self, document: Document) -> bool:
        return len(self.workspace.listed) > 1

    def opens_first(self, documents: Sequence[Document]) -> bool:
        return self.workspace.arrived >= MANY

    def fill(self, document: Document) -> None:
        review = self.review
        run = self.run
        if not review or not self.is_new("review", (review, run, self.checking.is_complete)):
            return
        self.view.show_review(review, self.runs, run)
        if run and self.checking.is_complete:
            self.view.show_advice(self._advice(run))
            self.view.show_space(review)
        elif self.is_new("waiting", self.workspace.listed[:]):
            self.view.show_waiting("Every value of every save is being read.")

    def subject(self, document: Document) -> Subject | None:
        saves = self.review.saves if self.review else ()
        facts = counted(len(self.workspace.listed), "save" if self.run else "file")
        if size := sum(save.size for save in saves):
            facts += f" · {in_bytes(size)}"
        return Subject(self.workspace.listed[0].parent.name if not self.run else self.run.folder.name, facts, "folder")

    def status(self, document: Document) -> DocumentStatus | None:
        if not self.review:
            return DocumentStatus("unchecked", "Opening…")
        run = self.run
        saves = run.saves if run else self.review.saves
        state = _state_of(saves)
        if not self.checking.is_complete:
            checked = sum(save.health is not Health.UNCHECKED for save in self.review.saves)
            headline = f"{checked:,} of {counted(len(self.review.saves), 'file')} checked"
            detail = (
                "The verdict follows once all are checked." if self.checking.is_running else "The check was stopped."
            )
            return DocumentStatus("error" if state == "error" else "unchecked", headline, detail)
        if not run:
            return DocumentStatus(state, self.review.headline, "Each file was checked as it is on disk.")
        if len(self.runs) == 1 and len(run.saves) == len(self.review.saves):
            return DocumentStatus(state, run.headline, run.detail)
        # Whatever else is in the list counts too, so that one good run cannot hide another's trouble.
        everything = _state_of(self.review.saves)
        return DocumentStatus(everything, f"{run.name}: {run.headline}", f"{run.detail} {self.review.headline} in all.")

    def next_step(self, document: Document) -> Action | None:
        run = self.run
        if not self.checking.is_complete:
            if self.checking.is_running:
                return Action("Stop", self.workspace.jobs.cancel)
            return Action("Check the rest", self._check_the_rest)
        if run and run.resume_from and (run.timeline[-1].health.is_bad or not run.best):
            return Action(f"Resume from {run.moment(run.resume_from)}", partial(self._resume, run.resume_from))
        if run and run.best:
            return Action("Open the best save", partial(self._open, run.best))
        saves = self.review.saves if self.review else ()
        worst = min(saves, key=lambda save: list(Health).index(save.health))
        return Action(
            "Open the first file" if worst.health is Health.GOOD else "Open the worst", partial(self._open, worst)
        )

    def _advice(self, run: TrainingRun) -> list[Advice]:
        advice = []
        if run.first_broken:
            text = f"{run.first_broken.reason}."
            action = Action("Show the first NaN", partial(self._show_nan, run.first_broken))
            advice.append(Advice(f"See what broke at {run.moment(run.first_broken)}", text, action))
        elif save := run.resume_from:
            text = "It holds the optimizer's state too." if save.training_state else "It holds no optimizer state."
            action = Action("Show the lines for your script", partial(self._resume, save))
            advice.append(Advice(f"Resume from {run.moment(save)}", text, action))
        best = run.ranking(run.metrics[0])[:AVERAGED] if run.metrics else []
        if len(best) > 1:
            action = Action("Average the best…", partial(self.actions.groups.run_on, "average", [s.path for s in best]))
            advice.append(Advice(f"Average the best {len(best)}", f"They are {run.moments(best)}.", action))
        return advice

    def _take_review(self) -> None:
        checked = self.checking.review
        is_recorded = checked and any(self._metric in run.metrics for run in checked.runs)
        self.review = checked and checked.ranked_by(self._metric if is_recorded else "")
        self.title, self.icon = ("Training run", "curve") if self.run else ("All files", "files")
        self.changed.emit()

    def _rank_by(self, metric: str) -> None:
        self._metric = metric
        self._take_review()

    def _choose_run(self, place: int) -> None:
        run = self.runs[place]
        self._run_name = run.name
        self.changed.emit()
        self.view.saves.table.go_to((run.last_good or run.saves[-1]).path)

    def _check_the_rest(self) -> None:
        for document in self.workspace.documents:
            document.check()
        self.checking.check_again()
        self.changed.emit()

    def _open(self, save: Save) -> None:
        self.workspace.visit(self.workspace.document_of(save.path))

    def _show_nan(self, save: Save) -> None:
        document = self.workspace.document_of(save.path)
        self.workspace.select(document)
        document.when_settled(self.actions.fixes.problems_wanted.emit)

    def _resume(self, save: Save) -> None:
        self.workspace.jobs.start("engine", partial(_lines_for, save.path), self.view.show_lines)

    def _slim(self) -> None:
        if self.review:
            self.actions.groups.slim(self.review)


def _lines_for(path: Path) -> str:
    return resuming_lines(open_checkpoint(path))


def _state_of(saves: Sequence[Save]) -> State:
    if any(save.health.is_bad for save in saves):
        return "error"
    return "warning" if any(save.health is Health.FIXABLE for save in saves) else "sound"
