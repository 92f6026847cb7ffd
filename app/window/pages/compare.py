"""The Compare page shows what changed between two files, as they are saved on disk."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

from ....engine.base.findings import Refusal, errors_in
from ....engine.base.verdict import worst
from ....engine.core.checkpoint import Checkpoint
from ....engine.formats.opening import open_or_explain
from ....engine.tasks.checkpoint_paths import distinct_names
from ....engine.tasks.inspect.diff import Outcome, compare
from ....engine.tasks.revision import Revision
from ....engine.tasks.run.evaluate import is_classifier
from ....widgets.common.controls import Action, choose_path
from ....widgets.common.lanes import Lane
from ....widgets.common.plot import load_plotting, png_of
from ....widgets.views.compare.compare_view import Compared, CompareView
from ..state.document import Document
from ..state.jobs import Job
from ..state.standing import DocumentStatus
from .page import Page, PageContext

LANE: Lane = "compare"


class Question(NamedTuple):
    before: Path
    after: Path
    match_names: bool = False


class ComparePage(Page):
    title = "Compare"
    icon = "compare"
    view: CompareView

    def __init__(self, context: PageContext) -> None:
        super().__init__(context)
        self.view = CompareView(self.workspace.jobs.replace)
        self.question: Question | None = None
        self.answer: Compared | Refusal | None = None
        self._sources: list[Checkpoint | None] = []  # The answer is about these openings of the two files.
        self._asked: Question | None = None
        self._job: Job | None = None
        self.view.pair_chosen.connect(self._choose)
        self.actions.groups.compare_wanted.connect(self._start_with)

    def is_available(self, document: Document) -> bool:
        return len(self.workspace.listed) > 1

    def fill(self, document: Document) -> None:
        listed = self.workspace.listed
        if not self.question or not {self.question.before, self.question.after} <= set(listed):
            self.question = self._usual_question((document.whole or document).path)
        if self.is_new("files", (listed[:], self.question)):
            self.view.show_files(distinct_names(listed), self.question.before, self.question.after)
        sources = [self.workspace.source_of(path) for path in self.question[:2]]
        was_reloaded = any(old and new is not old for old, new in zip(self._sources, sources, strict=False))
        if self.question != self._asked or was_reloaded:
            self._ask(self.question)
        self._sources = sources
        if self.is_new("answer", self.answer):
            self.view.show_comparison(self.answer if isinstance(self.answer, Compared) else None)
            if isinstance(self.answer, Refusal):
                self.view.show_doubts(errors_in(self.answer.findings))

    def status(self, document: Document) -> DocumentStatus | None:
        if isinstance(self.answer, Compared):
            comparison, synopsis = self.answer.comparison, self.answer.synopsis
            has_nan = any(block.has_non_finite for block in synopsis.blocks)
            state = "error" if has_nan else worst(comparison.findings) or "info"
            return DocumentStatus(state, synopsis.headline, synopsis.detail)
        if self.answer:
            return DocumentStatus("error", "These files cannot be compared", "Choose another file below.")
        return DocumentStatus("unchecked", "Comparing…" if self._job else "The comparison was stopped")

    def next_step(self, document: Document) -> Action | None:
        question = self.question
        if self._job or not question:
            return Action("Stop", partial(self.workspace.jobs.cancel, LANE))
        if not self.answer:
            return Action("Compare again", partial(self._put, question))
        if isinstance(self.answer, Refusal):
            return Action("Choose another file…", partial(self._choose, question.before, None))
        outcomes = {pair.outcome for pair in self.answer.lists["Different"]}
        if {Outcome.ADDED, Outcome.REMOVED} <= outcomes and not question.match_names:
            return Action("Pair renamed layers", partial(self._put, question._replace(match_names=True)))
        if document.target and is_classifier(document.target):
            return Action("Score both…", partial(self.actions.groups.run_on, "evaluate", question[:2]))
        return Action("Save as a picture…", lambda: self.actions.files.save_picture(png_of(self.view)))

    def _usual_question(self, current: Path) -> Question:
        """Compares the file in view with the one that was listed before it, or the first with the second."""
        listed = self.workspace.listed
        place = max(listed.index(current), 1) if current in listed else 1
        return Question(listed[place - 1], listed[place])

    def _start_with(self, paths: Sequence[Path]) -> None:
        """Of more than two files, the first and the last are compared. One file is compared with its neighbour."""
        if len(self.workspace.listed) < 2:
            self._choose(None, self.workspace.listed[0])
            return
        order = self.workspace.listed.index
        ends = min(paths, key=order), max(paths, key=order)
        self._put(Question(*ends) if len(paths) > 1 else self._usual_question(paths[0]))
        self.show()

    def _choose(self, before: Path | None, after: Path | None) -> None:
        def chosen(text: str) -> None:
            path = Path(text).absolute()
            self.workspace.document_of(path)
            self._put(Question(before or path, after or path))
            self.show()

        if before and after:
            self._put(Question(before, after))
        else:
            self.forget()  # The list goes back to its file, in case no other is chosen.
            self.changed.emit()
            choose_path(self.window, "The file to compare with", chosen, start=str(self.document.path.parent))

    def _put(self, question: Question) -> None:
        self.question = question
        self._asked = None
        self.changed.emit()

    def _ask(self, question: Question) -> None:
        def ended(answer: Compared | Refusal | None) -> None:
            if self._job is job:
                self._job = None
                self.answer = answer
                self.changed.emit()

        self._asked = question
        self.answer = None
        self.workspace.jobs.cancel(LANE)
        job = self._job = self.workspace.jobs.start(LANE, partial(_answer, question), ended, ended)


def _answer(question: Question) -> Compared:
    load_plotting()
    before, after = (Revision(open_or_explain(path)) for path in question[:2])
    return Compared.of(compare(before, after, match_names=question.match_names))
