"""What the menus do with several documents: repair all, average, compare and evaluate."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple, TypeVar

from PySide6.QtWidgets import QWidget

from ....engine.base.findings import BadRequest, Refusal, obstacles
from ....engine.base.wording import figure, short_list
from ....engine.checks.context import Options
from ....engine.edits.recipe import read_recipe
from ....engine.export.exporting import Destination
from ....engine.export.writers.registry import WRITERS
from ....engine.tasks.average import average
from ....engine.tasks.batch import repair_all
from ....engine.tasks.compare import Comparison, compare
from ....engine.tasks.evaluate import Data, Score, evaluate_all, parse_normalization
from ....engine.tasks.repair import Repair
from ....engine.tasks.revision import Input, Revision
from ....widgets.common.plot import load_plotting
from ....widgets.common.tree import Node
from ....widgets.dialogs.comparison_dialog import ComparisonDialog, comparison_nodes
from ....widgets.dialogs.export_dialog import ExportChoice
from ....widgets.dialogs.job_dialogs import AverageDialog, EvaluateDialog, RepairAllDialog, ResultsDialog
from ..state.document import Document
from ..state.workspace import Workspace
from .file_actions import destination, natural_format, show_export

T = TypeVar("T")


class Member(NamedTuple):
    """What a worker needs of a document, which itself belongs to the GUI thread."""

    name: str
    revision: Revision

    def as_input(self) -> Input:
        return Input(self.revision.source.path, lambda: self.revision)


class GroupActions:
    def __init__(self, window: QWidget, workspace: Workspace, save_picture: Callable[[bytes], None]) -> None:
        self.window, self.workspace, self.jobs, self.save_picture = window, workspace, workspace.jobs, save_picture

    def run(self, job: str, selected: Sequence[int]) -> None:
        everything = self.workspace.documents
        documents = [
            d for d in ([everything[n] for n in selected] if len(selected) > 1 else everything) if not d.pipeline
        ]
        members = [Member(self.workspace.name_of(d), d.revision) for d in documents if d.source and d.snapshot]
        if not members or len(members) < len(documents):
            self._refuse("Some of the files are not open", "Wait for them, or close them.")
        elif job == "compare" and len(members) != 2:
            self._refuse("Compare needs two files", "Open two, or select two in the All files tab.")
        elif job == "average" and len(members) < 2:
            self._refuse("An average needs several files", "Drop the others on the window.")
        else:
            tasks = {
                "repair": self._repair,
                "average": self._average,
                "compare": self._compare,
                "evaluate": self._evaluate,
            }
            tasks[job](documents, members)

    def _refuse(self, title: str, detail: str) -> None:
        self.jobs.refused.emit(BadRequest.of("bad-request", title, detail))

    def _repair(self, documents: list[Document], members: list[Member]) -> None:
        dialog, probe = (
            RepairAllDialog(self.window, documents[0].path.parent / "repaired", len(members)),
            self.workspace.probe,
        )
        protected = self.workspace.protected

        def work(folder: Path, recipe: str, to: str | None) -> list[list[str]]:
            chosen = members
            if recipe:
                edits = tuple(read_recipe(Path(recipe)))
                chosen = [Member(name, replace(revision, edits=edits)) for name, revision in members]
            inputs = [member.as_input() for member in chosen]
            outcomes = repair_all(inputs, Options(deep=True), Destination(folder, to, protected=protected), probe)
            return _rows(members, outcomes, _repair_cells)

        def start() -> None:
            job = partial(work, Path(dialog.folder.text()), dialog.recipe.text(), dialog.format.currentData())
            self.jobs.start("export", job, partial(self._show_table, "Repaired", ["File", "Result", "Details"]))

        dialog.accepted.connect(start)
        dialog.open()

    def _average(self, documents: list[Document], members: list[Member]) -> None:
        form, probe = natural_format(documents[0]), self.workspace.probe
        out = documents[0].path.with_name(f"average{WRITERS[form].suffix}")
        dialog = AverageDialog(self.window, out, form, [member.name for member in members])

        def work(choice: ExportChoice, shares: list[float]) -> Repair:
            inputs = [member.as_input() for member in members]
            return average(inputs, shares, Options(dtype=choice.dtype), destination(choice, self.workspace), probe)

        def start(choice: ExportChoice) -> None:
            job = partial(work, choice, [share.value() for share in dialog.shares])
            self.jobs.start("export", job, lambda result: show_export(self.window, result))

        dialog.chosen.connect(start)
        dialog.open()

    def _compare(self, _: list[Document], members: list[Member]) -> None:
        def work() -> tuple[Comparison, Sequence[Node]]:
            load_plotting()
            result = compare(members[0].revision, members[1].revision)
            return result, comparison_nodes(result)

        def show(result: tuple[Comparison, Sequence[Node]]) -> None:
            dialog = ComparisonDialog(self.window, f"{members[0].name} → {members[1].name}", *result)
            dialog.png_made.connect(self.save_picture)
            dialog.open()

        self.jobs.start("export", work, show)

    def _evaluate(self, _: list[Document], members: list[Member]) -> None:
        dialog, probe = EvaluateDialog(self.window, len(members)), self.workspace.probe
        usual = self.workspace.current.target if self.workspace.current else None

        def work(data: Data, normalize: str) -> list[list[str]]:
            data = replace(data, normalize=parse_normalization(normalize) if normalize else None)

            chosen = [Member(name, replace(revision, target=revision.target or usual)) for name, revision in members]
            outcomes = evaluate_all([member.as_input() for member in chosen], data, Options(), probe)
            return _rows(members, outcomes, _score_cells)

        def start() -> None:
            job = partial(
                work, Data(Path(dialog.data.text()), None, dialog.batch.value()), dialog.normalize.text().strip()
            )
            self.jobs.start("export", job, partial(self._show_table, "Evaluation", ["File", "Accuracy", "Loss"]))

        dialog.accepted.connect(start)
        dialog.open()

    def _show_table(self, title: str, columns: list[str], rows: list[list[str]]) -> None:
        ResultsDialog(self.window, title, columns, rows).open()


def _rows(
    members: Sequence[Member], outcomes: Iterable[tuple[Path, T | Refusal]], cells: Callable[[T], list[str]]
) -> list[list[str]]:
    rows = []
    for member, (_, outcome) in zip(members, outcomes, strict=True):
        if isinstance(outcome, Refusal):
            reason = (obstacles(outcome.findings) or outcome.findings)[0]
            rows.append([member.name, f"✖ {reason.title}", reason.detail])
        else:
            rows.append([member.name, *cells(outcome)])
    return rows


def _repair_cells(result: Repair) -> list[str]:
    export = result.export
    assert export
    untrained = f"Untrained: {short_list(export.untrained)}. " if export.untrained else ""
    return [f"✔ {export.files[0]}", untrained + export.proof.text]


def _score_cells(score: Score) -> list[str]:
    return [f"{score.accuracy * 100:.2f} %", figure(score.loss)]
