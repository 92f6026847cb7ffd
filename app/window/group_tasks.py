"""What the menus do with several documents: repair all, average, compare and evaluate."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

from PySide6.QtWidgets import QWidget

from ...engine.architecture import Architecture
from ...engine.checkpoint import Checkpoint
from ...engine.checks.case import Options
from ...engine.edits.recipe import read_recipe, replay
from ...engine.export import Destination
from ...engine.findings import BadRequest, Finding, Refusal, obstacles
from ...engine.repair import Repair, repair
from ...engine.several import survey
from ...engine.several.average import average
from ...engine.several.compare import Comparison, compare
from ...engine.several.evaluate import Data, evaluate, parse_normalization
from ...engine.staging import make_folder
from ...engine.wording import figure, some
from ...engine.writers.registry import WRITERS
from ...widgets.comparison_dialog import ComparisonDialog, comparison_nodes
from ...widgets.export_dialog import ExportChoice
from ...widgets.job_dialogs import AverageDialog, EvaluateDialog, RepairAllDialog, ResultsDialog
from ...widgets.plot import load_plotting
from ...widgets.tree import Node
from .document import Document
from .file_tasks import destination, natural_format, show_export
from .workspace import Workspace


class Member(NamedTuple):
    """What a worker needs of a document, which itself belongs to the GUI thread."""

    name: str
    original: Checkpoint
    checkpoint: Checkpoint
    target: Architecture | None


class GroupTasks:
    def __init__(self, window: QWidget, workspace: Workspace, save_picture: Callable[[bytes], None]) -> None:
        self.window, self.workspace, self.jobs, self.save_picture = window, workspace, workspace.jobs, save_picture

    def run(self, job: str, selected: Sequence[int]) -> None:
        everything = self.workspace.documents
        documents = [
            d for d in ([everything[n] for n in selected] if len(selected) > 1 else everything) if not d.pipeline
        ]
        members = [
            Member(self.workspace.name_of(d), d.original, d.snapshot.checkpoint, d.target)
            for d in documents
            if d.original and d.snapshot
        ]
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
            edits = read_recipe(Path(recipe)) if recipe else None
            names = survey.output_names([m.original.path for m in members], WRITERS[to].suffix if to else None)
            make_folder(folder)

            def one(member: Member) -> list[str]:
                readable = edits is not None and member.original.format != "unknown"
                checkpoint = replay(member.original, edits or ()) if readable else member.checkpoint
                where = Destination(folder / names[member.original.path], to, protected=protected)
                export = repair(checkpoint, member.target, Options(deep=True), where, probe).export
                assert export
                untrained = f"Untrained: {some(export.untrained)}. " if export.untrained else ""
                return [f"✔ {export.files[0]}", untrained + export.proof.text]

            return _each(members, one)

        def start() -> None:
            job = partial(work, Path(dialog.folder.text()), dialog.recipe.text(), dialog.format.currentData())
            self.jobs.start("export", job, partial(self._show_table, "Repaired", ["File", "Result", "Details"]))

        dialog.accepted.connect(start)
        dialog.open()

    def _average(self, documents: list[Document], members: list[Member]) -> None:
        form, probe, target = natural_format(documents[0]), self.workspace.probe, members[0].target
        out = documents[0].path.with_name(f"average{WRITERS[form].suffix}")
        dialog = AverageDialog(self.window, out, form, [member.name for member in members])

        def work(choice: ExportChoice, shares: list[float]) -> tuple[Repair, Sequence[Finding]]:
            mean = average([member.checkpoint for member in members], shares, target, Options())
            where = destination(choice, self.workspace)
            return repair(mean, target, Options(one_set=True, dtype=choice.dtype), where, probe), mean.findings

        def start(choice: ExportChoice) -> None:
            job = partial(work, choice, [share.value() for share in dialog.shares])
            self.jobs.start("export", job, lambda result: show_export(self.window, *result))

        dialog.chosen.connect(start)
        dialog.open()

    def _compare(self, _: list[Document], members: list[Member]) -> None:
        def work() -> tuple[Comparison, Sequence[Node]]:
            load_plotting()
            result = compare(members[0].checkpoint, members[1].checkpoint)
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

            def one(member: Member) -> list[str]:
                if not (target := member.target or usual):
                    raise Refusal.of("bad-target", "It has no architecture", "Choose one in the toolbar.")
                score = evaluate(member.checkpoint, target, data, Options(), probe)
                return [f"{score.accuracy * 100:.2f} %", figure(score.loss)]

            return _each(members, one)

        def start() -> None:
            job = partial(
                work, Data(Path(dialog.data.text()), None, dialog.batch.value()), dialog.normalize.text().strip()
            )
            self.jobs.start("export", job, partial(self._show_table, "Evaluation", ["File", "Accuracy", "Loss"]))

        dialog.accepted.connect(start)
        dialog.open()

    def _show_table(self, title: str, columns: list[str], rows: list[list[str]]) -> None:
        ResultsDialog(self.window, title, columns, rows).open()


def _each(members: Sequence[Member], one: Callable[[Member], list[str]]) -> list[list[str]]:
    """One bad file never stops the rest."""
    rows = []
    for member in members:
        try:
            rows.append([member.name, *one(member)])
        except Refusal as refusal:
            reasons = obstacles(refusal.findings) or refusal.findings
            rows.append([member.name, f"✖ {reasons[0].title}", reasons[0].detail])
    return rows
