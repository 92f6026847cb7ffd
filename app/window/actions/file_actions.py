"""Opens the example, and saves the files that go with a document: recipes, reports, tables and plots."""

import tempfile
from collections.abc import Callable
from pathlib import Path

from PySide6.QtGui import QGuiApplication
from PySide6.QtWidgets import QApplication, QWidget

from ....engine.base.findings import Finding
from ....engine.base.frameworks import MINDSPORE
from ....engine.checks import report
from ....engine.checks.values.damaged_values import VALUES_UNREAD
from ....engine.edits.recipe import recipe_text
from ....engine.export.staging import write_whole
from ....engine.stats.table import as_csv
from ....engine.tasks.checkpoint_paths import suggested_output
from ....engine.tasks.example import make_example
from ....engine.tasks.recipes import open_recipe
from ....widgets.common.controls import choose_path
from ..state.document import Document
from ..state.measuring import measure
from ..state.workspace import Workspace


def natural_format(document: Document) -> str:
    source = document.revision.source
    is_mindspore = document.target.framework is MINDSPORE if document.target else source.format == MINDSPORE.format
    if is_mindspore:
        return MINDSPORE.format
    return "safetensors" if source.format.startswith("safetensors") else "torch"


class FileActions:
    def __init__(self, window: QWidget, workspace: Workspace) -> None:
        self.window = window
        self.workspace = workspace
        self.jobs = workspace.jobs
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

    def apply_recipe(self) -> None:
        document = self.document

        def chosen(path: str) -> None:
            self.jobs.start(
                "engine", lambda: open_recipe(Path(path)), lambda edits: document.apply([(Path(path).name, edits)])
            )

        choose_path(self.window, "Apply a recipe", chosen)

    def save_recipe(self) -> None:
        edits = self.document.revision.edits
        self._save("Save the recipe", "-recipe.json", lambda path: recipe_text(edits, path.parent).encode())

    def copy_report(self) -> None:
        QGuiApplication.clipboard().setText(
            report.as_markdown(self.document.path.name, self.document.facts, self._findings())
        )

    def save_report(self) -> None:
        page = report.as_html(self.document.path.name, self.document.facts, self._findings())
        self._save("Save the report", "-report.html", lambda _: page.encode())

    def save_table(self) -> None:
        snapshot = self.document.snapshot
        measured = self.document.values.measured

        def table(_: Path) -> bytes:
            assert snapshot
            # This measures whatever the scan has not reached yet.
            measure(snapshot.checkpoint, snapshot.tensors, measured)
            return as_csv(snapshot.tensors.tensors, snapshot.tensors.summaries)

        self._save("Save the table", "-tensors.csv", table)

    def save_picture(self, png: bytes) -> None:
        self._save("Save the plot", "-plot.png", lambda _: png)

    def _findings(self) -> list[Finding]:
        """Returns the findings for a report, which must not pass for a whole check while values are still unread."""
        document = self.document
        is_unread = any(member.is_readable and member.value_findings is None for member in document.parts or [document])
        return [*document.findings, VALUES_UNREAD] if is_unread else list(document.findings)

    def _save(self, title: str, ending: str, content: Callable[[Path], bytes]) -> None:
        protected = self.workspace.protected

        def chosen(path: str) -> None:
            self.jobs.start("export", lambda: write_whole(Path(path), content(Path(path)), protected), lambda _: None)

        choose_path(
            QApplication.activeModalWidget() or self.window,
            title,
            chosen,
            "save",
            str(self.beside(self.document, ending)),
        )

    def beside(self, document: Document, ending: str) -> Path:
        """Suggests a path beside the document. For the example, whose folder is temporary, it suggests home."""
        is_example = self._examples and document.path.parent == Path(self._examples.name)
        path = suggested_output(document.path, "")
        folder = Path.home() if is_example else path.parent
        return folder / f"{path.name.removesuffix('-fixed')}{ending}"
