"""What the menus do with several documents: repair all, average, compare and evaluate."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

from PySide6.QtWidgets import QWidget

from ....engine.base.findings import BadRequest, Refusal, obstacles
from ....engine.checks.context import Options
from ....engine.export.destination import Destination
from ....engine.export.writers.registry import WRITERS
from ....engine.tasks.average.checkpoints import average
from ....engine.tasks.fixing.fixes import Repair
from ....engine.tasks.inspect.diff import Comparison, compare
from ....engine.tasks.recipes import open_recipe
from ....engine.tasks.repair.batch import repair_all
from ....engine.tasks.revision import Input, Revision
from ....widgets.common.plot import load_plotting
from ....widgets.common.tree import Node
from ....widgets.dialogs.comparison_dialog import ComparisonDialog, comparison_nodes
from ....widgets.dialogs.export_dialog import ExportChoice
from ....widgets.dialogs.job_dialogs import AverageDialog, RepairAllDialog, RepairedDialog
from ..state.document import Document
from ..state.workspace import Workspace
from .evaluate_actions import EvaluateActions
from .export_outcome import Exported, outcome_of
from .export_plan import destination_for
from .file_actions import natural_format


class Member(NamedTuple):
    """What a worker needs of a document, which itself belongs to the GUI thread."""

    name: str
    revision: Revision

    def as_input(self) -> Input:
        return Input(self.revision.source.path, lambda: self.revision)


class GroupActions:
    def __init__(self, window: QWidget, workspace: Workspace, save_picture: Callable[[bytes], None]) -> None:
        self.window = window
        self.workspace = workspace
        self.jobs = workspace.jobs
        self.save_picture = save_picture
        self.evaluation = EvaluateActions(window, workspace)

    def run(self, job: str, selected: Sequence[int]) -> None:
        """On the documents with these numbers, or on all if they are too few for the job."""
        documents = self.workspace.documents
        if len(selected) >= (2 if job in ("average", "compare") else 1):
            documents = [documents[number] for number in selected]
        documents = [document for document in documents if not document.pipeline]
        members = [Member(self.workspace.name_of(d), d.revision) for d in documents if d.source and d.snapshot]
        if not members or len(members) < len(documents):
            self._refuse("Some of the files are not open", "Wait for them, or close them.")
        elif job == "compare" and len(members) != 2:
            self._refuse("Compare needs two files", "Open two, or select two in All files.")
        elif job == "average" and len(members) < 2:
            self._refuse("An average needs several files", "Drop the others on the window.")
        elif job == "repair":
            self._repair(documents[0], members)
        elif job == "average":
            self._average(documents[0], members)
        elif job == "compare":
            self._compare(*members)
        else:
            self.evaluation.ask(documents)

    def accuracy(self, document: Document) -> float | None:
        """None unless it was measured as it is now."""
        score = self.evaluation.score_of(document)
        return score.accuracy if score else None

    def _refuse(self, title: str, detail: str) -> None:
        self.jobs.refused.emit(BadRequest.of("bad-request", title, detail))

    def _repair(self, first: Document, members: list[Member]) -> None:
        dialog = RepairAllDialog(self.window, first.path.parent / "repaired", len(members))
        probe = self.workspace.probe
        protected = self.workspace.protected

        def work(folder: Path, recipe: str, to: str | None) -> list[list[str]]:
            chosen = members
            if recipe:
                edits = tuple(open_recipe(Path(recipe)))
                chosen = [Member(name, replace(revision, edits=edits)) for name, revision in members]
            inputs = [member.as_input() for member in chosen]
            outcomes = repair_all(inputs, Options(deep=True), Destination(folder, to, protected=protected), probe)
            return [_repair_cells(member, result) for member, (_, result) in zip(members, outcomes, strict=True)]

        def start() -> None:
            job = partial(work, Path(dialog.folder.text()), dialog.recipe.text(), dialog.format.currentData())
            self.jobs.start("export", job, lambda rows: RepairedDialog(self.window, rows).open())

        dialog.accepted.connect(start)
        dialog.open()

    def _average(self, first: Document, members: list[Member]) -> None:
        form = natural_format(first)
        probe = self.workspace.probe
        out = first.path.with_name(f"average{WRITERS[form].suffix}")
        dialog = AverageDialog(self.window, out, form, [member.name for member in members])

        def work(choice: ExportChoice, shares: list[float]) -> Repair:
            inputs = [member.as_input() for member in members]
            return average(
                inputs, shares, Options(dtype=choice.dtype), destination_for(choice, self.workspace.protected), probe
            )

        def start(choice: ExportChoice) -> None:
            job = partial(work, choice, [share.value() for share in dialog.shares])
            self.jobs.start("export", job, self.workspace.exported.emit)

        dialog.chosen.connect(start)
        dialog.open()

    def _compare(self, before: Member, after: Member) -> None:
        def work() -> tuple[Comparison, Sequence[Node]]:
            load_plotting()
            result = compare(before.revision, after.revision)
            return result, comparison_nodes(result)

        def show(result: tuple[Comparison, Sequence[Node]]) -> None:
            dialog = ComparisonDialog(self.window, f"{before.name} → {after.name}", *result)
            dialog.png_made.connect(self.save_picture)
            dialog.open()

        self.jobs.start("run", work, show)


def _repair_cells(member: Member, result: Repair | Refusal) -> list[str]:
    if isinstance(result, Refusal):
        reason = (obstacles(result.findings) or result.findings)[0]
        return [member.name, f"✖ {reason.title}", reason.detail]
    outcome = outcome_of(Exported.of(result, [member.revision]))
    claims = (*outcome.unconfirmed, *outcome.confirmed)
    mark = "✔" if outcome.state == "good" else "▲"
    return [member.name, f"{mark} {outcome.headline}", " ".join(f"{claim.title}. {claim.detail}" for claim in claims)]
