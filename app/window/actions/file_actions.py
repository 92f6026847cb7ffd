"""What the menus do with the document in view."""

import ast
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from PySide6.QtGui import QGuiApplication
from PySide6.QtWidgets import QApplication, QWidget

from ....engine.base.findings import BadRequest, Finding, Topic, errors_in
from ....engine.base.frameworks import MINDSPORE
from ....engine.checks import report
from ....engine.checks.context import Options
from ....engine.edits.recipe import read_recipe, recipe_text
from ....engine.export.exporting import Destination
from ....engine.export.staging import write_whole
from ....engine.export.writers.registry import WRITERS
from ....engine.probe.interpreters import Interpreter, find_interpreters
from ....engine.stats.table import as_csv
from ....engine.targets import catalogue
from ....engine.tasks.example import make_example
from ....engine.tasks.repair import Repair, repair
from ....engine.tasks.request import parse_size
from ....widgets.common.controls import choose_path
from ....widgets.dialogs.architecture_picker import ArchitecturePicker
from ....widgets.dialogs.export_dialog import ExportChoice, ExportDialog
from ....widgets.dialogs.interpreter_dialog import InterpreterDialog
from ....widgets.dialogs.outcome_dialogs import ExportedDialog
from ..state.document import Document
from ..state.snapshot import measure
from ..state.workspace import Workspace


def natural_format(document: Document) -> str:
    assert document.source
    if (document.target.framework.format if document.target else document.source.format) == MINDSPORE.format:
        return MINDSPORE.format
    return "safetensors" if document.source.format.startswith("safetensors") else "torch"


def destination(choice: ExportChoice, workspace: Workspace) -> Destination:
    size = parse_size(choice.shard_size) if choice.shard_size else None
    return Destination(choice.out, choice.to, size, choice.overwrite, choice.verify, workspace.protected)


def show_export(window: QWidget, result: Repair, notes: Sequence[Finding] = ()) -> None:
    assert result.export
    told = [f for f in result.diagnosis.findings if f.is_caveat]
    ExportedDialog(window, result.export, [finding.message for finding in (*notes, *result.notices, *told)]).open()


class FileActions:
    def __init__(self, window: QWidget, workspace: Workspace) -> None:
        self.window, self.workspace, self.jobs = window, workspace, workspace.jobs
        self._examples: tempfile.TemporaryDirectory[str] | None = None

    @property
    def document(self) -> Document:
        assert self.workspace.current
        return self.workspace.current

    def open_example(self) -> None:
        self._examples = self._examples or tempfile.TemporaryDirectory(prefix="checkpoint-doctor-example-")
        folder = Path(self._examples.name)
        example = folder / "example.pth"
        self.jobs.start(
            "engine", lambda: example.exists() or make_example(folder), lambda _: self.workspace.open([example], False)
        )

    def pick_architecture(self) -> None:
        document = self.document

        def show(specs: list[str]) -> None:
            candidates = document.snapshot.diagnosis.candidates if document.snapshot else []
            picker = ArchitecturePicker(self.window, specs, candidates, document.request)
            picker.chosen.connect(lambda request: document.choose_target(request, self.workspace.probe))
            picker.model_file_chosen.connect(
                lambda path: self.jobs.replace("dialog", lambda: _definitions(path), picker.offer)
            )
            picker.finished.connect(lambda: self.jobs.cancel("dialog"))
            picker.open()

        self.jobs.replace("dialog", catalogue.specs, show)

    def pick_interpreter(self) -> None:
        request = self.workspace.current.request if self.workspace.current else None
        model = Path(request.spec.rpartition(":")[0]) if request and ".py:" in request.spec else None

        def show(found: list[Interpreter]) -> None:
            dialog = InterpreterDialog(self.window, found, self.workspace.settings.python)
            dialog.accepted.connect(lambda: setattr(self.workspace.settings, "python", dialog.path.text().strip()))
            dialog.open()

        self.jobs.replace("dialog", lambda: find_interpreters(model), show)

    def export(self) -> None:
        document = self.document
        if not document.source:
            return
        form = natural_format(document)
        out = self._beside(document, f"-fixed{WRITERS[form].suffix}")
        damage = errors_in(document.value_findings or ())
        note = f"The export will keep this fault: {damage[0].title}." if damage else ""
        has_objects = bool(document.source.pickled) and document.source.has_finding(Topic.OBJECTS)
        dialog = ExportDialog(self.window, out, form, note, has_objects)
        dialog.chosen.connect(lambda choice: self._export(document, choice))
        dialog.open()

    def _export(self, document: Document, choice: ExportChoice) -> None:
        if not document.snapshot or not document.source:
            return
        revision, index, probe = document.revision, document.undo.index(), self.workspace.probe
        options = Options(weights_only=choice.weights_only, dtype=choice.dtype, keep_objects=choice.keep_objects)
        if choice.keep_objects:
            revision = replace(revision, target=None)

        def done(result: Repair) -> None:
            if document.undo.index() == index and not choice.keep_objects:
                document.undo.setClean()
            document.changed.emit()
            show_export(self.window, result, errors_in(document.value_findings or ()))

        self.jobs.start("export", lambda: repair(revision, options, destination(choice, self.workspace), probe), done)

    def apply_recipe(self) -> None:
        document = self.document

        def chosen(path: str) -> None:
            self.jobs.start(
                "engine", lambda: read_recipe(Path(path)), lambda edits: document.apply([(Path(path).name, edits)])
            )

        choose_path(self.window, "Apply a recipe", chosen)

    def save_recipe(self) -> None:
        edits = self.document.edits
        self._save("Save the recipe", "-recipe.json", lambda: recipe_text(edits).encode())

    def copy_report(self) -> None:
        QGuiApplication.clipboard().setText(
            report.as_markdown(self.document.path.name, self.document.facts, self.document.findings)
        )

    def save_report(self) -> None:
        page = report.as_html(self.document.path.name, self.document.facts, self.document.findings)
        self._save("Save the report", "-report.html", page.encode)

    def save_table(self) -> None:
        snapshot, measured = self.document.snapshot, self.document.measured

        def table() -> bytes:
            assert snapshot
            measure(snapshot, measured)  # whatever the scan has not reached yet
            return as_csv(snapshot.tensors.tensors, snapshot.tensors.summaries)

        self._save("Save the table", "-tensors.csv", table)

    def save_picture(self, png: bytes) -> None:
        self._save("Save the plot", "-plot.png", lambda: png)

    def _save(self, title: str, ending: str, content: Callable[[], bytes]) -> None:
        protected = self.workspace.protected

        def chosen(path: str) -> None:
            self.jobs.start("export", lambda: write_whole(Path(path), content(), protected), lambda _: None)

        choose_path(
            QApplication.activeModalWidget() or self.window,
            title,
            chosen,
            "save",
            str(self._beside(self.document, ending)),
        )

    def _beside(self, document: Document, ending: str) -> Path:
        """The example's own folder is temporary."""
        is_example = self._examples and document.path.parent == Path(self._examples.name)
        return (Path.home() if is_example else document.path.parent) / f"{document.path.stem}{ending}"


def _definitions(path: Path) -> list[str]:
    """The classes and functions of a model file, found without running it."""
    try:
        body = ast.parse(path.read_bytes()).body
    except (OSError, SyntaxError, ValueError) as error:
        raise BadRequest.of("bad-target", f"{path.name} cannot be read as Python", f"{error}.") from error
    named = [node for kind in (ast.ClassDef, ast.FunctionDef) for node in reversed(body) if isinstance(node, kind)]
    return [f"{path}:{node.name}" for node in named if not node.name.startswith("_")]
